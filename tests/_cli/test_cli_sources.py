"""The readers of the input formats."""

import re
from pathlib import Path

import numpy as np
import pytest
from cli_support import (
    ITEMS,
    encode_texmex,
    run_cli,
    write_parquet,
)
from support import make_gaussian

pytestmark = pytest.mark.usefixtures("tied_files")


def replace_row(row, value, rows=ITEMS):
    return [*rows[:row], value, *rows[row + 1 :]]


def make_damaged_parquet():
    write_parquet("good.parquet", e=list(make_gaussian(200, 4)))
    content = bytearray(Path("good.parquet").read_bytes())
    content[len(content) // 2] ^= 1
    return content


@pytest.mark.parametrize(
    ("name", "content", "options", "cause"),
    [
        ("x.fvecs", b"", "", "x.fvecs is empty"),
        ("x.fvecs", b"\4", "", "truncated in row 0"),
        ("x.fvecs", encode_texmex(ITEMS)[:9], "", "truncated in row 0, which has 9 of 20 bytes"),
        ("x.fvecs", encode_texmex(ITEMS)[:-1], "", "truncated in row 199"),
        ("x.fvecs", encode_texmex(ITEMS) + b"\4", "", "truncated in row 200"),
        (
            "x.fvecs",
            encode_texmex(replace_row(90, np.ones(3))),
            "",
            "row 90 has length 3, where earlier",
        ),
        ("x.fvecs", encode_texmex(replace_row(199, np.ones(3))), "", "row 199 has length 3"),
        ("x.fvecs", encode_texmex(replace_row(90, np.ones(9))), "", "row 90 has length 9"),
        ("x.bvecs", encode_texmex(ITEMS), "", "inconsistent: row 1 has length"),
        ("x.fvecs", b"1.0,2.0\n", "", "x.fvecs is not a .fvecs file"),
        ("x.fvecs", encode_texmex(ITEMS), "--column e", "x.fvecs has no named columns"),
        ("x.parquet", lambda: make_damaged_parquet()[:-9], "", "truncated, or not a Parquet file"),
        ("x.parquet", make_damaged_parquet, "", "'e' of x.parquet cannot be read in rows 0 to 199"),
        (
            "x.parquet",
            {"e": replace_row(90, None)},
            "",
            "row 90 of column 'e' of x.parquet is null",
        ),
        ("x.parquet", {"e": replace_row(90, ITEMS[0, :3])}, "", "row 90 has length 3"),
        (
            "x.parquet",
            {"e": replace_row(90, [1, None, 2, 3], ITEMS.tolist())},
            "",
            "row 90 .* null",
        ),
        ("x.parquet", {"e": [np.ones(0)]}, "", "x.parquet: vectors must have 1 to"),
        ("x.parquet", {"id": [1]}, "", "no column with a list of numbers"),
        ("x.parquet", {"a": [[1]], "b": [[2]]}, "", "'a', 'b'; choose one with --column"),
        ("x.parquet", {"e": [[1]]}, "--column f", "the column 'f': x.parquet has 'e'"),
        ("x.parquet", {"e": [[1]], "t": ["a"]}, "--column t", "holds string, not vectors"),
        ("x.parquet", {"e": [[1]], "t": [0.5]}, "--id-column t", "ids are integers or text"),
        ("x.parquet", {"e": [[1], [2]], "t": ["a", None]}, "--id-column t", "row 1 of .* null"),
        ("x.parquet", {"e": [[1]], "t": ["a"]}, "--id-column t", "int32 ids, but .* text ids"),
        ("x.parquet", {"e": [[1]], "t": [2**31]}, "--id-column t", "has the id 2147483648"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_prints_one_error_line_and_writes_no_output(
    name, content, options, cause, capsys
):
    if isinstance(content, dict):
        write_parquet(name, **content)
    else:
        Path(name).write_bytes(content() if callable(content) else content)
    for command in (f"search {name} queries.npy", f"neighbors {name}"):
        assert run_cli(f"{command} {options} -o out.ivecs") == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert re.search(cause, line), line
        assert not Path("out.ivecs").exists()
