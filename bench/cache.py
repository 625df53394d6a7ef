"""The directory outside the repository that stores data sets, expected answers and results."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CACHE_DIRECTORY = Path(
    os.environ.get("EXACTKNN_BENCH_CACHE", "~/.cache/exactknn-bench")
).expanduser()


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which replaces ``path`` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(f".partial{path.suffix}")
    yield temporary_path
    temporary_path.replace(path)
