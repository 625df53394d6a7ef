"""Checks that the directories of cpp/ include each other in one direction only.

Usage: ``python cpp/tests/check_layers.py [ROOT]``. It prints each violation, and then exits with 1.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the lowest to the highest. A file may include its own directory and those of lower layers.
# The directories of one layer are independent of each other.
LAYERS = (
    ("platform",),
    ("simd",),
    ("metrics",),
    ("codes",),
    ("layout",),
    ("scan",),
    ("screens", "sources", "reduce"),
    ("plan",),
    ("driver",),
    ("targets",),
    ("binding", "tests", "example"),
)
RANKS = {directory: rank for rank, layer in enumerate(LAYERS) for directory in layer}

# Each public header counts as part of the lowest directory that may use it.
PUBLIC_HEADERS = {
    "exactknn/vectors.h": "platform",
    "exactknn/codes.h": "codes",
    "exactknn/layout.h": "layout",
    "exactknn/items.h": "layout",
    "exactknn/search.h": "scan",
}

INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)[>"]', re.MULTILINE)


def get_directory(path: str) -> str | None:
    """The directory of ``LAYERS`` that ``path`` belongs to, if any."""
    directory = PUBLIC_HEADERS.get(path, path.partition("/")[0])
    return directory if directory in RANKS and ".." not in path else None


def check_file(path: str, text: str) -> Iterator[str]:
    """Yields the violations of one file. ``path`` is as an ``#include`` would spell it."""
    directory = get_directory(path)
    if directory is None:
        yield f"{path} is in neither LAYERS nor PUBLIC_HEADERS"
        return
    for delimiter, included in INCLUDE.findall(text):
        dependency = get_directory(included)
        if dependency is None:
            if delimiter == '"':
                yield f"{path} includes {included}, which is in neither LAYERS nor PUBLIC_HEADERS"
        elif dependency != directory and RANKS[dependency] >= RANKS[directory]:
            yield f"{path} includes {included}, but {dependency} is not below {directory}"
        elif path in PUBLIC_HEADERS and included not in PUBLIC_HEADERS:
            yield f"the public header {path} includes the private header {included}"
        elif included.endswith("-inl.h") and not path.endswith("-inl.h") and directory != "targets":
            yield f"{path} includes {included}, which only -inl.h headers and targets/ may include"


def main() -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1]
    files = sorted(file for file in root.rglob("*") if file.suffix in (".h", ".cpp"))
    violations = [] if files else [f"{root} has no C++ files"]
    for file in files:
        path = file.relative_to(root).as_posix().removeprefix("include/")
        violations += check_file(path, file.read_text())
    print(*violations or [f"{len(files)} files respect the layers"], sep="\n")
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
