"""Parquet files whose metadata comes from pandas or Polars."""

import base64

import numpy as np
import oracle
import pytest
from cli_support import ITEMS, QUERIES, TEXT_IDS, run_and_load_npz, run_cli
from numpy.testing import assert_array_equal

pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

pytestmark = pytest.mark.usefixtures("tied_files")

EXPECTED_ROWS = oracle.search(ITEMS, QUERIES, 10, "cosine")[0]


def make_indexed_frame(ids, name):
    pandas = pytest.importorskip("pandas")
    return pandas.DataFrame({"e": list(ITEMS)}, index=pandas.Index(ids, name=name))


@pytest.mark.parametrize(
    "ids",
    [range(10, 210), range(100, -500, -3), range(2**62, 2**62 + 1400, 7), [*range(1, 200), 0]],
    ids=["offset", "descending", "large", "stored"],
)
@pytest.mark.parametrize(("name", "column"), [("id", "id"), (None, "__index_level_0__")])
def test_id_column_may_be_a_pandas_index(ids, name, column, monkeypatch):
    monkeypatch.setattr("exactknn._cli.sources.parquet._ID_CHUNK_ROWS", 64)
    make_indexed_frame(ids, name).to_parquet("x.parquet")
    results = run_and_load_npz(f"search x.parquet queries.npy --id-column {column}")
    assert_array_equal(results["ids"], np.array(ids)[EXPECTED_ROWS], strict=True)
    results = run_and_load_npz(f"search items.npy x.parquet --id-column {column}")
    assert results["queries"].tolist() == list(ids)


def test_stored_column_takes_precedence_over_a_range_index_of_the_same_name():
    make_indexed_frame(range(10, 210), "id").assign(id=TEXT_IDS).to_parquet("x.parquet")
    results = run_and_load_npz("search x.parquet queries.npy --id-column id")
    assert_array_equal(results["ids"], TEXT_IDS[EXPECTED_ROWS])


def test_range_index_of_another_length_is_rejected_only_as_the_id_column(capsys):
    table = pa.Table.from_pandas(make_indexed_frame(range(10, 210), "id"))
    parquet.write_table(table.slice(50), "x.parquet")
    assert run_cli("search x.parquet queries.npy") == 0
    assert run_cli("search x.parquet queries.npy --id-column id") == 1
    assert "range index of 200 values, but the file has 150 rows" in capsys.readouterr().err


@pytest.mark.parametrize("dtype", ["Int128", "UInt128"])
@pytest.mark.parametrize("nested", [False, True])
def test_column_that_pyarrow_cannot_represent_matters_only_if_used(dtype, nested, capsys):
    polars = pytest.importorskip("polars")
    wide = polars.Series(range(200), dtype=getattr(polars, dtype))
    ids = polars.Series(TEXT_IDS, dtype=polars.Categorical)
    columns = {"wide": wide.reshape((200, 1)) if nested else wide, "e": ITEMS, "id": ids}
    polars.DataFrame(columns).write_parquet("x.parquet")
    results = run_and_load_npz("search x.parquet queries.npy --id-column id")
    assert_array_equal(results["ids"], TEXT_IDS[EXPECTED_ROWS])
    assert run_cli("search x.parquet queries.npy --id-column wide") == 1
    assert "an integer has at most 64 bits" in capsys.readouterr().err


def encode_schema_with_invalid_extension():
    metadata = {"ARROW:extension:name": "arrow.fixed_shape_tensor", "ARROW:extension:metadata": "?"}
    schema = pa.schema(
        [("e", pa.list_(pa.float32())), pa.field("x", pa.int64(), metadata=metadata)]
    )
    return base64.b64encode(schema.serialize())


@pytest.mark.parametrize(
    "metadata",
    [
        {"ARROW:schema": encode_schema_with_invalid_extension()},
        {"ARROW:schema": "AAAA"},
        {"pandas": "{"},
        {"pandas": '{"index_columns": [{"kind": "range"}]}'},
    ],
    ids=["extension type", "arrow schema", "pandas json", "pandas range"],
)
def test_unreadable_metadata_does_not_prevent_a_search(metadata):
    table = pa.table({"e": list(ITEMS), "x": range(200)})
    with parquet.ParquetWriter("x.parquet", table.schema, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(metadata)
    assert_array_equal(run_and_load_npz("search x.parquet queries.npy")["ids"], EXPECTED_ROWS)
