"""Every combination of options, in every kind of search, against the oracle's full ranking."""

import itertools

import numpy as np
import oracle
import pytest
import scipy.sparse
from oracle import MISSING, assert_same
from scipy.sparse.csgraph import connected_components
from support import force_layout

from exactknn import ById, knn
from exactknn._api import duplicates, paging

pytestmark = pytest.mark.filterwarnings("ignore:NaN or inf in", "ignore:all zeros in")

OPTIONS = "allow", "exclude", "threshold", "skip_better_than", "distinct", "after"
COMBINATIONS = [names for size in range(7) for names in itertools.combinations(OPTIONS, size)]


class RandomCase:
    """An edited index with few distinct values, hence many ties, and items with NaN scores."""

    def __init__(self, build, measure, seed, is_edited=True):
        self.rng = rng = np.random.default_rng(seed)
        self.measure, row_count, dim = measure, 150, (3, 20)[seed // 2 % 2]
        items = np.float32(rng.integers(-1, 2, (row_count, dim)))
        items[::29], items[5::41] = 0, np.nan
        self.has_custom_ids = bool(seed % 3 and is_edited)
        ids = rng.permutation(400)[:row_count] if self.has_custom_ids else np.arange(row_count)
        self.index = build(items, measure, ids=ids)
        if is_edited:
            items[[70, 9, 30]] = items[[1, 2, 3]]
            self.index.upsert(items[[70, 9, 30]], ids[[70, 9, 30]])
            self.index.remove(ids[10:15])
            items, ids = np.delete(items, np.s_[10:15], 0), np.delete(ids, np.s_[10:15])
        if seed % 2:
            force_layout(self.index)
        self.items, self.ids = items, ids
        self.queries = np.float32(rng.integers(-1, 2, (5, dim)))
        self.queries[3] = 0

    def wrap_by_id(self, values):
        """``values``, which are indexed by id, in one of the forms that the index accepts."""
        form = self.rng.integers(2 if self.has_custom_ids else 3)
        ids = self.rng.permutation(len(values))
        return [ById(values), ById(values[ids], ids=ids), values][form]

    def draw_labels(self):
        labels = self.rng.integers(-9, self.rng.choice([0, 70]), 400) << 40
        return self.wrap_by_id(labels), labels

    def draw_selection(self, query_count, sizes, may_be_mask):
        """One of the forms of ``allow`` or ``exclude``, and the ids that it gives each query."""
        rng, form = self.rng, self.rng.integers(4 + may_be_mask)
        pool = np.append(self.ids, [401, 402])
        lists = [rng.choice(pool, rng.choice(sizes)) for _ in range(query_count)]
        if form == 0:
            return np.append(lists[0], MISSING), [lists[0]] * query_count
        if form == 1:
            return [row.tolist() for row in lists], lists
        if form == 2:
            padded = [np.pad(x, (0, max(sizes) - len(x)), constant_values=MISSING) for x in lists]
            return np.array(padded), lists
        masks = np.array([np.isin(np.arange(403), row) for row in lists])
        return (
            (scipy.sparse.csr_array(masks), lists)
            if form == 3
            else (self.wrap_by_id(masks[0]), lists[:1] * query_count)
        )

    def draw_bound(self, score_matrix, max_fraction):
        """A scalar or per-query bound that equals some scores, and its value for each query."""
        scores = np.sort(np.nan_to_num(score_matrix), axis=1)
        scores = scores if self.measure == "l2" else scores[:, ::-1]
        bounds = scores[:, int(max_fraction * self.rng.random() * score_matrix.shape[1])]
        return (
            (bounds, bounds)
            if self.rng.random() < 0.6
            else (bounds[0], np.full(len(bounds), bounds[0]))
        )

    def draw_options(self, names, queries, custom_ids=None):
        """The options in ``names`` except ``after``, and each query's expected full ranking."""
        query_count, options, per_query = len(queries), {}, {}
        score_matrix = oracle.compute_scores(self.items, queries, self.measure)
        for name, draw_option in {
            "allow": lambda: self.draw_selection(
                query_count, [0, 7, 90, 300, 300], may_be_mask=True
            ),
            "exclude": lambda: self.draw_selection(query_count, [0, 3, 60], may_be_mask=False),
            "threshold": lambda: self.draw_bound(score_matrix, 1),
            "skip_better_than": lambda: self.draw_bound(score_matrix, 0.4),
            "distinct": self.draw_labels,
        }.items():
            if name in names:
                options[name], per_query[name] = draw_option()
        sign, rankings = 1 if self.measure == "l2" else -1, []
        full_ranking = oracle.iter_rankings(self.items, queries, self.measure, self.ids)
        for query_index, (ids, scores) in enumerate(full_ranking):
            is_kept = (
                np.full(len(ids), True) if custom_ids is None else ids != custom_ids[query_index]
            )
            if "allow" in names:
                is_kept &= np.isin(ids, per_query["allow"][query_index])
            if "exclude" in names:
                is_kept &= ~np.isin(ids, per_query["exclude"][query_index])
            if "threshold" in names:
                is_kept &= sign * scores <= sign * per_query["threshold"][query_index]
            if "skip_better_than" in names:
                is_kept &= ~(sign * scores < sign * per_query["skip_better_than"][query_index])
            kept = np.flatnonzero(is_kept)
            if "distinct" in names:
                labels = per_query["distinct"][ids[kept]]
                kept = kept[np.sort(np.unique(labels, return_index=True)[1])]
            rankings.append((ids[kept], scores[kept]))
        return options, rankings

    def check_pages(self, search, names, queries, custom_ids=None):
        """Checks that successive pages of ``search(k, **options)`` match the expected rankings."""
        options, rankings = self.draw_options(names, queries, custom_ids)
        start, page = 0, None
        for k in self.rng.choice([1, 4, 30, 69], 4 if "after" in names else 1).tolist():
            page = search(k, after=page, **options)
            expected = np.full((len(queries), k), MISSING), np.full((len(queries), k), np.nan)
            for query_index, ranking in enumerate(rankings):
                for field, values in zip(expected, ranking, strict=True):
                    field[query_index, : len(values[start : start + k])] = values[start : start + k]
            assert_same(np.atleast_2d(*page), expected)
            start += k


@pytest.fixture(params=[0, 1], ids=["unoptimized", "optimized"])
def case(request, build, measure):
    return RandomCase(build, measure, request.param + 2 * ["cosine", "dot", "l2"].index(measure))


def test_search_matches_the_oracle(case):
    for iteration, names in enumerate(COMBINATIONS):
        queries = case.queries if iteration % 4 else case.queries[iteration % 5]
        case.check_pages(
            lambda k, queries=queries, **options: case.index.search(queries, k, **options),
            names,
            np.atleast_2d(queries),
        )


def test_neighbors_of_matches_the_oracle(case):
    rows = [8, 0, 5, 9, 8]
    custom_ids = case.ids[rows]
    for names in COMBINATIONS[::3]:
        case.check_pages(
            lambda k, **options: case.index.neighbors_of(custom_ids, k, **options),
            names,
            case.items[rows],
            custom_ids,
        )
    case.check_pages(
        lambda k, **options: case.index.neighbors_of(None, k, **options),
        ("exclude", "distinct", "after"),
        case.items,
        case.ids,
    )


def test_knn_matches_the_oracle(build, backend, measure):
    case = RandomCase(build, measure, 0, is_edited=False)
    for names in COMBINATIONS[::3]:
        case.check_pages(
            lambda k, **options: knn(
                case.items, case.queries, k, measure, backend=backend, **options
            ),
            names,
            case.queries,
        )


def test_distinct_pages_are_batched_when_many_labels_were_returned(case, monkeypatch):
    monkeypatch.setattr(paging, "_MAX_RETURNED_LABELS", 40)
    for names in [names for names in COMBINATIONS if {"distinct", "after"} <= set(names)][::3]:
        case.check_pages(
            lambda k, **options: case.index.search(case.queries, k, **options), names, case.queries
        )


def test_skip_better_than_overrides_an_earlier_cursor(case):
    queries, index = case.queries[:3], case.index
    best_scores = index.search(queries, 100).scores[:, -1]
    first_page = index.search(queries, 1)
    assert (first_page.scores[:, 0] != best_scores).all()
    expected = index.search(queries, skip_better_than=best_scores)
    assert_same(index.search(queries, skip_better_than=best_scores, after=first_page), expected)


def test_search_threshold_matches_the_oracle(case):
    for names in [(), ("allow",), ("exclude",), ("allow", "exclude")] * 3:
        options, rankings = case.draw_options(("threshold", *names), case.queries)
        offsets = np.cumsum([0, *(len(ids) for ids, _ in rankings)])
        expected = offsets, *map(np.concatenate, zip(*rankings, strict=True))
        assert_same(case.index.search_threshold(case.queries, **options), expected)


def test_score_and_rank_of_match_the_oracle(case):
    index, queries = case.index, case.queries
    full_ranking = index.search(queries, None)
    assert_same(full_ranking, oracle.search(case.items, queries, None, case.measure, ids=case.ids))
    assert_same([index.score(queries, full_ranking.ids)], [full_ranking.scores])
    for names in [(), ("allow",), ("exclude",), ("allow", "exclude")] * 3:
        options, rankings = case.draw_options(names, queries)
        passes_filter = np.array(
            [np.isin(x, ids) for x, (ids, _) in zip(full_ranking.ids, rankings, strict=True)]
        )
        columns = case.rng.integers(0, len(case.ids), 9)
        expected = (passes_filter.cumsum(axis=1) - passes_filter)[:, columns]
        assert_same([index.rank_of(queries, full_ranking.ids[:, columns], **options)], [expected])


@pytest.mark.parametrize(
    "min_repeats", [0, 10**9], ids=["duplicates collapsed", "duplicates scanned"]
)
def test_pairs_and_components_match_the_oracle(case, monkeypatch, min_repeats):
    monkeypatch.setattr(duplicates, "_MIN_SAMPLE_REPEATS", min_repeats)
    ids, measure = case.ids, case.measure
    score_matrix = oracle.compute_scores(case.items, case.items, measure)
    scores = np.sort(score_matrix[~np.isnan(score_matrix)])[:: 1 if measure == "l2" else -1]
    allowed_ids = case.rng.permutation(ids)[:90]
    for threshold, allow in itertools.product(
        [*scores[[0, 250, 900]], np.inf, -np.inf],
        [None, allowed_ids, case.wrap_by_id(np.isin(np.arange(400), allowed_ids))],
    ):
        is_allowed = np.isin(ids, ids if allow is None else allowed_ids)
        expected = oracle.find_pairs(case.items[is_allowed], threshold, measure, ids[is_allowed])
        assert_same(case.index.pairs(threshold, allow=allow), expected)
        edges = scipy.sparse.coo_array((np.ones(len(expected[0])), expected[:2]), (400, 400))
        component_labels = connected_components(edges, directed=False)[1]
        lowest_ids = np.unique(component_labels, return_index=True)[1][component_labels]
        assert_same([case.index.components(threshold, allow=allow)], [lowest_ids[ids]])
