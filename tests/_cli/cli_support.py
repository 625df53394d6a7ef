"""Data, file writers and command runners that the command line's tests share."""

from pathlib import Path

import numpy as np
import pytest

from exactknn._cli import main

_rng = np.random.default_rng(0)
GAUSSIAN_ITEMS = _rng.normal(size=(300, 8)).astype(np.float32)
GAUSSIAN_QUERIES = _rng.normal(size=(4, 8)).astype(np.float32)

# Few distinct values, so that scores tie across blocks. Row 7 is zero, so its cosine is NaN.
ITEMS = np.random.default_rng(0).integers(0, 3, (200, 4)).astype(np.float32)
ITEMS[7] = 0
QUERIES = np.float32([[1, 2, 0, 1], [2, 0, 0, 0], [1, 1, 1, 1]])
TEXT_IDS = np.array([f"doc {row}" for row in range(200)])


def encode_texmex(rows, dtype="<f4"):
    return b"".join(len(row).to_bytes(4, "little") + row.astype(dtype).tobytes() for row in rows)


def write_parquet(path, row_group_size=70, **columns):
    table = pytest.importorskip("pyarrow").table(columns)
    pytest.importorskip("pyarrow.parquet").write_table(
        table, path, row_group_size=row_group_size, write_page_checksum=True
    )


WRITERS = {
    "x.npy": np.save,
    "by_column.npy": lambda path, x: np.save(path, np.asfortranarray(x)),
    "integers.npy": lambda path, x: np.save(path, x.astype(">i4")),
    "x.fvecs": lambda path, x: Path(path).write_bytes(encode_texmex(x)),
    "x.BVECS": lambda path, x: Path(path).write_bytes(encode_texmex(x, "u1")),
    "x.parquet": lambda path, x: write_parquet(path, title=TEXT_IDS[: len(x)], e=list(x)),
    "tensor.parquet": lambda path, x: write_parquet(
        path, e=pytest.importorskip("pyarrow").FixedShapeTensorArray.from_numpy_ndarray(x)
    ),
    "polars.parquet": lambda path, x: (
        pytest.importorskip("polars").DataFrame({"e": x}).write_parquet(path)
    ),
}


def run_cli(command):
    return main(command.split())


def run_and_load_npz(command):
    assert run_cli(f"{command} -o out.npz") == 0
    with np.load("out.npz") as results:
        return dict(results)
