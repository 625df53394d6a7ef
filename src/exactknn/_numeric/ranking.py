"""Merges the results of searches over disjoint sets of items, such as shards or chunks of a file.

The order is that of every search: by score, then by id, and items with no score (NaN) last.
"""

from typing import NamedTuple, Self

import numpy as np

from exactknn._numeric.metrics import Metric
from exactknn._numeric.sorting import compute_indices_in_runs, mark_first_occurrences
from exactknn._runtime.float_mode import use_ieee_arithmetic
from exactknn._types import MISSING, Array, Ids, Scores


def mark_best(query_indices: Array, labels: Array | None, k: int | None) -> Array:
    """Of entries that are sorted by query and then by rank, marks those that a search returns.

    These are the first entry of each label, and of those the first ``k`` of each query.
    """
    if labels is None:
        is_kept = np.ones(len(query_indices), bool)
    else:
        is_kept = mark_first_occurrences(query_indices, labels)
    if k is not None:
        is_kept[is_kept] = compute_indices_in_runs(query_indices[is_kept]) < k
    return is_kept


class Ranking(NamedTuple):
    """The results of a batch of queries, without padding: sorted by query, and then by rank."""

    query_indices: Array
    ids: Ids
    scores: Scores
    labels: Ids | None = None  # For ``distinct``.

    @classmethod
    def create_empty(cls) -> Self:
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))

    @classmethod
    def from_matrices(cls, ids: Ids, scores: Scores) -> Self:
        """From the result ``[m, k]`` of a top-k search."""
        is_present = ids != MISSING
        query_indices = np.arange(len(ids)).repeat(is_present.sum(axis=1))
        return cls(query_indices, ids[is_present], scores[is_present])

    @classmethod
    def from_offsets(cls, offsets: Ids, ids: Ids, scores: Scores) -> Self:
        """From the result of a threshold search."""
        return cls(np.arange(len(offsets) - 1).repeat(np.diff(offsets)), ids, scores)

    def compute_offsets(self, query_count: int) -> Ids:
        """Query ``q`` has the entries from ``offsets[q]`` up to ``offsets[q + 1]``."""
        return self.query_indices.searchsorted(np.arange(query_count + 1))

    def to_matrices(self, query_count: int, k: int) -> tuple[Ids, Scores]:
        """Ids and scores ``[query_count, k]``, padded with ``MISSING`` and NaN."""
        ids, scores = np.full((query_count, k), MISSING), np.full((query_count, k), np.nan)
        is_present = np.arange(k) < np.diff(self.compute_offsets(query_count))[:, None]
        ids[is_present], scores[is_present] = self.ids, self.scores
        return ids, scores

    @use_ieee_arithmetic()
    def merge(self, other: Ranking, metric: Metric, k: int | None) -> Ranking:
        """The best ``k`` entries of each query among both, or with None all of them.

        Each side must already have at most ``k`` entries for a query, and one for a label.
        """
        if not len(self.ids) or not len(other.ids):
            return self if len(self.ids) else other
        query_indices, ids, scores = map(np.concatenate, zip(self[:3], other[:3], strict=True))
        order = _merge_runs(query_indices, metric.apply_sign(scores), ids)
        labels = None
        if self.labels is not None and other.labels is not None:
            labels = np.concatenate([self.labels, other.labels])
        order = order[mark_best(query_indices[order], None if labels is None else labels[order], k)]
        labels = None if labels is None else labels[order]
        return Ranking(query_indices[order], ids[order], scores[order], labels)


def _merge_runs(query_indices: Array, signed_scores: Scores, ids: Ids) -> Array:
    """The order by query and then by rank, of entries that consist of two runs in that order."""
    # Complex numbers sort by their real part first, and a stable sort merges runs in linear time.
    # A NaN score gets the key inf, which sorts after every real score, since those are finite.
    keys = np.empty(len(ids), np.complex128)
    keys.real, keys.imag = query_indices, np.where(np.isnan(signed_scores), np.inf, -signed_scores)
    order = keys.argsort(kind="stable")
    keys = keys[order]
    # The key has no field for the id, so entries with equal keys are now sorted by id.
    equals_next = np.append(keys[1:] == keys[:-1], False)
    (tied,) = (equals_next | np.roll(equals_next, 1)).nonzero()
    order[tied] = order[tied][np.lexsort((ids[order[tied]], keys[tied]))]
    return order
