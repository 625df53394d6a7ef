"""Compacts a large index while it is searched and edited.

The new buffers are private to one thread until a single assignment publishes them. So abandoning
the work at any point, by an exception, a fork or exit, leaves the index as it was.
"""

import contextlib
import dataclasses
import sys
import time
import weakref

import numpy as np

from exactknn._numeric.dtypes import iter_chunks
from exactknn._storage.compaction import copy_live_rows
from exactknn._storage.replay import count_changed_rows, replay_edits
from exactknn._storage.snapshot import Snapshot, attach_layout
from exactknn._storage.store import Store

# Edits wait for the last replay, so it should be this short. Each earlier one shortens the next,
# unless edits are as fast as replaying them.
_MAX_LOCKED_REPLAY_ROWS = 1024
_MAX_UNLOCKED_REPLAYS = 16
# A search that uses the old buffers for longer than this frees them itself.
_READER_TIMEOUT_SECONDS = 1.0
_READER_POLL_SECONDS = 0.005


class _CancelledError(Exception):
    """The index was dropped, or an edit compacted it inline."""


class BackgroundCompaction:
    """One compaction of the store's current snapshot. It does not keep the store alive."""

    _target: Snapshot  # The new buffers. They hold the same items as ``_source``.

    def __init__(self, store: Store) -> None:
        self._get_store = weakref.ref(store)
        self._inline_compaction_count = store.inline_compaction_count
        self._source = store.snapshot
        self._has_tried_layout = False

    def run(self) -> None:
        """Returns once the new buffers are published and the old ones freed, or when cancelled."""
        with contextlib.suppress(_CancelledError):
            self._copy_rows()
            while not self._catch_up_and_publish():
                pass
            del self._target
            self._free_source()

    def _require_store(self) -> Store:
        store = self._get_store()
        if (
            store is None
            or store.inline_compaction_count != self._inline_compaction_count
            or store.snapshot.vectors is not self._source.vectors
        ):
            raise _CancelledError
        return store

    def _check_cancellation(self, fraction: float) -> None:
        self._require_store()

    def _copy_rows(self) -> None:
        # One thread leaves the other cores to searches.
        config = self._source.config._replace(threads=1)
        self._source_rows = self._source.row_table.list_rows_in_insertion_order()
        self._target = copy_live_rows(
            self._source, self._source_rows, config, self._check_cancellation
        )

    def _catch_up_and_publish(self) -> bool:
        """Returns False if it must be repeated, as when the index has just been optimized."""
        if self._needs_layout(self._require_store().snapshot):
            self._build_layout()
        for _ in range(_MAX_UNLOCKED_REPLAYS):
            if self._replay(self._require_store().snapshot) <= _MAX_LOCKED_REPLAY_ROWS:
                break
        return self._require_store().publish(self._derive_snapshot)

    def _needs_layout(self, current: Snapshot) -> bool:
        return current.layout is not None and not self._has_tried_layout

    def _build_layout(self) -> None:
        previous = self._require_store().snapshot.layout
        self._require_store()  # So ``previous`` is a layout of the source's buffers.
        previous_rows = np.full(self._target.row_table.row_count, -1, np.int64)
        previous_rows[: len(self._source_rows)] = self._source_rows
        scanner = self._target.scanner
        layout = scanner.build_layout(1, self._check_cancellation, previous, previous_rows)
        if layout is not None:
            self._target = attach_layout(self._target, layout)
        self._has_tried_layout = True

    def _replay(self, current: Snapshot) -> int:
        """Updates the target to ``current``, and returns how many rows had changed."""
        if current.vectors is not self._source.vectors:
            raise _CancelledError
        earlier = self._source.row_table
        self._target, self._source = replay_edits(self._target, earlier, current), current
        return count_changed_rows(earlier, current.row_table)

    def _derive_snapshot(self, current: Snapshot) -> Snapshot | None:
        if self._needs_layout(current):
            return None
        self._replay(current)
        return dataclasses.replace(self._target, config=current.config)

    def _free_source(self) -> None:
        """Frees the old buffers here, or else the last search or edit to use them would.

        Freeing holds the GIL, for tens of milliseconds a gigabyte without huge pages. So the
        vectors are freed a chunk at a time, by shrinking an array that nothing else refers to.
        """
        vectors, derived = self._source.vectors, [self._source.codes, self._source.layout]
        del self._source
        unshared, deadline = object(), time.monotonic() + _READER_TIMEOUT_SECONDS
        # Every snapshot and view counts as a reference. The interpreter's own vary by version.
        while sys.getrefcount(vectors) > sys.getrefcount(unshared):
            if time.monotonic() > deadline:
                return
            time.sleep(_READER_POLL_SECONDS)
        while derived:
            derived.pop()
            time.sleep(0)  # Releases the GIL.
        with contextlib.suppress(ValueError):  # The array does not own its memory.
            for chunk in reversed(list(iter_chunks(*vectors.shape))):
                vectors.resize((chunk.start, vectors.shape[1]), refcheck=False)
                time.sleep(0)
