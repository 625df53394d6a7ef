"""Vectors that arrive in Arrow columns, data frames, iterators and DLPack arrays."""

import subprocess
import sys

import numpy as np
import pytest

from exactknn import NearestNeighbor
from exactknn._inputs import arrow

ITEMS = np.arange(1, 13, dtype=np.float32).reshape(4, 3) / 7


class DLPackOnlyArray:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class ArrowOnlyArray:
    def __init__(self, array):
        self.__arrow_c_array__ = array.__arrow_c_array__


def make_arrow_column(rows, kind="list_", *size):
    pa = pytest.importorskip("pyarrow")
    return pa.array(list(rows), getattr(pa, kind)(pa.float32(), *size))


def make_chunked_column(rows):
    return pytest.importorskip("pyarrow").chunked_array(
        [make_arrow_column(rows[:1]), make_arrow_column([]), make_arrow_column(rows[1:])]
    )


def make_pandas_arrow_column(rows):
    pd, column = pytest.importorskip("pandas"), make_arrow_column(rows)
    return pd.Series(column, [f"r{n}" for n in range(len(rows))], pd.ArrowDtype(column.type))


def make_dataset(rows):
    return pytest.importorskip("datasets").Dataset(
        pytest.importorskip("pyarrow").table({"e": make_arrow_column(rows)})
    )


def iter_reused_buffer(rows):
    buffer = np.empty(3, np.float32)
    for buffer[:] in rows:
        yield buffer


COLUMNS = {
    "list of rows": list,
    "generator": lambda rows: (row for row in rows),
    "dict values": lambda rows: dict(enumerate(rows)).values(),
    "arrow list": make_arrow_column,
    "arrow large list": lambda rows: make_arrow_column(rows, "large_list"),
    "arrow list view": lambda rows: make_arrow_column(rows, "list_view"),
    "arrow slice": lambda rows: make_arrow_column([None, [1], *rows, None])[2:-1],
    "arrow chunks": make_chunked_column,
    "arrow cells": lambda rows: list(make_arrow_column(rows)),
    "arrow protocol": lambda rows: ArrowOnlyArray(make_arrow_column(rows)),
    "arrow table": lambda rows: pytest.importorskip("pyarrow").table(
        {"e": make_arrow_column(rows)}
    ),
    "arrow batch": lambda rows: pytest.importorskip("pyarrow").record_batch(
        {"e": make_arrow_column(rows)}
    ),
    "arrow reader": lambda rows: (
        pytest.importorskip("pyarrow").table({"e": make_chunked_column(rows)}).to_reader()
    ),
    "polars batches": lambda rows: (
        pytest.importorskip("polars")
        .LazyFrame({"e": pytest.importorskip("polars").Series(make_arrow_column(rows))})
        .collect_batches(chunk_size=3)
    ),
    "pandas column": lambda rows: pytest.importorskip("pandas").Series(list(rows)),
    "pandas frame": lambda rows: pytest.importorskip("pandas").DataFrame({"e": list(rows)}),
    "pandas arrow column": make_pandas_arrow_column,
    "pandas arrow frame": lambda rows: make_pandas_arrow_column(rows).to_frame("e"),
    "polars column": lambda rows: pytest.importorskip("polars").Series(make_arrow_column(rows)),
    "polars frame": lambda rows: pytest.importorskip("polars").DataFrame(
        {"e": make_arrow_column(rows)}
    ),
    "hugging face": lambda rows: make_dataset(rows)["e"],
    "hugging face reordered": lambda rows: make_dataset(rows[::-1]).select([3, 2, 1, 0])["e"],
}
MATRICES = {
    "arrow fixed list": lambda rows: make_arrow_column([rows[3], *rows], "list_", 3)[1:],
    "arrow tensor": lambda x: pytest.importorskip(
        "pyarrow"
    ).FixedShapeTensorArray.from_numpy_ndarray(x),
    "polars array frame": lambda x: pytest.importorskip("polars").Series(x).to_frame(),
    "polars objects": lambda x: (pl := pytest.importorskip("polars")).Series(
        list(x), dtype=pl.Object
    ),
    "arrow reader of dimensions": lambda x: (
        pytest.importorskip("pyarrow")
        .table(list(x.T), names=list("xyz"))
        .to_reader(max_chunksize=3)
    ),
    "dlpack": DLPackOnlyArray,
    "dlpack rows": lambda x: [DLPackOnlyArray(row) for row in x],
    "reused buffer": iter_reused_buffer,
}


@pytest.mark.parametrize("form", (COLUMNS | MATRICES).values(), ids=COLUMNS | MATRICES)
def test_vectors_keep_their_values_and_dtype(form):
    index = NearestNeighbor(form(ITEMS), "l2")
    np.testing.assert_array_equal(index.get(index.ids), ITEMS, strict=True)
    assert index.search(form(ITEMS), 1).ids.tolist() == [[0], [1], [2], [3]]


