"""``exactknn neighbors`` and ``exactknn duplicates``."""

import sys

import numpy as np
import pytest
from cli_support import (
    ITEMS,
    TEXT_IDS,
    run_and_load_npz,
    run_cli,
    write_parquet,
)

from exactknn import NearestNeighbor

pytestmark = pytest.mark.usefixtures("tied_files")


def test_neighbors_and_duplicates_match_the_index(measure):
    index, threshold = (
        NearestNeighbor(ITEMS, measure),
        {"cosine": 0.99, "dot": 13, "l2": 0}[measure],
    )
    write_parquet("x.parquet", e=list(ITEMS), id=TEXT_IDS)
    options = f"x.parquet --id-column id --measure {measure}"
    ids, scores = index.neighbors_of(k=3)
    i, j, pair_scores = index.pairs(threshold)
    assert len(i) > 0
    for command, expected in {
        f"neighbors {options} -k 3": {"ids": TEXT_IDS[ids], "scores": scores, "queries": TEXT_IDS},
        f"duplicates {options} --threshold {threshold}": {
            "i": TEXT_IDS[i],
            "j": TEXT_IDS[j],
            "score": pair_scores,
        },
        f"duplicates {options} --threshold {threshold} --groups": {
            "id": TEXT_IDS,
            "group": TEXT_IDS[index.components(threshold)],
        },
    }.items():
        np.testing.assert_equal(run_and_load_npz(command), expected)


def test_neighbors_of_a_saved_index_are_named_by_id(capsys):
    NearestNeighbor([[0], [5], [1]], "l2", ids=[30, 20, 10]).save("saved")
    assert run_cli("neighbors saved -k 1") == 0
    assert capsys.readouterr().out.split()[1:] == ["30,1,10,1.0", "20,1,10,4.0", "10,1,30,1.0"]


def test_too_many_pairs_and_a_missing_extra_are_reported(capsys, monkeypatch):
    assert run_cli("duplicates items.npy --threshold 0 --max-results 5") == 1
    assert "max_results=5" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    assert run_cli("neighbors items.npy -o out.parquet") == 1
    assert "pip install 'exactknn[parquet]'" in capsys.readouterr().err


def test_repeated_ids_are_rejected_only_if_they_would_merge_groups(capsys):
    vectors = [[1.0], [1.0], [5.0]]
    command = "duplicates x.parquet --id-column url --measure l2 --threshold 0 --groups"
    write_parquet("x.parquet", e=vectors, url=["a", "a", "b"])
    assert run_and_load_npz(command)["group"].tolist() == ["a", "a", "b"]
    write_parquet("x.parquet", e=vectors, url=["a", "b", "a"])
    assert run_cli(command) == 1
    out, err = capsys.readouterr()
    assert out == ""
    assert "2 different groups would be named 'a', which repeats in the column 'url'" in err
