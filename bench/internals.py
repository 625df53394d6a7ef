"""The benchmarks' switch for automatic optimization, which has no public interface."""

from importlib import import_module


def set_automatic_optimization(index, is_enabled: bool) -> None:
    """If disabled, ``index`` builds a layout only when ``optimize()`` is called."""
    if hasattr(index, "_search_engine"):
        index._search_engine.scheduler.is_automatic = is_enabled
    else:  # `bench.regression` also runs on commit 71d6a10, which has one flag for the process.
        import_module("exactknn._storage.arranging").AUTOMATIC = is_enabled
