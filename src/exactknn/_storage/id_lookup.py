"""Maps ids to rows.

A dict would take 100 bytes for each item, and a Python step for each id of a filter. A lookup is a
table of row numbers, read for a whole array of ids at once: indexed by id where the ids are dense,
and hashed where they are not.

One writer inserts rows while any number of readers look ids up, with no lock. A slot only changes
from empty to a new row, or from a row to a newer row of the same id, and each new row links to the
one that it replaced. So a reader that finds a row past its own row count follows the links back.
"""

import os
from abc import ABC, abstractmethod

import numpy as np

from exactknn._types import Array, Ids

_FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HALF_WORD_BITS = np.uint64(32)
# Ids processed at a time. It keeps temporary arrays in the cache, and bounds the delay of Ctrl-C.
_CHUNK_SIZE = 2**15


class IdLookup(ABC):
    """Serves all the snapshots that share the id buffer ``ids``.

    An entry of ``_slots`` or ``_previous_rows`` is a row number plus 1, or 0 if it is empty.
    """

    def __init__(self, ids: Ids, slot_count: int) -> None:
        self._ids = ids
        self._slots = np.empty(slot_count, np.uint32)
        # With np.zeros, the first insertion would take all the page faults in one long step.
        for start in range(0, slot_count, _CHUNK_SIZE):
            self._slots[start : start + _CHUNK_SIZE] = 0
        self._previous_rows = np.zeros(len(ids), np.uint32)  # Takes no memory until it is written.
        self._link_count = 0

    @property
    def nbytes(self) -> int:
        return self._slots.nbytes + self._link_count * self._previous_rows.itemsize

    def find_rows(self, ids: Ids, row_count: int) -> Ids:
        """For each id, the last row below ``row_count`` that was inserted for it, or else -1."""
        if len(ids) > _CHUNK_SIZE:
            chunks = np.split(ids, range(_CHUNK_SIZE, len(ids), _CHUNK_SIZE))
            return np.concatenate([self.find_rows(chunk, row_count) for chunk in chunks])
        rows: Ids = np.subtract(self._slots.take(self._find_slots(ids)), 1, dtype=np.int64)
        while len(rows) and rows[rows.argmax()] >= row_count:
            is_newer = rows >= row_count
            rows[is_newer] = np.subtract(self._previous_rows[rows[is_newer]], 1, dtype=np.int64)
        return rows

    def insert_rows(self, rows: Ids) -> None:
        """Makes ``rows``, whose ids are distinct, the current rows of their ids."""
        for start in range(0, len(rows), _CHUNK_SIZE):
            pending = rows[start : start + _CHUNK_SIZE]
            while pending.size:  # If several ids find one free slot, one gets it and others retry.
                slots, entries = self._find_slots(self._ids[pending]), pending + 1
                old_entries = self._slots[slots]
                if (occupied := old_entries.nonzero()[0]).size:
                    self._previous_rows[pending[occupied]] = old_entries[occupied]
                    self._link_count += len(occupied)
                self._slots[slots] = entries
                pending = pending[self._slots[slots] != entries]

    def insert_initial_rows(self, rows: Ids) -> None:
        """A faster `insert_rows` for an empty lookup, in which no id can be present already."""
        for start in range(0, len(rows), _CHUNK_SIZE):
            chunk = rows[start : start + _CHUNK_SIZE]
            self._insert_absent_ids(self._ids.take(chunk), (chunk + 1).astype(np.uint32))

    @abstractmethod
    def _insert_absent_ids(self, ids: Ids, entries: Array) -> None: ...

    @abstractmethod
    def can_insert(self, ids: Ids) -> bool: ...

    @abstractmethod
    def _find_slots(self, ids: Ids) -> Array:
        """For each id, the slot that holds it, or else a free one."""


class DenseIdLookup(IdLookup):
    """A slot for each of ``span`` ids from ``min_id`` on, and one empty slot for all other ids."""

    def __init__(self, ids: Ids, min_id: int, span: int) -> None:
        super().__init__(ids, span + 1)
        self._min_id, self._span = np.uint64(min_id), np.uint64(span)

    def can_insert(self, ids: Ids) -> bool:
        return bool((self._find_slots(ids) != len(self._slots) - 1).all())

    def _insert_absent_ids(self, ids: Ids, entries: Array) -> None:
        self._slots[self._find_slots(ids)] = entries

    def _find_slots(self, ids: Ids) -> Array:
        offsets: Array = ids.view(np.uint64) - self._min_id  # Lower ids wrap around to huge ones.
        np.minimum(offsets, self._span, out=offsets)
        return offsets.view(np.int64)


class HashedIdLookup(IdLookup):
    """Open addressing, with a load factor of at most 2/3 at ``capacity`` ids."""

    def __init__(self, ids: Ids, capacity: int) -> None:
        bit_count = max(3, (3 * capacity // 2).bit_length())
        super().__init__(ids, 1 << bit_count)
        self._shift = np.uint64(64 - bit_count)
        # With a fixed multiplier, ids could be chosen that all collide.
        self._multiplier = np.uint64(int.from_bytes(os.urandom(8)) | 1)

    def can_insert(self, ids: Ids) -> bool:
        return True

    def _insert_absent_ids(self, ids: Ids, entries: Array) -> None:
        slots, step = self._hash_ids(ids), 0
        while len(slots):  # If several ids find one free slot, one gets it and the others probe on.
            old_entries = self._slots.take(slots)
            self._slots[slots] = old_entries + entries * (old_entries == 0)
            colliding = np.flatnonzero(self._slots.take(slots) != entries)
            step += 1
            slots, entries = self._advance_slots(slots[colliding], step), entries[colliding]

    def _advance_slots(self, slots: Array, step: int) -> Array:
        """Triangular probing, which visits every slot of a power-of-two table."""
        next_slots: Array = (slots + step) & (len(self._slots) - 1)
        return next_slots

    def _hash_ids(self, ids: Ids) -> Array:
        products = ids.view(np.uint64) * self._multiplier
        hashes = (products ^ (products >> _HALF_WORD_BITS)) * _FIBONACCI_MULTIPLIER
        slots: Array = (hashes >> self._shift).view(np.int64)
        return slots

    def _find_slots(self, ids: Ids) -> Array:
        slots, colliding, step = self._hash_ids(ids), np.arange(len(ids)), 0
        while True:
            entries = self._slots[slots[colliding]].astype(np.int64)
            colliding = colliding[(entries > 0) & (self._ids[entries - 1] != ids[colliding])]
            if not colliding.size:
                return slots
            step += 1
            slots[colliding] = self._advance_slots(slots[colliding], step)
