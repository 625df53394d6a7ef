"""One state of an index, which searches read without a lock.

Successive snapshots share their buffers, since an edit only writes rows past the row count of
earlier snapshots.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from exactknn._backends.protocol import Backend, Codes, Items, Layout, Scanner
from exactknn._errors import warn_non_finite_items
from exactknn._numeric.dtypes import convert_vectors
from exactknn._numeric.metrics import Metric
from exactknn._numeric.validation import find_non_finite_rows
from exactknn._storage.contents import Contents, VectorSource
from exactknn._storage.row_table import Edit, RowTable
from exactknn._types import Array, DType, ProgressCallback

# Enough to estimate the centre of the codes to a sixteenth of the standard deviation.
_SAMPLE_ROW_COUNT = 256
# The system may reject an allocation larger than its memory, even if it is never written.
_MAX_GENEROUS_RESERVE_ROWS = 2**20


class IndexConfig(NamedTuple):
    """The properties of an index that edits do not change."""

    metric: Metric
    dim: int
    dtype: DType
    backend: Backend
    threads: int  # What the backend uses: ``requested_threads``, capped at the usable CPUs.
    requested_threads: int


@dataclass(slots=True, eq=False)
class Snapshot:
    """``dataclasses.replace`` gives a copy with other fields, and a scanner that matches them."""

    config: IndexConfig
    vectors: Array  # The whole buffer, with the reserved rows after those of ``row_table``.
    codes: Codes
    row_table: RowTable
    layout: Layout | None = None
    item_count: int = field(init=False)
    scanner: Scanner = field(init=False)

    def __post_init__(self) -> None:
        config, row_table = self.config, self.row_table
        self.item_count = row_table.item_count
        items = Items(
            self.vectors[: row_table.row_count],
            config.metric.measure,
            self.codes,
            row_table.ids,
            row_table.tombstones,
            row_table.removal_count,
            self.layout,
        )
        self.scanner = config.backend.create_scanner(items, threads=config.threads)

    def get_live_vectors(self) -> VectorSource:
        """The vectors of the items, in the order of ``index.ids``."""
        row_table = self.row_table
        rows = row_table.list_rows_in_insertion_order() if row_table.removal_count else None
        return VectorSource(self.vectors[: row_table.row_count], rows)

    def get_contents(self) -> Contents:
        row_table, source = self.row_table, self.get_live_vectors()
        ids = row_table.list_ids() if source.rows is None else row_table.get_ids(source.rows)
        return Contents(
            self.config.metric, ids, row_table.next_id, source, row_table.has_row_number_ids
        )

    @property
    def nbytes(self) -> int:
        row_count = self.row_table.row_count
        derived = self.codes.get_nbytes(row_count) + (self.layout.nbytes if self.layout else 0)
        return self.vectors[:row_count].nbytes + derived + self.row_table.nbytes


def count_reserved_rows(row_count: int) -> int:
    """The capacity that a new index reserves for edits, which continue while it is compacted."""
    return max(min(row_count // 2, _MAX_GENEROUS_RESERVE_ROWS), row_count // 8) + 1


def apply_edit_in_place(old: Snapshot, edit: Edit, argument: str | None) -> Snapshot:
    """The snapshot after ``edit``, in the same buffers. ``argument`` is as in `VectorSource`."""
    if len(edit.ids):
        source = VectorSource(edit.vectors, argument=argument)
        store_vectors(old.config, source, old.vectors, old.codes, old.row_table.row_count)
    row_table = old.row_table.apply_edit(edit, len(old.vectors))
    return Snapshot(old.config, old.vectors, old.codes, row_table, old.layout)


def attach_layout(old: Snapshot, layout: Layout) -> Snapshot:
    """``old`` with a layout of its leading rows, and without the codes that the layout replaces."""
    if (codes := layout.create_tail_codes(old.codes)) is not None:
        tail = VectorSource(old.vectors[layout.row_count : old.row_table.row_count])
        store_vectors(old.config, tail, old.vectors, codes, layout.row_count)
    return replace(old, codes=codes or old.codes, layout=layout)


def build_buffers(
    config: IndexConfig,
    sources: Sequence[VectorSource],
    reserved_rows: int | None,
    progress_callback: ProgressCallback | None = None,
) -> tuple[Array, Codes]:
    """The vectors of ``sources`` in one buffer with ``reserved_rows`` more rows, and their codes.

    With None for ``reserved_rows``, the vectors of the only source are borrowed instead.
    """
    row_count = sum(source.row_count for source in sources)
    if reserved_rows is None:
        vectors = sources[0].vectors
    elif sources[0].buffer is not None:
        vectors = sources[0].buffer
    else:  # Reserved rows are address space: they take no memory until they are written.
        vectors = np.empty((row_count + reserved_rows, config.dim), config.dtype)
    sample = _sample_vectors(config, sources, row_count)
    codes = config.backend.create_codes(sample, config.metric.measure, len(vectors))
    start = 0
    for source in sources:
        store_vectors(config, source, vectors, codes, start, progress_callback)
        start += source.row_count
    return vectors, codes


def _sample_vectors(config: IndexConfig, sources: Sequence[VectorSource], row_count: int) -> Array:
    # An odd stride samples both kinds of row where two kinds alternate.
    stride = max(1, row_count // _SAMPLE_ROW_COUNT) | 1
    samples = [source.take(slice(None, None, stride)) for source in sources]
    try:
        return np.concatenate([convert_vectors(sample, config.dtype, "") for sample in samples])
    except ValueError:  # `store_vectors` is about to raise it again, with the right row number.
        return np.empty((0, config.dim), config.dtype)


def store_vectors(
    config: IndexConfig,
    source: VectorSource,
    vectors: Array,
    codes: Codes,
    start: int,
    progress_callback: ProgressCallback | None = None,
) -> None:
    """Converts, checks, copies and encodes ``source`` into the rows from ``start`` on."""
    non_finite_rows, argument = [], source.argument
    stored_count, has_invalid_rows = 0, False
    for chunk in source.iter_chunks():
        converted = convert_vectors(chunk, config.dtype, argument or "", stored_count)
        if codes.store(converted, vectors, start + stored_count, config.threads):
            has_invalid_rows = True
            if argument:
                non_finite_rows.append(find_non_finite_rows(converted, argument, stored_count))
        stored_count += len(chunk)
        if progress_callback:
            progress_callback(stored_count / source.row_count)
    if non_finite_rows and argument:
        warn_non_finite_items(np.concatenate(non_finite_rows), argument)
    if has_invalid_rows and source.upserted is not None:
        warn_non_finite_items(find_non_finite_rows(source.upserted, "vectors"), "vectors")
