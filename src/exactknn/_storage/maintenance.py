"""Decides when an index is optimized, which means building its layout, and when it is compacted.

A layout costs as much as thousands of queries, so the constructor builds none. The index tells its
scheduler of each search and edit. A call that amortizes a layout alone builds it first. Smaller
calls add up, and the layout is then built on a background thread while they continue.

The amortization of a call is the cost of its scan, divided by the total at which a layout breaks
even. A layout is declined if the backend finds it unprofitable, or memory runs out.

A large index is also compacted in the background, well before an edit would have to do it. An index
runs one background task at a time.
"""

import _thread
import contextlib
import dataclasses
import functools
import sys
import time
import weakref
from collections.abc import Callable

import numpy as np

from exactknn._backends.protocol import Codes, Layout, RaggedArray, Scanner
from exactknn._runtime.fork import register_lock_owner
from exactknn._storage.background_compaction import BackgroundCompaction
from exactknn._storage.compaction import (
    is_compaction_urgent,
    is_near_inline_compaction,
    needs_background_compaction,
)
from exactknn._storage.snapshot import Snapshot
from exactknn._storage.store import Store
from exactknn._types import Array, ProgressCallback

# The total amortization of small calls that starts a background build. It is above 1 because the
# searches may stop before the layout is used.
_BACKGROUND_AMORTIZATION = 1.5
_MIN_ROWS_PER_RESULT = 32  # With a larger k, a layout skips little.
# Single queries are recorded this many at a time. Recording each would slow a small index by 10%.
_SINGLE_QUERY_STRIDE = 16
_PUBLISH_TIMEOUT_SECONDS = 0.05  # Publishing takes microseconds, unless an edit holds the lock.
_MASK_SAMPLE_SIZE = 128

_MIN_NEW_LAYOUT_ROWS = 64  # Less than one block outside the layout costs a search next to nothing.
_RETRY_GROWTH = 1.125  # `optimize` retries an unprofitable layout once the rows have grown by this.
_MAX_CONCURRENT_OPTIMIZE_ATTEMPTS = 2

# The need for a compaction is checked once in this many edited rows. Checking at every one-row edit
# would slow it by 10%.
_EDITED_ROW_STRIDE = 16
_START_TIMEOUT_SECONDS = 0.01
# A compaction takes a core from searches, which costs them far more than a few removed rows do. So
# the next one waits for this many times the CPU time of the last, unless it is urgent.
_COOLDOWN_RATIO = 3
_COOLDOWN_POLL_SECONDS = 0.02
# Backpressure: the delay of an edit that is about to outrun the background compaction.
_THROTTLE_SECONDS_PER_ROW = 0.0002
_MAX_THROTTLE_SECONDS = 0.025
_BACKOFF_EDIT_COUNT = 100  # Edits that start no compaction, after memory or threads ran out.


