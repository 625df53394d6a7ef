"""The interface between the scan and a reduction."""

import abc
from typing import NamedTuple

from exactknn._types import Array, Ids


class Candidates(NamedTuple):
    """Pairs of a query and a row whose signed score reached the query's pruning threshold."""

    query_indices: Array  # Within the batch.
    rows: Ids
    signed_scores: Array

    def select(self, mask: Array) -> Candidates:
        return Candidates(self.query_indices[mask], self.rows[mask], self.signed_scores[mask])


class Reduction(abc.ABC):
    # For each query, the lowest signed score that can still affect the result.
    pruning_thresholds: Array
    # If not 0, the kernel tightens each threshold to the heap_size-th best signed score that it has
    # seen. That is only valid if the reduction may return every candidate.
    heap_size = 0
    # Whether add_candidates tightens pruning_thresholds instead, so that the scan must reread them.
    tightens_thresholds = False
    # For each query, a signed score above which the value is irrelevant, and may be given as +inf.
    upper_thresholds: Array | None = None
    # Setting it stops the scan.
    is_limit_exceeded = False

    @abc.abstractmethod
    def add_candidates(self, candidates: Candidates, worker_thresholds: Array) -> None:
        """Takes the candidates of one chunk, and the worker's pruning thresholds after that chunk.

        The scan calls it on one thread at a time.
        """
