"""Sorting and grouping of columns, without long delays of Ctrl-C and without lazy imports."""

from collections.abc import Sequence

import numpy as np

from exactknn._types import Array

_RUN_LENGTH = 2**17  # About 30 ms of sorting.
_SAMPLE_STRIDE = 256


def sort_columns(columns: Sequence[Array], key_count: int) -> None:
    """Sorts ``columns`` in place by the first ``key_count`` of them. The sort is stable.

    Long columns take a sample sort, which returns to Python between its steps: one NumPy sort of
    millions of results would delay Ctrl-C for seconds.
    """
    length = len(columns[0])
    if length <= _RUN_LENGTH:
        order = np.lexsort(tuple(columns[key_count - 1 :: -1]))
        for column in columns:
            column[:] = column[order]
        return
    # Sort each run, split every run at the same pivots, and sort each bucket between two pivots.
    runs, samples = [], []
    for start in range(0, length, _RUN_LENGTH):
        run = [column[start : start + _RUN_LENGTH].copy() for column in columns]
        sort_columns(run, key_count)
        runs.append(run)
        samples.append([column[::_SAMPLE_STRIDE] for column in run[:key_count]])
    sample = [np.concatenate(parts) for parts in zip(*samples, strict=True)]
    sort_columns(sample, key_count)
    pivots = _as_records(sample)[:: _RUN_LENGTH // _SAMPLE_STRIDE]
    boundaries = [
        np.append(_as_records(run[:key_count]).searchsorted(pivots), len(run[0])) for run in runs
    ]
    sorted_count = 0
    for bucket_index in range(len(pivots)):
        spans = [slice(*offsets[bucket_index : bucket_index + 2]) for offsets in boundaries]
        bucket = [
            np.concatenate([part[span] for part, span in zip(parts, spans, strict=True)])
            for parts in zip(*runs, strict=True)
        ]
        order = np.lexsort(tuple(bucket[key_count - 1 :: -1]))
        for column, values in zip(columns, bucket, strict=True):
            column[sorted_count : sorted_count + len(order)] = values[order]
        sorted_count += len(order)


def _as_records(columns: Sequence[Array]) -> Array:
    """One array whose elements compare as the tuples of ``columns`` do."""
    fields = {f"key{number}": column for number, column in enumerate(columns)}
    records = np.empty(len(columns[0]), [(name, column.dtype) for name, column in fields.items()])
    for name, column in fields.items():
        records[name] = column
    return records


def mark_run_starts(*columns: Array) -> Array:
    """A mask of the indices at which a run of equal tuples starts."""
    is_start = np.zeros(len(columns[0]), bool)
    is_start[:1] = True
    for column in columns:
        is_start[1:] |= column[1:] != column[:-1]
    return is_start


def mark_first_occurrences(*columns: Array) -> Array:
    """A mask of the first occurrence of each tuple, in columns of any order."""
    keys, indices = [column.copy() for column in columns], np.arange(len(columns[0]))
    sort_columns((*keys, indices), key_count=len(keys))
    is_first = np.zeros(len(indices), bool)
    is_first[indices[mark_run_starts(*keys)]] = True
    return is_first


def compute_indices_in_runs(sorted_values: Array) -> Array:
    """For each of the sorted values, how many equal ones come before it."""
    indices: Array = np.arange(len(sorted_values)) - sorted_values.searchsorted(sorted_values)
    return indices


def sort_unique(values: Array) -> Array:
    """``np.unique``, without its import of numpy.ma: a child forked during an import can hang."""
    sorted_values: Array = np.sort(values)
    return sorted_values.compress(mark_run_starts(sorted_values))