@pytest.mark.parametrize("form", COLUMNS.values(), ids=COLUMNS)
@pytest.mark.parametrize("row", [0, 2])
def test_null_or_ragged_row_error_names_the_row(form, row):
    rows = list(ITEMS)
    rows[row] = None
    with pytest.raises(ValueError, match=f"row {row} of item_embeddings is null"):
        NearestNeighbor(form(rows))
    rows[row] = ITEMS[0, :2]
    with pytest.raises(ValueError, match=f"row {row} has length 2, where others have 3"):
        NearestNeighbor(form(rows))


@pytest.mark.parametrize("name", ["arrow reader", "polars batches", "arrow reader of dimensions"])
def test_every_batch_of_a_stream_is_added(name):
    index = NearestNeighbor(ITEMS[:0], "l2")
    assert index.add((COLUMNS | MATRICES)[name](ITEMS)).tolist() == [0, 1, 2, 3]
    np.testing.assert_array_equal(index.get(index.ids), ITEMS)


def test_stream_that_is_not_a_matrix_is_rejected():
    index, table = NearestNeighbor(ITEMS, "l2"), pytest.importorskip("pyarrow").table
    with pytest.raises(TypeError, match=r"one column of vectors.*id: int64"):
        index.add(table({"id": range(4), "e": make_arrow_column(ITEMS)}).to_reader())
    with pytest.raises(ValueError, match="row 1 of vectors holds a null"):
        index.add(table({"x": [1, 2], "y": [1, None], "z": [1, 2]}).to_reader())
    assert len(index) == 4


def test_missing_scalar_and_masked_row_errors_name_the_row():
    with pytest.raises(ValueError, match=r"row 1 of .* is null"):
        NearestNeighbor(pytest.importorskip("pandas").Series([[1, 2]]).reindex([0, 1]))
    with pytest.raises(ValueError, match="row 1 is the number 3"):
        NearestNeighbor([[1, 2], 3])
    with pytest.raises(ValueError, match=r"row 1 of .* has masked values"):
        NearestNeighbor([ITEMS[0], np.ma.array(ITEMS[1], mask=[0, 1, 0])])
    with pytest.raises(ValueError, match=r"row 2 of .* holds a null, at position 1"):
        NearestNeighbor(make_chunked_column([[1, 2], [3, 4], [5, None]]))


@pytest.mark.parametrize(
    "form", [make_arrow_column, MATRICES["arrow fixed list"], MATRICES["arrow tensor"]]
)
def test_arrow_cell_is_one_query_and_empty_column_is_an_empty_batch(form):
    index = NearestNeighbor(ITEMS, "l2")
    ids, scores = index.search(form(ITEMS)[2], 1)
    assert (ids.tolist(), scores.tolist()) == ([2], [0])
    assert index.search(form(ITEMS)[:0], 1).ids.shape == (0, 1)


def test_arrow_column_is_read_in_place():
    column = make_arrow_column(ITEMS)
    index = NearestNeighbor(column, "l2", copy=False)
    assert np.shares_memory(index.item_embeddings, column.values.to_numpy())


def test_iterator_cannot_be_borrowed():
    with pytest.raises(ValueError, match="copy=False needs"):
        NearestNeighbor(iter(ITEMS), copy=False)


def test_dataset_keeps_its_format_and_its_transform_applies():
    dataset = make_dataset(ITEMS)
    NearestNeighbor(dataset["e"])
    assert dataset.format["type"] is None
    doubled = dataset.with_transform(lambda batch: {"e": 2 * np.array(batch["e"])})
    np.testing.assert_array_equal(NearestNeighbor(doubled["e"]).get(0), 2 * ITEMS[0])


def test_frame_with_one_column_of_numbers_is_a_matrix():
    for frame in (pytest.importorskip("pandas").DataFrame, pytest.importorskip("polars").DataFrame):
        assert NearestNeighbor(frame({"x": [1.0, 2.0]})).get([0, 1]).tolist() == [[1], [2]]


def test_polars_needs_no_pyarrow(monkeypatch):
    frame = COLUMNS["polars frame"](ITEMS)
    monkeypatch.setattr(arrow, "_import_pyarrow", lambda: None)
    np.testing.assert_array_equal(NearestNeighbor(frame).get(range(4)), ITEMS, strict=True)


def test_dlpack_dtype_that_numpy_lacks_is_rejected():
    with pytest.raises(TypeError, match="in a NumPy dtype"):
        NearestNeighbor(DLPackOnlyArray(pytest.importorskip("torch").ones(2, 2).bfloat16()))


def test_optional_libraries_are_not_imported_for_other_input():
    code = "import sys, exactknn; exactknn.knn([[1]], iter([1])); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pyarrow", "pandas", "polars", "datasets", "torch"} & set(loaded)
