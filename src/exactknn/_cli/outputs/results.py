"""The two forms of result that commands produce and writers consume."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from exactknn._numeric.dtypes import iter_chunks
from exactknn._types import Array

_VALUES_PER_LINE = 32  # A line of CSV, as Python objects, takes the memory of this many values.


class RankingOutput(NamedTuple):
    """The best items ``[m, k]`` of each of the ``m`` queries, as labels."""

    ids: Array
    scores: Array
    queries: Array | None  # None for row numbers.


type Table = dict[str, Array]  # Columns of equal length. Text has dtype object.


def iter_table_chunks(results: RankingOutput | Table) -> Iterator[Table]:
    """The results as tables with one row per result. There is always at least one table."""
    if not isinstance(results, RankingOutput):
        for chunk in iter_chunks(max(1, *map(len, results.values())), _VALUES_PER_LINE):
            yield {name: column[chunk] for name, column in results.items()}
        return
    query_count, width = results.ids.shape
    labels = np.arange(query_count) if results.queries is None else results.queries
    for chunk in iter_chunks(max(1, query_count), _VALUES_PER_LINE * max(1, width)):
        queries = labels[chunk]
        yield {
            "query": np.repeat(queries, width),
            "rank": np.tile(np.arange(1, width + 1), len(queries)),
            "id": results.ids[chunk].ravel(),
            "score": results.scores[chunk].ravel(),
        }
