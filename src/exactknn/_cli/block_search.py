"""Searches one block of a file at a time."""

import warnings
from typing import Any

import numpy as np

from exactknn._api.knn import knn
from exactknn._cli.sources.base import Block
from exactknn._errors import (
    MagnitudeError,
    NonFiniteItemsWarning,
    emit_warning,
    warn_non_finite_items,
)
from exactknn._numeric.ranking import Ranking
from exactknn._types import Array, Ids


class BlockSearcher:
    """Runs ``knn`` on the blocks of one file, and collects its warnings.

    ``knn`` reports rows relative to a block, and would repeat a warning for every block.
    """

    def __init__(self, file_name: str) -> None:
        self._file_name = file_name
        self._non_finite_rows: list[Ids] = [np.empty(0, np.int64)]
        self._other_warnings: dict[str, None] = {}

    def search_block(self, block: Block, queries: Array, k: int, **options: Any) -> Ranking:
        """`knn` on ``block``, with ids and error messages that refer to the whole file."""
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                ranking = Ranking.from_matrices(*knn(block.vectors, queries, k, **options))
            except MagnitudeError as error:
                if error.argument != "items":
                    raise
                row = block.start + error.row
                raise MagnitudeError.create(self._file_name, row, error.magnitude) from None
        for warning in (record.message for record in caught):
            if not isinstance(warning, NonFiniteItemsWarning):
                self._other_warnings[str(warning)] = None
            elif block.ids is None:  # A saved index already warned when it was built.
                self._non_finite_rows.append(block.start + warning.rows)
        rows = ranking.ids
        return ranking._replace(ids=rows + block.start if block.ids is None else block.ids[rows])

    def emit_warnings(self) -> None:
        warn_non_finite_items(np.concatenate(self._non_finite_rows), self._file_name)
        for message in self._other_warnings:
            emit_warning(message)
