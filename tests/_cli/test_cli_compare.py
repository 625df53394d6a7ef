"""``exactknn compare``."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from cli_support import (
    GAUSSIAN_ITEMS,
    GAUSSIAN_QUERIES,
    encode_texmex,
    run_cli,
)
from support import make_gaussian

from exactknn import NearestNeighbor, Neighbors
from exactknn._cli import baseline, compare
from exactknn._numeric.metrics import get_metric

pytestmark = pytest.mark.usefixtures("gaussian_files")


@pytest.fixture(autouse=True)
def minimal_timing(monkeypatch):
    monkeypatch.setattr(compare, "_MIN_TIMING_SECONDS", 0)


def test_compare_takes_the_median_over_rotating_queries(monkeypatch):
    clock, searched_batches = [0], []

    def search(batch, k):
        searched_batches.append(batch)
        clock[0] += batch

    monkeypatch.setattr(compare, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr(compare, "_MIN_TIMING_SECONDS", 40)
    assert compare._measure_median_time(search, [1, 5, 30], 10) == 5
    assert searched_batches == [1, 5, 30, 1, 5]


def test_compare_on_generated_vectors(backend, capsys, monkeypatch):
    monkeypatch.setattr(compare, "_GENERATED_SHAPE", (2000, 32))
    assert run_cli(f"compare --backend {backend}") == 0
    out = capsys.readouterr().out
    assert f"backend: {backend}" in out
    assert out.count(" ms") == 4
    assert "baseline is plain NumPy" in out
    assert "200 of 200 answers match" in out


@pytest.mark.parametrize("measure", ["cosine", "dot", "l2"])
def test_compare_on_ties_offsets_and_nan_scores(measure, capsys):
    items = np.vstack([GAUSSIAN_ITEMS[:20], GAUSSIAN_ITEMS[:20]]) + 30_000
    items[3], items[4, 0], items[5, 0] = 0, np.nan, np.inf
    np.save("items.npy", items)
    assert run_cli(f"compare items.npy -k 50 --measure {measure}") == 0
    out, err = capsys.readouterr()
    assert "37 of 37 answers match" in out
    assert err.startswith("exactknn: warning: NaN or inf in rows 4, 5")


@pytest.mark.parametrize("measure", ["cosine", "dot", "l2"])
def test_baseline_is_correct_and_the_check_detects_wrong_results(measure):
    ids, scores = NearestNeighbor(GAUSSIAN_ITEMS, measure).search(GAUSSIAN_QUERIES, 6)
    np.testing.assert_array_equal(
        baseline.NumpySearch(GAUSSIAN_ITEMS, get_metric(measure)).search(GAUSSIAN_QUERIES, 6), ids
    )
    ids[0, 4], scores[0, 4] = ids[0, 5], scores[0, 5]  # A neighbour is missed.
    ids[1, :2] = ids[1, 1::-1].copy()  # Two are swapped.
    scores[2, 0] *= 1 + 1e-9
    assert (
        baseline.count_correct_results(
            GAUSSIAN_ITEMS,
            GAUSSIAN_QUERIES,
            get_metric(measure),
            Neighbors(ids[:, :5], scores[:, :5]),
        )
        == 1
    )


def test_compare_reads_other_formats(capsys):
    Path("x.fvecs").write_bytes(encode_texmex(make_gaussian(30, 4)))
    assert run_cli("compare x.fvecs") == 0
    assert "30 of 30 answers match" in capsys.readouterr().out
