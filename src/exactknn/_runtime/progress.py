"""Progress bars for long calls."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from exactknn._runtime.fork import import_lazily
from exactknn._types import ProgressCallback

_NO_PROGRESS = nullcontext()  # Several times cheaper to enter than a generator.


def show_progress(
    is_enabled: bool, total: int, unit: str
) -> AbstractContextManager[ProgressCallback | None]:
    """A context that gives the callback of a progress bar, or None unless ``is_enabled``."""
    return _show_progress_bar(total, unit) if is_enabled else _NO_PROGRESS


@contextmanager
def _show_progress_bar(total: int, unit: str) -> Iterator[ProgressCallback]:
    with import_lazily("tqdm").tqdm(total=total, unit=unit) as progress_bar:

        def report_progress(fraction: float) -> None:
            progress_bar.update(int(fraction * total) - progress_bar.n)

        yield report_progress
        report_progress(1.0)


def scale_progress(
    progress_callback: ProgressCallback | None, start: float, stop: float
) -> ProgressCallback | None:
    """The callback for one step, which covers the fractions from ``start`` to ``stop``."""
    if progress_callback is None:
        return None
    return lambda fraction: progress_callback(start + fraction * (stop - start))
