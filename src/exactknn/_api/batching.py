"""Batches the single queries of concurrent callers into one scan.

One query is bound by memory bandwidth, so several in one scan cost little more. A caller that finds
the cores free scans at once. Callers that arrive meanwhile wait, and the first of them to wake
scans for all. The result for a smaller k is a prefix, so they need not agree on k.
"""

import threading

import numpy as np

from exactknn._runtime.fork import register_lock_owner
from exactknn._runtime.threads import count_usable_cpus
from exactknn._storage.store import Store
from exactknn._types import Array, Ids, Scores

# With fewer stored values (n x d), a scan takes less time than a handover between threads.
MIN_BATCHED_VALUES = 2**22
# With a larger k, a query would slow down the others in its batch.
MAX_BATCHED_K = 128
# A finalizer that runs on a scanning thread may wait for a caller that waits for the scan. So after
# this timeout a caller scans for itself.
_WAIT_TIMEOUT_SECONDS = 2.0


class _ThreadState(threading.local):
    # Whether this thread is inside a batcher, of any index. If so, a new search comes from a signal
    # handler or a finalizer, and must not wait for a lock that the interrupted code holds.
    is_in_batcher = False


_thread_state = _ThreadState()


class _Request:
    __slots__ = ("k", "query", "result")

    def __init__(self, query: Array, k: int) -> None:
        self.query = query
        self.k = k
        self.result: tuple[Ids, Scores, int] | None = None


class QueryBatcher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._cpu_count = count_usable_cpus()
        register_lock_owner(self)

    def reset_locks(self) -> None:
        self._lock = threading.Lock()
        self._scan_finished = threading.Condition(self._lock)
        self._waiting: list[_Request] = []
        self._scanning: set[_Request] = set()  # The request that leads each running scan.

    def search_top_k(self, query: Array, k: int) -> tuple[Ids, Scores, int]:
        request = _Request(query, k)
        if _thread_state.is_in_batcher:
            return self._scan_batch(request, [])
        try:
            _thread_state.is_in_batcher = True
            return self._wait_or_scan(request)
        finally:
            _thread_state.is_in_batcher = False

    def _wait_or_scan(self, request: _Request) -> tuple[Ids, Scores, int]:
        dtype = request.query.dtype
        max_scans = self._cpu_count // self._store.snapshot.config.threads or 1
        try:
            with self._lock:
                self._waiting.append(request)
                while request.result is None and len(self._scanning) >= max_scans:
                    if not self._scan_finished.wait(_WAIT_TIMEOUT_SECONDS):
                        break
                if request.result is not None:
                    return request.result
                self._scanning.add(request)
                followers = [
                    other
                    for other in self._waiting
                    if other is not request and other.query.dtype == dtype
                ]
                self._waiting = [other for other in self._waiting if other.query.dtype != dtype]
            return self._scan_batch(request, followers)
        finally:
            if request in self._scanning:
                with self._lock:
                    self._scanning.discard(request)
                    self._scan_finished.notify_all()

    def _scan_batch(self, leader: _Request, followers: list[_Request]) -> tuple[Ids, Scores, int]:
        # Read after the requests were taken, so it holds every edit that their callers have seen.
        snapshot = self._store.snapshot
        if followers:
            requests = [leader, *followers]
            k = min(max(request.k for request in requests), snapshot.item_count)
            queries = np.stack([request.query for request in requests])
            ids, scores, status_flags = snapshot.scanner.search_top_k(queries, k, None, None)
            # After a status flag or an exception, each caller scans again for itself, so that it
            # sees only the errors of its own query.
            if not status_flags:
                for row, request in enumerate(requests):
                    prefix = (row, slice(request.k))
                    request.result = ids[prefix].copy(), scores[prefix].copy(), status_flags
        return leader.result or snapshot.scanner.search_top_k(
            leader.query, min(leader.k, snapshot.item_count), None, None
        )