class MaintenanceScheduler:
    """One for each index. Recording never waits for a lock, since a search may be re-entered."""

    def __init__(self, store: Store) -> None:
        self.is_automatic = True  # Benchmarks clear it, to time an index that is not optimized.
        self._store = store
        self._single_query_count = 0
        self._amortization = 0.0  # The total of the small calls since the last build.
        # A weak reference to the codes of the buffers whose layout was unprofitable.
        self._get_declined_codes: Callable[[], Codes | None] = lambda: None
        self._retry_row_count = 0.0  # The size from which `optimize` tries those buffers again.
        self._backoff_count = 0
        self._unchecked_row_count = 0  # Edited since a compaction was last found unnecessary.
        self._cooldown_end = time.monotonic()
        register_lock_owner(self)
        self._update_layout_need()

    def reset_locks(self) -> None:
        self._foreground_lock = _thread.allocate_lock()
        self._background_lock = _thread.allocate_lock()

    def record_edit(self, row_count: int) -> None:
        """Accounts for an edit of ``row_count`` rows that has been published."""
        if not self.may_need_layout:
            self._update_layout_need()
        self._unchecked_row_count += row_count
        if self._unchecked_row_count >= _EDITED_ROW_STRIDE:
            self._schedule_compaction(row_count)

    def _schedule_compaction(self, row_count: int) -> None:
        if not needs_background_compaction(self._store.snapshot) or sys.is_finalizing():
            self._unchecked_row_count = 0
        elif self._backoff_count > 0:
            self._backoff_count -= 1
        elif not self._background_lock.locked():
            self._compact_in_background()
        elif is_near_inline_compaction(self._store.snapshot):
            # It does not wait for the task, which a finalizer or a signal handler may be blocking.
            time.sleep(min(row_count * _THROTTLE_SECONDS_PER_ROW, _MAX_THROTTLE_SECONDS))

    def _update_layout_need(self) -> None:
        """Updates ``may_need_layout``. While that is False, a search skips all accounting."""
        snapshot = None
        while snapshot is not self._store.snapshot:  # A concurrent edit may outdate the result.
            snapshot = self._store.snapshot
            self.may_need_layout = (
                self._get_declined_codes() is not snapshot.codes
                and snapshot.scanner.estimate_amortization(1) > 0
            )

    def record_search(
        self,
        snapshot: Snapshot,
        query_count: int,
        allow: Array | RaggedArray | None = None,
        k: int = 1,
    ) -> Scanner:
        """Accounts for a search that is about to run, and returns the scanner that it should use.

        That is the snapshot's own, unless this search amortizes a layout alone.
        """
        if not self.may_need_layout:
            return snapshot.scanner
        call_count = 1
        if query_count == 1 and allow is None:
            self._single_query_count += 1
            if self._single_query_count % (call_count := _SINGLE_QUERY_STRIDE):
                return snapshot.scanner
        row_count = snapshot.row_table.row_count
        if (
            not self.is_automatic
            or isinstance(allow, RaggedArray)
            or not 0 < k * _MIN_ROWS_PER_RESULT < row_count
        ):
            return snapshot.scanner
        amortization = snapshot.scanner.estimate_amortization(query_count)
        amortization *= _estimate_allowed_fraction(allow, row_count)
        if amortization >= 1 and (lock := self._foreground_lock).acquire(blocking=False):
            try:
                return self._optimize_before_search(snapshot)
            finally:
                lock.release()
        self._amortization += amortization * call_count
        if self._amortization >= _BACKGROUND_AMORTIZATION:
            self._optimize_in_background(snapshot)
        return snapshot.scanner

    def record_pair_search(self, snapshot: Snapshot, allow: Array | None) -> Scanner:
        """`record_search` for a search that visits each pair of allowed rows once."""
        row_count = snapshot.row_table.row_count
        query_count = int(row_count * _estimate_allowed_fraction(allow, row_count) / 2)
        return self.record_search(snapshot, query_count, allow)

    def optimize(self, progress_callback: ProgressCallback | None) -> None:
        """Builds a layout now. Edits continue meanwhile, unless they keep compacting the index."""
        for _ in range(_MAX_CONCURRENT_OPTIMIZE_ATTEMPTS):
            if self._try_optimize(progress_callback):
                return
        with self._store.block_other_threads():
            self._try_optimize(progress_callback)

    def _try_optimize(self, progress_callback: ProgressCallback | None) -> bool:
        """Returns False if a compaction replaced the buffers, to which the layout belongs."""
        snapshot = self._store.snapshot
        row_count, previous = snapshot.row_table.row_count, snapshot.layout
        if (
            not snapshot.scanner.estimate_amortization(1)
            or (previous is not None and row_count - previous.row_count < _MIN_NEW_LAYOUT_ROWS)
            or (self._get_declined_codes() is snapshot.codes and row_count < self._retry_row_count)
        ):
            return True
        layout = snapshot.scanner.build_layout(snapshot.config.threads, progress_callback, previous)
        is_done = self._publish_layout(snapshot, layout)
        if layout is None:
            self._retry_row_count = row_count * _RETRY_GROWTH
        return is_done

    def _optimize_before_search(self, snapshot: Snapshot) -> Scanner:
        layout = self._try_build_layout(snapshot, snapshot.config.threads)
        if layout is None:
            self._publish_layout(snapshot, None)
            return snapshot.scanner
        # Publishing takes the store's edit lock, which a search must not wait for.
        is_publishing = _create_held_lock()

        def publish() -> None:
            try:
                self._publish_layout(snapshot, layout)
            finally:
                is_publishing.release()

        if _start_daemon(publish):
            is_publishing.acquire(timeout=_PUBLISH_TIMEOUT_SECONDS)
        return dataclasses.replace(snapshot, layout=layout).scanner

    def _optimize_in_background(self, snapshot: Snapshot) -> None:
        if not self._background_lock.locked():
            self._amortization = 0
            self._start_background_task(
                lambda: self._publish_layout(snapshot, self._try_build_layout(snapshot, 1))
            )

    def _try_build_layout(self, snapshot: Snapshot, threads: int) -> Layout | None:
        layout = None
        with contextlib.suppress(MemoryError):  # Searches work without a layout.
            layout = snapshot.scanner.build_layout(threads, None, snapshot.layout)
        self._amortization = 0
        return layout

    def _publish_layout(self, snapshot: Snapshot, layout: Layout | None) -> bool:
        """With None, searches try no more layouts until the next compaction. That takes no lock.

        Returns False if a compaction has made the layout obsolete.
        """
        if layout is None:
            self._get_declined_codes, self._retry_row_count = weakref.ref(snapshot.codes), 0
        is_current = layout is None or self._store.publish_layout(snapshot.vectors, layout)
        self._update_layout_need()
        return is_current

    def _compact_in_background(self) -> None:
        compact = functools.partial(self._compact_after_cooldown, weakref.ref(self))
        # Waiting for the thread to take the lock keeps the next edits from starting more threads.
        self._start_background_task(compact, _START_TIMEOUT_SECONDS)

    @staticmethod
    def _compact_after_cooldown(get_scheduler: Callable[[], MaintenanceScheduler | None]) -> None:
        """It holds no reference to the scheduler while it sleeps or compacts."""
        while (scheduler := get_scheduler()) and scheduler._is_in_cooldown():
            del scheduler
            time.sleep(_COOLDOWN_POLL_SECONDS)
        # Another compaction may have finished since this one was found to be needed.
        if not scheduler or not needs_background_compaction(scheduler._store.snapshot):
            return
        compaction, start_seconds = BackgroundCompaction(scheduler._store), time.thread_time()
        del scheduler
        compaction.run()
        if scheduler := get_scheduler():
            cooldown_seconds = _COOLDOWN_RATIO * (time.thread_time() - start_seconds)
            scheduler._cooldown_end = time.monotonic() + cooldown_seconds

    def _is_in_cooldown(self) -> bool:
        is_early = time.monotonic() < self._cooldown_end
        return is_early and not is_compaction_urgent(self._store.snapshot)

    def _start_background_task(self, task: Callable[[], object], start_timeout: float = 0) -> None:
        """Runs ``task`` on a new thread, unless another task is running.

        That thread takes the lock itself, since Ctrl-C could stop this one with the lock held.
        """
        lock, is_starting = self._background_lock, _create_held_lock()
        get_scheduler = weakref.ref(self)  # A dropped index must be freed, which cancels the task.

        def run_task() -> None:
            has_lock = lock.acquire(blocking=False)
            is_starting.release()
            if not has_lock:
                return
            try:
                task()
            except MemoryError:
                if scheduler := get_scheduler():
                    scheduler._backoff_count = _BACKOFF_EDIT_COUNT
                return
            finally:
                lock.release()
            if scheduler := get_scheduler():  # The edits since may need a compaction.
                scheduler._update_layout_need()
                scheduler._schedule_compaction(0)

        if _start_daemon(run_task):
            is_starting.acquire(timeout=start_timeout)
        else:
            self._backoff_count = _BACKOFF_EDIT_COUNT


def _estimate_allowed_fraction(allow: Array | None, row_count: int) -> float:
    if allow is None or not row_count:
        return 1
    if allow.dtype != bool:
        return min(len(allow) / row_count, 1)
    sample = allow[:: len(allow) // _MASK_SAMPLE_SIZE | 1]
    return int(np.count_nonzero(sample)) / len(sample)


def _create_held_lock() -> _thread.LockType:
    lock = _thread.allocate_lock()
    lock.acquire()
    return lock


def _start_daemon(task: Callable[[], None]) -> bool:
    """Runs an optional ``task`` on a thread that exit does not wait for. False if none starts."""

    def run_task() -> None:
        with contextlib.suppress(MemoryError):
            task()

    try:
        _thread.start_new_thread(run_task, ())  # Thread.start would wait for it to start.
    except RuntimeError, MemoryError:  # Out of threads, or at exit.
        return False
    return True
