"""The commands and their arguments."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from exactknn import __version__
from exactknn._cli.compare import run_compare
from exactknn._cli.graphs import run_duplicates, run_neighbors
from exactknn._cli.info import run_info
from exactknn._cli.outputs import RANKING_SUFFIXES, TABLE_SUFFIXES
from exactknn._cli.search import run_search
from exactknn._cli.sources import FORMATS
from exactknn._cli.sources.base import Columns
from exactknn._limits import DEFAULT_MAX_RESULTS
from exactknn._numeric.metrics import MEASURES


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"exactknn: error: {message} (see {self.prog} --help)\n")


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="exactknn", description="Exact nearest-neighbour search.")
    parser.add_argument("--version", action="version", version=f"exactknn {__version__}")
    commands = parser.add_subparsers(
        required=True, metavar="{compare,search,neighbors,duplicates,info}"
    )

    def add_command(name: str, run: Callable[..., None], summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(run=run)
        return command

    compare = add_command("compare", run_compare, "check and time a search against NumPy's")
    search = add_command("search", run_search, "find the nearest items to each query")
    neighbors = add_command("neighbors", run_neighbors, "find the nearest other items to each item")
    duplicates = add_command(
        "duplicates", run_duplicates, "find the items that are close to each other"
    )
    add_command("info", run_info, "show version, backends and threads")

    compare.add_argument(
        "items", nargs="?", type=Path, help=f"a {FORMATS} file (default: generated vectors)"
    )
    for command in (search, neighbors, duplicates):
        command.add_argument("items", type=Path, help=f"a {FORMATS} file, or a saved index")
        suffixes = ", ".join(TABLE_SUFFIXES if command is duplicates else RANKING_SUFFIXES)
        command.add_argument(
            "-o",
            "--output",
            type=Path,
            help=f"a file: {suffixes} (default: CSV on standard output)",
        )
        command.add_argument("--threads", type=int, help="default: the number of usable CPUs")
        command.add_argument(
            "--id-column", action="append", help="Parquet's column of ids (default: row numbers)"
        )
    search.add_argument("queries", type=Path, help=f"a {FORMATS} file")
    duplicates.add_argument(
        "--threshold",
        type=float,
        required=True,
        help="the minimum cosine or dot product of a pair, or its maximum l2 distance",
    )
    duplicates.add_argument(
        "--groups", action="store_true", help="write the group of each item instead of the pairs"
    )
    duplicates.add_argument(
        "--max-results",
        type=int,
        default=DEFAULT_MAX_RESULTS,
        help="the maximum number of pairs (default: %(default)s)",
    )
    for command in (compare, search, neighbors):
        command.add_argument("-k", type=int, default=10, help="results per query (default: 10)")
    for command in (compare, search, neighbors, duplicates):
        command.add_argument("--measure", choices=MEASURES, help="default: cosine")
        command.add_argument(
            "--backend", help="one that `exactknn info` lists (default: the fastest)"
        )
        command.add_argument(
            "--column", action="append", help="Parquet's column of vectors (default: the only one)"
        )
    return parser


def parse_arguments(argv: Sequence[str] | None) -> dict[str, Any]:
    """The command's function under the key ``"run"``, and its keyword arguments."""
    options = vars(_build_parser().parse_args(argv))
    if "column" in options:
        names = options.pop("column"), options.pop("id_column", None)
        options["columns"] = Columns(*(each or () for each in names))
    return options
