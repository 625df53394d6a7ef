"""Finds identical rows, so that ``components`` need not compare them all with each other.

Duplicates have the same score with any third row. If they are also within the threshold of each
other, the one with the lowest id can represent them all.
"""

import os

import numpy as np

from exactknn._numeric.dtypes import iter_chunks
from exactknn._numeric.sorting import mark_run_starts, sort_columns, sort_unique
from exactknn._storage.snapshot import Snapshot
from exactknn._types import Array, Ids

# This many repeats in the sample mean that about 1% of the rows are duplicates of one row. Fewer
# make up less than 0.01% of all pairs, which is less work than hashing every row.
_SAMPLE_SIZE, _MIN_SAMPLE_REPEATS = 512, 4
# Its multiples, modulo 1, spread evenly and do not alias with periodic data.
_GOLDEN_RATIO = 0.6180339887498949


def find_duplicate_rows(snapshot: Snapshot, rows: Ids, threshold: float) -> tuple[Ids, Ids]:
    """The duplicates among ``rows``, and the row that represents each. Some may be missed."""
    # The bits of each row, as unsigned integers of at most 32 bits.
    words = snapshot.vectors.view(f"u{min(snapshot.vectors.itemsize, 4)}")
    if not len(rows) or not _has_many_duplicates(words, rows):
        return rows[:0], rows[:0]
    hashes, rows = _hash_rows(words, rows), rows.copy()
    sort_columns((hashes, snapshot.row_table.get_ids(rows).copy(), rows), key_count=2)
    is_first = mark_run_starts(hashes)
    duplicates, originals = rows[~is_first], rows[is_first][is_first.cumsum() - 1][~is_first]
    is_confirmed = np.empty(len(duplicates), bool)
    for chunk in iter_chunks(len(duplicates), words.shape[1]):
        vectors = snapshot.vectors[duplicates[chunk]]
        scores = snapshot.scanner.compute_scores(vectors, originals[chunk, None], None)[0][:, 0]
        is_outside = np.isnan(scores) | snapshot.config.metric.is_better(threshold, scores)
        is_identical = (vectors.view(words.dtype) == words[originals[chunk]]).all(axis=1)
        is_confirmed[chunk] = is_identical & ~is_outside
    return duplicates[is_confirmed], originals[is_confirmed]


def _has_many_duplicates(words: Array, rows: Ids) -> bool:
    fractions = np.arange(_SAMPLE_SIZE) * _GOLDEN_RATIO % 1
    sample = rows[sort_unique((fractions * len(rows)).astype(np.int64))]
    return len(sample) - len(sort_unique(_hash_rows(words, sample))) >= _MIN_SAMPLE_REPEATS


def _hash_rows(words: Array, rows: Ids) -> Array:
    """A sum with random weights modulo 2**64, so that no input collides systematically."""
    weights = np.frombuffer(os.urandom(8 * words.shape[1]), np.uint64)
    hashes = np.empty(len(rows), np.uint64)
    for chunk in iter_chunks(len(rows), words.shape[1]):
        hashes[chunk] = np.einsum("ij,j->i", words[rows[chunk]], weights)
    return hashes
