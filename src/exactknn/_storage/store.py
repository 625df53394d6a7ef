"""Applies edits. Each one builds a new snapshot, and publishes it with a single assignment.

Only edits take the lock. A reader takes ``store.snapshot`` once, and uses nothing else.
"""

import dataclasses
import sys
import threading
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from exactknn._backends.protocol import Layout
from exactknn._limits import MAX_ID, check_shape
from exactknn._numeric.sorting import sort_unique
from exactknn._runtime.fork import register_lock_owner
from exactknn._runtime.threads import cap_threads
from exactknn._storage.compaction import compact_with_edit, needs_inline_compaction
from exactknn._storage.row_table import Edit
from exactknn._storage.snapshot import Snapshot, apply_edit_in_place, attach_layout
from exactknn._types import Array, Ids

_EMPTY = np.empty(0, np.int64)


class Store:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        # Of those that have started. A change cancels a background compaction.
        self.inline_compaction_count = 0
        register_lock_owner(self)

    def reset_locks(self) -> None:
        self._lock = threading.RLock()
        self._last_edit: Any = None  # The generator of `_run_exclusive_edit`.

    def add(self, vectors: Array, ids: Ids | None) -> Ids:
        return self._run_exclusive_edit(self._add, vectors, ids)

    def upsert(self, vectors: Array, ids: Ids) -> None:
        self._run_exclusive_edit(self._upsert, vectors, ids)

    def remove(self, ids: Ids, missing_ok: bool) -> None:
        self._run_exclusive_edit(self._remove, ids, missing_ok)

    def set_threads(self, threads: int) -> None:
        self._run_exclusive_edit(self._set_threads, threads)

    def publish_layout(self, buffer: Array, layout: Layout) -> bool:
        """Adopts a layout of the leading rows of ``buffer``, unless the index has a newer one.

        Returns False if a compaction has replaced ``buffer``.
        """

        def derive_snapshot(old: Snapshot) -> Snapshot | None:
            if old.vectors is not buffer:
                return None
            is_newer = old.layout is None or old.layout.row_count < layout.row_count
            return attach_layout(old, layout) if is_newer else old

        return self.publish(derive_snapshot)

    def publish(self, derive_snapshot: Callable[[Snapshot], Snapshot | None]) -> bool:
        """Replaces the snapshot by one of the same items. Returns False if none is derived.

        ``derive_snapshot`` must not write to the current buffers. So unlike an edit, it may be
        interrupted by a finalizer that edits the index, and is then called again.
        """
        with self.block_other_threads():
            self._reject_nested_edit()
            while (new := derive_snapshot(old := self.snapshot)) is not None:
                # A compare-and-swap: it makes no call, so no finalizer or handler runs within it.
                self.snapshot = current = new if self.snapshot is old else self.snapshot
                if current is new:
                    return True
            return False

    def block_other_threads(self) -> AbstractContextManager[object]:
        """Makes the edits of other threads wait. Searches never do."""
        if sys.is_finalizing():  # Other threads have stopped for good, perhaps with the lock held.
            return threading.RLock()
        return self._lock

    def _reject_nested_edit(self) -> None:
        if self._last_edit is not None and self._last_edit.gi_running:
            raise RuntimeError(
                "this thread is in the middle of another edit of the index, which a signal "
                "handler or finalizer must have interrupted; nothing was changed"
            )

    def _run_exclusive_edit[Result](self, edit: Callable[..., Result], *arguments: Any) -> Result:
        """Runs ``edit`` after those of other threads, and never inside one of this thread's.

        The edit runs in a generator because the interpreter itself records whether that is
        running. A flag of our own could be left set by an exception from a signal handler.
        """

        def run_edit() -> Generator[Result]:
            self._last_edit = generator
            yield edit(*arguments)

        with self.block_other_threads():
            self._reject_nested_edit()
            generator = run_edit()
            (result,) = generator
            return result

    def _add(self, vectors: Array, ids: Ids | None) -> Ids:
        row_table = self.snapshot.row_table
        if ids is None:
            check_shape(row_table.item_count + len(vectors), self.snapshot.config.dim)
            first_id = row_table.next_id
            if first_id + len(vectors) - 1 > MAX_ID:
                raise ValueError(f"no automatic ids are left above {first_id - 1}; pass ids=")
            ids = np.arange(len(vectors), dtype=np.int64) + min(first_id, MAX_ID)
        elif len(ids) and ids.item(ids.argmin()) < row_table.next_id:  # Higher ids are all new.
            stored = ids[row_table.find_rows(ids) >= 0]
            if stored.size:
                raise ValueError(f"id {stored[0]} is already in the index; upsert replaces items")
        self._apply_edit(Edit(_EMPTY, vectors, ids))
        return ids.copy()

    def _upsert(self, vectors: Array, ids: Ids) -> None:
        rows = self.snapshot.row_table.find_rows(ids)
        is_replacement = rows >= 0
        old_rows = rows[is_replacement]
        self._apply_edit(Edit(old_rows, vectors, ids, is_replacement if len(old_rows) else None))

    def _remove(self, ids: Ids, missing_ok: bool) -> None:
        row_table = self.snapshot.row_table
        if missing_ok:
            rows = row_table.find_rows(ids)
            rows = rows[rows >= 0]
        else:
            rows = row_table.require_rows(ids)
        if len(rows):
            rows = sort_unique(rows) if len(rows) > 1 else rows
            self._apply_edit(Edit(rows, self.snapshot.vectors[:0], _EMPTY))

    def _apply_edit(self, edit: Edit) -> None:
        """Applies ``edit`` atomically: after an exception, the old snapshot remains."""
        old = self.snapshot
        item_count = old.item_count - len(edit.removed_rows) + len(edit.ids)
        check_shape(item_count, old.config.dim)
        if needs_inline_compaction(old, edit, item_count):
            self.inline_compaction_count += 1
            self.snapshot = compact_with_edit(old, edit)
        else:
            self.snapshot = apply_edit_in_place(old, edit, "vectors")

    def _set_threads(self, threads: int) -> None:
        old = self.snapshot
        config = old.config._replace(threads=cap_threads(threads), requested_threads=threads)
        self.snapshot = dataclasses.replace(old, config=config)
