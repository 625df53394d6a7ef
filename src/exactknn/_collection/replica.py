"""A process's in-memory replica of a collection. It changes only by reading the database.

Each item has a *slot*, which is its index in the lists here and its id in the search index. Slots
are assigned in the order of the database's ids, so ties go to the key that was stored first. A
removed item leaves its slot empty. Slots are 0, 1, 2, ..., so the search index accepts a mask or an
array of labels that has one entry for each slot.
"""

import json
import threading
import time
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import xor
from sqlite3 import Cursor
from typing import Any

import numpy as np

from exactknn._collection.columns import Column
from exactknn._collection.reading import ItemRows, read_all_items, read_changes
from exactknn._collection.schema import Header
from exactknn._collection.where import MAX_FIELDS, Predicate
from exactknn._index import NearestNeighbor
from exactknn._types import Array

type IndexFactory = Callable[[Array, str], NearestNeighbor]

_MAX_COLUMNS = 2 * MAX_FIELDS + 1  # Two for each field of a filter, and one for distinct.
_RELOAD_MARGIN = 1024  # This many empty slots or pending changes never cause a full reload.
_PARSE_CHUNK_SIZE = 256  # Few enough live dicts that the garbage collector seldom runs.
_MIN_SCAN_TIMEOUT_SECONDS = 0.05
_LOAD_SECONDS_PER_ITEM = 5e-6  # Approximate, at a few hundred dimensions.

_decode_json = json.JSONDecoder().raw_decode


class Replica:
    """Callers hold the read lock, except that a scan in ``active_scans`` may read at any time."""

    def __init__(self, cursor: Cursor, header: Header, create_index: IndexFactory) -> None:
        rows = read_all_items(cursor, header)
        self.header, self.header_rows = header, [header.to_row()]
        self.index = create_index(rows.vectors, header.measure) if header.dim else None
        self.ids = array("q", rows.ids)
        self.keys = rows.keys  # An empty slot keeps its key, but slot_by_key does not point to it.
        self.slot_by_key = dict(zip(rows.keys, range(len(rows.keys)), strict=True))
        self.active_scans: dict[threading.Lock, int] = {}  # The lock each holds, to its thread id.
        self._checksums = array("q", rows.checksums)
        self._metadata = rows.metadata
        self._columns: dict[tuple[str, bool], Column] = {}  # The least recently used is first.

    def wait_for_scans(self) -> bool:
        """Whether all scans ended within about the time that loading a new replica would take."""
        load_seconds = len(self.ids) * _LOAD_SECONDS_PER_ITEM
        deadline = time.monotonic() + _MIN_SCAN_TIMEOUT_SECONDS + load_seconds
        for scan_lock, thread_id in self.active_scans.copy().items():
            # A signal handler cannot wait for the scan that it interrupted.
            timeout = 0 if thread_id == threading.get_ident() else deadline - time.monotonic()
            if not scan_lock.acquire(timeout=max(timeout, 0)):
                return False
        self.active_scans.clear()
        return True

    def apply_changes(self, cursor: Cursor, header: Header) -> bool:
        """Updates the replica to ``header``. After False or an exception, it must be discarded."""
        old_header = self.header
        change_count = header.last_change - old_header.last_change
        if (
            self.index is None
            or header[:3] != old_header[:3]  # The measure, dtype and dim.
            or not 0 < change_count <= old_header.size + _RELOAD_MARGIN
            or len(self.ids) > header.size + header.size // 2 + _RELOAD_MARGIN
            or (changes := read_changes(cursor, header, old_header.last_change)) is None
        ):
            return False
        changed_ids, rows = changes
        slot_by_id = {id: slot for id in changed_ids if (slot := self._find_slot(id)) is not None}
        old_checksums = [self._checksums[slot] for slot in slot_by_id.values()]
        updated_slots = [slot_by_id.pop(id) for id in rows.ids if id in slot_by_id]
        if (
            reduce(xor, old_checksums + rows.checksums, old_header.digest) != header.digest
            or [self.keys[slot] for slot in updated_slots] != rows.keys[: len(updated_slots)]
            or bisect_right(rows.ids, old_header.last_change) != len(updated_slots)
        ):
            return False  # The file has a different history, as after a backup is restored.
        self._remove_slots(self.index, list(slot_by_id.values()))
        self._store_rows(self.index, updated_slots, rows)
        self._columns = {
            name: column for name, column in self._columns.items() if not column.should_rebuild()
        }
        self.header, self.header_rows = header, [header.to_row()]
        return True

    def _find_slot(self, item_id: int) -> int | None:
        slot = bisect_left(self.ids, item_id)
        is_found = slot < len(self.ids) and self.ids[slot] == item_id
        return slot if is_found and self._is_occupied(slot) else None

    def _is_occupied(self, slot: int) -> bool:
        return self.slot_by_key.get(self.keys[slot]) == slot

    def _remove_slots(self, index: NearestNeighbor, slots: list[int]) -> None:
        for slot in slots:
            del self.slot_by_key[self.keys[slot]]
            self._metadata[slot] = b"{}"
        if slots:
            index.remove(slots)

    def _store_rows(self, index: NearestNeighbor, updated_slots: list[int], rows: ItemRows) -> None:
        """The first rows replace the items in ``updated_slots``, and the others are new."""
        for row, slot in enumerate(updated_slots):
            self._checksums[slot], self._metadata[slot] = rows.checksums[row], rows.metadata[row]
        new_rows = slice(len(updated_slots), None)
        new_slots = range(len(self.ids), len(self.ids) + len(rows.ids) - len(updated_slots))
        self.slot_by_key.update(zip(rows.keys[new_rows], new_slots, strict=True))
        self.ids.extend(rows.ids[new_rows])
        self.keys += rows.keys[new_rows]
        self._checksums.extend(rows.checksums[new_rows])
        self._metadata += rows.metadata[new_rows]
        if slots := [*updated_slots, *new_slots]:
            index.upsert(rows.vectors, slots)
        for column in self._columns.values():
            column.stale_slots += slots

    def parse_metadata(self, slots: Sequence[int]) -> list[dict[str, Any]]:
        """Returns new dicts, which the caller may keep and modify."""
        json_texts = b",".join([self._metadata[slot] for slot in slots])
        documents: list[dict[str, Any]] = _decode_json(f"[{json_texts.decode()}]")[0]
        return documents

    def _iterate_metadata(self, slots: Sequence[int]) -> Iterator[dict[str, Any]]:
        for start in range(0, len(slots), _PARSE_CHUNK_SIZE):
            yield from self.parse_metadata(slots[start : start + _PARSE_CHUNK_SIZE])

    def get_column(self, field: str, whole_values: bool) -> Column:
        """Builds the column on first use, and later updates its stale slots."""
        # It is out of the cache meanwhile, so an interrupted update leaves no partial column.
        column = self._columns.pop((field, whole_values), None)
        if column is None:
            column = Column(field, whole_values)
            column.stale_slots += range(len(self.ids))
        if column.stale_slots:
            slots = list(set(column.stale_slots))
            column.update(np.array(slots, np.int64), self._iterate_metadata(slots), len(self.ids))
        if len(self._columns) >= _MAX_COLUMNS:
            del self._columns[next(iter(self._columns))]
        self._columns[field, whole_values] = column
        return column

    def select_keys(self, predicate: Predicate | None) -> list[str]:
        if predicate is None:
            return list(self.slot_by_key)
        slots = predicate(self.get_column).nonzero()[0].tolist()
        return [self.keys[slot] for slot in slots if self._is_occupied(slot)]
