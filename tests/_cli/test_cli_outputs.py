"""The output formats."""

import csv
import io
from pathlib import Path

import numpy as np
import oracle
import pytest
from cli_support import (
    ITEMS,
    QUERIES,
    TEXT_IDS,
    encode_texmex,
    run_and_load_npz,
    run_cli,
    write_parquet,
)

pytestmark = pytest.mark.usefixtures("tied_files")


@pytest.mark.parametrize("id_type", ["text", "categories", "negative", "unsigned"])
def test_selected_columns_and_ids_appear_in_every_output_format(id_type, capsys):
    ids = {"negative": -np.arange(200), "unsigned": ~np.arange(200, dtype="u8")}.get(
        id_type, TEXT_IDS
    )
    column = pytest.importorskip("pyarrow").array(ids)
    column = column.dictionary_encode() if id_type == "categories" else column
    write_parquet("x.parquet", other=list(ITEMS[::-1]), e=list(ITEMS), id=column)
    write_parquet("q.parquet", a=list(QUERIES[::-1]), b=list(QUERIES), qid=["u", "v", "w"])
    command = "search x.parquet q.parquet -k 2 --column e --column b --id-column id --id-column qid"
    rows, scores = oracle.search(ITEMS, QUERIES, 2, "cosine")
    expected = {
        "query": list("uuvvww"),
        "rank": [1, 2] * 3,
        "id": ids[rows].ravel().tolist(),
        "score": scores.ravel().tolist(),
    }
    results = run_and_load_npz(command)
    assert (results["queries"].tolist(), results["ids"].tolist()) == (
        list("uvw"),
        ids[rows].tolist(),
    )
    assert run_cli(f"{command} -o out.parquet") == 0
    assert pytest.importorskip("pyarrow.parquet").read_table("out.parquet").to_pydict() == expected
    assert run_cli(command) == 0
    header, *lines = csv.reader(io.StringIO(capsys.readouterr().out))
    assert header == list(expected)
    assert lines == [list(map(str, line)) for line in zip(*expected.values(), strict=True)]


def test_ivecs_holds_the_ids_of_each_query():
    assert run_cli("search items.npy queries.npy -k 7 -o truth.ivecs") == 0
    assert Path("truth.ivecs").read_bytes() == encode_texmex(
        oracle.search(ITEMS, QUERIES, 7, "cosine")[0], "<i4"
    )


def test_csv_escapes_only_the_text_ids_that_are_formulas():
    formulas = ["=1+1", "+a", "-a", "@a", "\t=a", "\r=a", " =a", "-1+1", "-1\n", "\uff1da", "'=1+1"]
    plain = ["", "a=b", 'a,"b"\nc', "é漢", "7f3c-9b", "march", "doc 5", "trueish", "'a", "#N/A"]
    plain += ["00480", "1e5", "12345678" * 3, "1/2", "2024-01-05T10:00", "SEPT2", "5 Jan", "50%"]
    plain += ["$5", "(3)", "3 pm", "True", " a", "-5", "+4412345", "-0.5", "-"]
    write_parquet("x.parquet", e=[[1.0]] * len(formulas + plain), id=formulas + plain)
    assert run_cli("duplicates x.parquet --id-column id --threshold 2 --groups -o out.csv") == 0
    with open("out.csv", newline="", encoding="utf-8") as file:
        cells = [line["id"] for line in csv.DictReader(file)]
    assert cells == [f"'{text}" for text in formulas] + plain
    assert b'\n"00480","00480"\n' in Path("out.csv").read_bytes()


def test_empty_result_keeps_its_columns(capsys):
    write_parquet("x.parquet", e=list(ITEMS), id=TEXT_IDS)
    command = "duplicates x.parquet --id-column id --threshold 2"
    assert (run_cli(command), run_cli(f"{command} -o out.parquet")) == (0, 0)
    assert capsys.readouterr().out == "i,j,score\n"
    types = pytest.importorskip("pyarrow.parquet").read_schema("out.parquet").types
    assert list(map(str, types)) == ["string", "string", "double"]
