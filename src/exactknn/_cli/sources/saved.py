"""A saved index."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from exactknn._cli.sources.base import Block, VectorFile
from exactknn._index import NearestNeighbor
from exactknn._storage.index_file import load_contents
from exactknn._types import ProgressCallback


class SavedIndex(VectorFile):
    def __init__(self, path: Path, threads: int | None) -> None:
        contents = load_contents(path, True, threads, None)
        assert contents.ids is not None
        self._measure, ids = contents.metric.measure, contents.ids
        self._ids, self._vectors = ids, contents.source.vectors
        super().__init__(str(path), len(ids), self._vectors.shape[1], self._vectors.dtype)
        self.label_range = (0, int(ids.max(initial=0)))

    def iter_blocks(
        self, max_rows: int, progress_callback: ProgressCallback | None = None
    ) -> Iterator[Block]:
        if (self._ids[1:] > self._ids[:-1]).all():
            yield Block(0, self._vectors, self._ids)
            return
        for start in range(0, self.row_count, max_rows):
            # knn breaks ties by row, so order each block's rows by id.
            rows = start + self._ids[start : start + max_rows].argsort()
            yield Block(start, self._vectors.take(rows, axis=0), self._ids[rows])
            if progress_callback:
                progress_callback((start + len(rows)) / self.row_count)

    def resolve_measure(self, requested: str | None) -> str:
        if requested not in (None, self._measure):
            raise ValueError(
                f"{self.name} was saved with measure {self._measure}, got --measure {requested}"
            )
        return self._measure

    def build_index(self, measure: str | None, progress: bool, **settings: Any) -> NearestNeighbor:
        self.resolve_measure(measure)
        return NearestNeighbor.load(self.name, mmap=True, progress=progress, **settings)
