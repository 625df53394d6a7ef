"""Merging the results of searches over disjoint items, compared with a plain sort."""

import math
from typing import NamedTuple

import numpy as np
import pytest
from oracle import assert_same

from exactknn import MISSING
from exactknn._numeric.metrics import Metric
from exactknn._numeric.ranking import Ranking

QUERY_COUNT = 4
# Few values, so that most scores tie. The two zeros are equal, and so tie by id as well.
SCORES = [-1.5, -0.0, 0.0, 5e-324, 1.0, 1.0 + 2**-52, math.nan]


class Entry(NamedTuple):
    query_index: int
    id: int
    score: float
    label: int


def draw_entries(rng, ids):
    """Random entries in no order. A query has none, a few or all of ``ids``."""
    return [
        Entry(query_index, int(id), rng.choice(SCORES), int(id) % 7)
        for query_index in range(QUERY_COUNT)
        for id in rng.permutation(ids)[: rng.choice([0, 2, len(ids)])]
    ]


def rank_by_sorting(entries, metric, k, has_labels):
    """The `Ranking` that one search over all of ``entries`` gives."""

    def get_sort_key(entry):
        if math.isnan(entry.score):
            return True, 0, entry.id
        return False, entry.score if metric is Metric.L2 else -entry.score, entry.id

    kept = []
    for query_index in range(QUERY_COUNT):
        best_entries = {}
        for entry in sorted(entries, key=get_sort_key):
            if entry.query_index == query_index:
                best_entries.setdefault(entry.label if has_labels else entry.id, entry)
        kept += list(best_entries.values())[:k]
    return Ranking(
        np.int64([entry.query_index for entry in kept]),
        np.int64([entry.id for entry in kept]),
        np.float64([entry.score for entry in kept]),
        np.int64([entry.label for entry in kept]) if has_labels else None,
    )


def assert_same_ranking(result, expected):
    field_count = 3 if expected.labels is None else 4
    assert (result.labels is None) == (expected.labels is None)
    assert_same(result[:field_count], expected[:field_count])


@pytest.mark.parametrize("metric", [Metric.DOT, Metric.L2], ids=["descending", "ascending"])
@pytest.mark.parametrize("has_labels", [False, True], ids=["no labels", "labels"])
@pytest.mark.parametrize("k", [1, 5, 100, None])
def test_merge_equals_a_sort_of_all_entries(rng, metric, has_labels, k):
    for _ in range(25):
        ids = rng.permutation(30) + 2**62  # Too large to be ordered as float64.
        shards = [draw_entries(rng, shard_ids) for shard_ids in np.split(ids, 3)]
        expected = rank_by_sorting([*shards[0], *shards[1], *shards[2]], metric, k, has_labels)
        rankings = [rank_by_sorting(shard, metric, k, has_labels) for shard in shards]
        for first, second, third in (rankings, rankings[::-1]):
            assert_same_ranking(first.merge(second, metric, k).merge(third, metric, k), expected)


@pytest.mark.parametrize("has_labels", [False, True], ids=["no labels", "labels"])
def test_merge_with_an_empty_ranking_returns_the_other(has_labels):
    entries = [Entry(0, 4, 1.0, 7), Entry(2, 3, math.nan, 7)]
    ranking, empty = rank_by_sorting(entries, Metric.DOT, 2, has_labels), Ranking.create_empty()
    assert_same_ranking(ranking.merge(empty, Metric.DOT, 2), ranking)
    assert_same_ranking(empty.merge(ranking, Metric.DOT, 2), ranking)


def test_matrices_round_trip_and_keep_nan_scores_apart_from_padding():
    ids = np.array([[5, 2], [MISSING, MISSING], [7, MISSING], [MISSING, MISSING]])
    scores = np.array([[1, np.nan], [np.nan, np.nan], [3, np.nan], [np.nan, np.nan]])
    ranking = Ranking.from_matrices(ids, scores)
    assert_same(ranking[:3], ([0, 0, 2], [5, 2, 7], [1, np.nan, 3]))
    assert_same(ranking.to_matrices(4, 2), (ids, scores))


def test_offsets_round_trip_with_empty_queries():
    offsets = np.array([0, 0, 2, 3, 3])
    ranking = Ranking.from_offsets(offsets, np.array([5, 2, 7]), np.array([2.0, 1, 3]))
    assert_same([ranking.query_indices, ranking.compute_offsets(4)], [[1, 1, 2], offsets])
