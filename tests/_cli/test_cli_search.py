"""``exactknn search``, which streams the items in blocks."""

import sys
from pathlib import Path

import numpy as np
import oracle
import pytest
from cli_support import (
    ITEMS,
    QUERIES,
    WRITERS,
    encode_texmex,
    run_and_load_npz,
    run_cli,
    write_parquet,
)
from numpy.testing import assert_array_equal
from support import (
    linux_only,
    lower_resource_limit,
    make_gaussian,
    read_memory_status,
    run_isolated,
)

from exactknn import NearestNeighbor
from exactknn._cli import search

pytestmark = pytest.mark.usefixtures("tied_files")


@pytest.mark.parametrize("name", WRITERS)
def test_blockwise_search_of_every_format_matches_the_oracle(name, measure):
    WRITERS[name](name, ITEMS)
    WRITERS[name](f"q{name}", QUERIES)
    for k in (0, 5, 40, 201):
        results = run_and_load_npz(f"search {name} q{name} -k {k} --measure {measure}")
        oracle.assert_same(tuple(results.values()), oracle.search(ITEMS, QUERIES, k, measure))


@pytest.mark.parametrize("k", [5, 200])
def test_ties_in_a_saved_index_go_to_the_lowest_id(measure, k, rng):
    ids = 3 * rng.permutation(200)
    NearestNeighbor(ITEMS, measure, ids=ids, dtype="bfloat16").save("saved")
    results = run_and_load_npz(f"search saved queries.npy -k {k}")
    oracle.assert_same(tuple(results.values()), oracle.search(ITEMS, QUERIES, k, measure, ids=ids))


def test_diagnostics_name_the_row_number_in_the_file(capsys):
    items = ITEMS.astype(np.float64)
    items[[3, 150]] = np.nan
    np.save("x.npy", np.asfortranarray(items))
    np.save("queries.npy", QUERIES * [[1], [0], [1]])
    assert run_and_load_npz("search x.npy queries.npy")["ids"][1].tolist() == list(range(10))
    first, second = capsys.readouterr().err.splitlines()
    assert "NaN or inf in rows 3, 150 of x.npy" in first
    assert "all zeros in row 1 of queries" in second
    items[170] = 1e70
    np.save("x.npy", np.asfortranarray(items))
    assert run_cli("search x.npy queries.npy") == 1
    assert "row 170 of x.npy has largest magnitude" in capsys.readouterr().err


@pytest.mark.parametrize(
    "command",
    [
        "search x.fvecs queries.npy",
        "neighbors items.npy",
        "duplicates items.npy --threshold 1",
        "duplicates items.npy --threshold 1 --groups",
    ],
)
def test_every_command_shows_progress_on_a_terminal(command, capsys, monkeypatch):
    Path("x.fvecs").write_bytes(encode_texmex(ITEMS))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert run_cli(f"{command} -o out.csv") == 0
    assert "200/200" in capsys.readouterr().err.split("\r")[-1]


def search_under_memory_limit(name):
    search._MAX_BLOCK_BYTES = 2**21
    assert run_cli(f"search q{name} queries.npy --threads 1 -o out.npz") == 0  # Imports modules.
    with lower_resource_limit("RLIMIT_DATA", read_memory_status("VmData") + 24 * 2**20):
        assert run_cli(f"search {name} queries.npy --threads 1 -o out.npz") == 0


@linux_only
@pytest.mark.parametrize("name", ["x.npy", "x.fvecs", "x.parquet", "saved"])
def test_items_need_not_fit_in_memory(name, rng):
    items = np.tile(make_gaussian(500, 1024), (64, 1))  # 128 MB, and a quarter of that as codes.
    items[:, 0] = rng.normal(size=len(items))
    np.save("queries.npy", items[-2:])
    writers = WRITERS | {
        "saved": lambda path, x: NearestNeighbor(x, ids=np.arange(len(x))[::-1]).save(path),
        "x.parquet": lambda path, x: write_parquet(path, len(x), e=list(x)),
    }
    writers[name](name, items)
    writers[name](f"q{name}", items[:300])
    run_isolated(search_under_memory_limit, name)
    with np.load("out.npz") as results:
        assert_array_equal(results["ids"][:, 0], [1, 0] if name == "saved" else [31998, 31999])
