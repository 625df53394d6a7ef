"""The expected results, in plain float64 NumPy that shares no code with the package."""

import numpy as np

MISSING = -(2**63) + 2**31


def sum_in_order(terms):
    """Sums the last axis in the documented order: eight lanes, then a fixed tree."""
    lanes = np.zeros((8, *terms.shape[:-1]))
    for column in range(terms.shape[-1]):
        lanes[column % 8] += terms[..., column]
    even_sum = (lanes[0] + lanes[4]) + (lanes[2] + lanes[6])
    odd_sum = (lanes[1] + lanes[5]) + (lanes[3] + lanes[7])
    return even_sum + odd_sum


def compute_scores(items, queries, measure):
    """Every score, ``[m, n]``, with NaN where the score is undefined."""
    items = np.asfortranarray(items, np.float64)
    queries = np.atleast_2d(np.asarray(queries, np.float64))
    score_matrix = np.empty((len(queries), len(items)))
    with np.errstate(all="ignore"):
        squared_norms = sum_in_order(items * items)
        for scores, query in zip(score_matrix, queries, strict=True):
            if measure == "l2":
                scores[:] = np.sqrt(sum_in_order(np.square(query - items)))
            else:
                scores[:] = sum_in_order(query * items)
            if measure == "cosine":
                scores[:] = np.clip(
                    scores / np.sqrt(sum_in_order(query * query) * squared_norms), -1, 1
                )
    score_matrix[:, ~np.isfinite(items).all(axis=1)] = np.nan
    score_matrix[~np.isfinite(queries).all(axis=1)] = np.nan
    return score_matrix


def iter_rankings(items, queries, measure, ids=None, allow=None, exclude=None):
    """For each query, the ids and scores of the items that pass its filters, best first."""
    ids = np.arange(len(items)) if ids is None else np.asarray(ids, np.int64)
    is_allowed = np.full(len(ids), True) if allow is None else np.isin(ids, allow)
    for query_index, scores in enumerate(compute_scores(items, queries, measure)):
        order = np.lexsort((ids, scores if measure == "l2" else -scores))  # NaN sorts last.
        passes_filter = (
            is_allowed if exclude is None else is_allowed & ~np.isin(ids, exclude[query_index])
        )
        order = order[passes_filter[order]]
        yield ids[order], scores[order]


def search(items, queries, k, measure, **filters):
    shape = (len(np.atleast_2d(queries)), len(items) if k is None else min(k, len(items)))
    best_ids, best_scores = np.full(shape, MISSING), np.full(shape, np.nan)
    for query_index, (ids, scores) in enumerate(iter_rankings(items, queries, measure, **filters)):
        width = min(shape[1], len(ids))
        best_ids[query_index, :width], best_scores[query_index, :width] = (
            ids[:width],
            scores[:width],
        )
    return (best_ids, best_scores) if np.ndim(queries) == 2 else (best_ids[0], best_scores[0])


def _meets_threshold(scores, threshold, measure):
    return scores <= threshold if measure == "l2" else scores >= threshold


def search_threshold(items, queries, threshold, measure, **filters):
    result_ids, result_scores = [np.empty(0, np.int64)], [np.empty(0)]
    for ids, scores in iter_rankings(items, queries, measure, **filters):
        is_match = _meets_threshold(scores, threshold, measure)
        result_ids.append(ids[is_match])
        result_scores.append(scores[is_match])
    offsets = np.cumsum([len(ids) for ids in result_ids])
    return offsets, np.concatenate(result_ids), np.concatenate(result_scores)


def find_pairs(items, threshold, measure, ids):
    order = np.argsort(ids)
    score_matrix = compute_scores(items[order], items[order], measure)
    i, j = np.nonzero(np.triu(_meets_threshold(score_matrix, threshold, measure), 1))
    return ids[order][i], ids[order][j], score_matrix[i, j]


def assert_same(result, expected):
    """Asserts equal shapes, dtypes and bits, field by field. Any NaN equals any other."""
    assert len(result) == len(expected), f"{len(result)} fields instead of {len(expected)}"
    field_pairs = zip(result, map(np.asarray, expected), strict=True)
    for field_index, (actual, reference) in enumerate(field_pairs):
        assert (actual.shape, actual.dtype) == (reference.shape, reference.dtype), (
            f"field {field_index}"
        )
        is_equal = (actual == reference) & (np.signbit(actual) == np.signbit(reference))
        mismatches = np.argwhere(~(is_equal | (np.isnan(actual) & np.isnan(reference))))
        if len(mismatches):
            index = tuple(mismatches[0].tolist())
            raise AssertionError(
                f"field {field_index} differs in {len(mismatches)} entries; at {index} it is "
                f"{actual[index].item()!r} instead of {reference[index].item()!r}"
            )
