"""The durations, verdicts and Markdown tables that every report prints."""

from collections.abc import Iterable, Sequence


def format_duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def format_verdict(is_met: bool | None) -> str:
    """Empty for None, which means that there is no target."""
    return "" if is_met is None else "met" if is_met else "**missed**"


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
