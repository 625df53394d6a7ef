"""Writes results to standard output, or atomically to a file whose suffix selects the format."""

import sys
from collections.abc import Sequence
from pathlib import Path

from exactknn._cli.outputs.binary import write_ivecs, write_npz, write_parquet
from exactknn._cli.outputs.csv import write_csv
from exactknn._cli.outputs.results import RankingOutput, Table
from exactknn._cli.sources.base import VectorFile
from exactknn._runtime.extras import require_extra
from exactknn._runtime.fork import import_lazily
from exactknn._storage.atomic import check_target, replace_atomically

_WRITERS = {".csv": write_csv, ".npz": write_npz, ".parquet": write_parquet, ".ivecs": write_ivecs}
RANKING_SUFFIXES = tuple(_WRITERS)
TABLE_SUFFIXES = (".csv", ".npz", ".parquet")


def check_output(path: Path | None, inputs: Sequence[Path], suffixes: Sequence[str]) -> None:
    """Rejects an invalid output path. Call it before the search, which may take long."""
    if path is None:
        return
    for source in inputs:
        if path.exists() and path.samefile(source):
            raise ValueError(f"the output {path} would overwrite the input {source}")
    if _get_suffix(path) not in suffixes:
        choices = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"
        raise ValueError(f"the output must end in {choices}, got {path}")
    if _get_suffix(path) == ".parquet":
        with require_extra("parquet", "Parquet"):
            import_lazily("pyarrow.parquet")
    check_target(path)


def check_labels(path: Path | None, items: VectorFile) -> None:
    """Rejects labels that the output format cannot represent."""
    label_range = items.label_range
    if _get_suffix(path) == ".ivecs" and (
        label_range is None or label_range[0] < -(2**31) or label_range[1] >= 2**31
    ):
        description = "text ids" if label_range is None else f"the id {max(label_range, key=abs)}"
        raise ValueError(f".ivecs holds only int32 ids, but {items.name} has {description}")


def write_results(path: Path | None, results: RankingOutput | Table) -> None:
    if path is None:
        sys.stdout.flush()
        write_csv(sys.stdout.buffer, results)
        return
    with replace_atomically(path) as file:
        _WRITERS[_get_suffix(path)](file, results)


def _get_suffix(path: Path | None) -> str:
    return ".csv" if path is None else path.suffix.lower()
