"""Searches, edits and errors, compared with Faiss."""

import subprocess
import sys

import numpy as np
import pytest
from faiss_support import (
    FLAT_CLASSES,
    ITEMS,
    QUERIES,
    add_vectors,
    assert_equivalent_indexes,
    assert_same_results,
    build_index,
    each_index_type,
)
from numpy.testing import assert_allclose, assert_array_equal
from support import make_gaussian

import exactknn.faiss as exact_faiss


@each_index_type
def test_edit_sequence_matches_faiss(real_faiss, index_type, rng):
    index, reference = build_index(exact_faiss, index_type), build_index(real_faiss, index_type)
    for step in range(30):
        # Ids repeat, and some are negative or unknown.
        removed_ids = rng.integers(-9, 120, rng.integers(40))
        assert index.remove_ids(removed_ids) == reference.remove_ids(removed_ids)
        items = make_gaussian(step % 9, 8, seed=step).astype(np.float64) / 0.9
        ids = rng.integers(-9, 120, len(items))
        for each in (index, reference):
            if step == 20:
                each.reset()
            add_vectors(each, items, ids)
        assert_equivalent_indexes(index, reference)
        if not index_type[1]:
            assert_array_equal(index.reconstruct_n(), reference.reconstruct_n(), strict=True)
        for key in {"": range(index.ntotal), "IndexIDMap2": ids.tolist()}.get(index_type[1], ()):
            assert_array_equal(index.reconstruct(key), reference.reconstruct(key), strict=True)


def test_removed_id_list_stays_bounded():
    index = build_index(exact_faiss, ("IndexFlat", ""), ITEMS[:4])
    for row in ITEMS[4:]:
        index.add([row])
        index.remove_ids([0])
    assert_array_equal(index.reconstruct_n(), ITEMS[-4:])
    assert len(index._removed) <= 4


@pytest.mark.parametrize("flat", FLAT_CLASSES[1:])
def test_thresholds_are_strict_on_the_returned_float32(flat):
    index = build_index(exact_faiss, (flat, ""))
    worst_distance = np.float32(np.inf if flat == "IndexFlatL2" else -np.inf)
    for rank, distance in enumerate(index.search(QUERIES[:1], 60)[0][0]):
        for threshold, count in (
            (distance, rank),
            (np.nextafter(distance, worst_distance), rank + 1),
        ):
            assert index.range_search(QUERIES[:1], threshold)[0].tolist() == [0, count]
    assert index.range_search(QUERIES[:1], worst_distance)[0][1] == 60
    assert index.range_search(QUERIES[:1], -worst_distance)[0][1] == 0


def test_item_with_nan_score_is_never_returned():
    index = exact_faiss.IndexFlatL2(1)
    with pytest.warns(RuntimeWarning, match="NaN"):
        index.add([[np.nan], [2]])
    distances, labels = index.search([[0]], 2)
    assert (distances.tolist(), labels.tolist()) == ([[4, np.finfo("f4").max]], [[1, -1]])


def test_knn_and_normalize_match_faiss(real_faiss):
    assert (exact_faiss.METRIC_L2, exact_faiss.METRIC_INNER_PRODUCT) == (
        real_faiss.METRIC_L2,
        real_faiss.METRIC_INNER_PRODUCT,
    )
    for metric, k in [(0, 3), (1, 3), (0, 62), (1, 62)]:
        assert_same_results(
            *(each.knn(QUERIES, ITEMS, k, metric) for each in (exact_faiss, real_faiss))
        )
    actual, expected = (np.vstack([ITEMS, 0 * ITEMS[:1]]) for _ in range(2))
    exact_faiss.normalize_L2(actual)
    real_faiss.normalize_L2(expected)
    assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize("flat", FLAT_CLASSES[1:])
def test_works_as_hugging_face_datasets_custom_index(real_faiss, flat):
    datasets = pytest.importorskip("datasets")
    results = []
    for module in (exact_faiss, real_faiss):
        table = datasets.Dataset.from_dict({"row": range(60), "e": ITEMS})
        index = getattr(module, flat)(8)
        table.add_faiss_index(
            "e", custom_index=index, batch_size=25, train_size=9, faiss_verbose=False
        )
        scores, examples = table.get_nearest_examples("e", QUERIES[0], 70)
        results.append([(scores, np.array(examples["row"])), table.search_batch("e", QUERIES, 4)])
    for actual, expected in zip(*results, strict=True):
        assert_same_results(actual, expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda flat, id_map: exact_faiss.IndexIVFFlat,
            AttributeError,
            "no IndexIVFFlat: .* only exact flat",
        ),
        (lambda flat, id_map: flat.sa_encode, AttributeError, "no IndexFlatL2.sa_encode"),
        (lambda flat, id_map: setattr(flat, "nprobe", 4), AttributeError, "nprobe"),
        (lambda flat, id_map: exact_faiss.IndexFlat(8, 2), NotImplementedError, "no metric 2"),
        (
            lambda flat, id_map: id_map.search(QUERIES, 1, params=1),
            NotImplementedError,
            "no argument params=",
        ),
        (lambda flat, id_map: exact_faiss.read_index("x", 2), NotImplementedError, "io_flags"),
        (
            lambda flat, id_map: exact_faiss.read_index("absent"),
            RuntimeError,
            "could not open absent",
        ),
        (lambda flat, id_map: exact_faiss.read_index("."), RuntimeError, "not a regular file"),
        (
            lambda flat, id_map: flat.search(QUERIES[0], 1),
            ValueError,
            r"shape \(n, 8\), got \(8,\)",
        ),
        (lambda flat, id_map: flat.search(QUERIES, 0), ValueError, "k must be at least 1"),
        (lambda flat, id_map: flat.search(QUERIES, 2**30), ValueError, "past the limit"),
        (lambda flat, id_map: flat.range_search(QUERIES, np.nan), ValueError, "NaN"),
        (lambda flat, id_map: flat.reconstruct(60), RuntimeError, "rows 60:61"),
        (lambda flat, id_map: flat.reconstruct(-1), RuntimeError, "rows -1:0"),
        (lambda flat, id_map: flat.add_with_ids(QUERIES, range(5)), RuntimeError, "IndexIDMap"),
        (lambda flat, id_map: exact_faiss.IndexIDMap(flat), RuntimeError, "must be empty"),
        (lambda flat, id_map: id_map.add(QUERIES), RuntimeError, "add_with_ids"),
        (lambda flat, id_map: id_map.add_with_ids(QUERIES, [1]), ValueError, "1 ids for 5 vectors"),
        (lambda flat, id_map: id_map.reconstruct_n(2, 2), RuntimeError, "key 3 not found"),
        (
            lambda flat, id_map: exact_faiss.IndexIDMap(exact_faiss.IndexFlat(8)).reconstruct(0),
            RuntimeError,
            "IDMap2",
        ),
        (
            lambda flat, id_map: (id_map.index.remove_ids([0]), id_map.search(QUERIES, 1)),
            RuntimeError,
            "directly",
        ),
        (
            lambda flat, id_map: exact_faiss.normalize_L2(np.ones((2, 2))),
            TypeError,
            "got 2-D float64",
        ),
    ],
)
def test_unsupported_or_invalid_call_names_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(
            build_index(exact_faiss, ("IndexFlatL2", "")),
            build_index(exact_faiss, ("IndexFlatIP", "IndexIDMap2")),
        )


def test_module_loads_lazily_without_importing_faiss():
    code = "import sys, exactknn; exactknn.faiss.IndexFlatL2(1); print('faiss' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
