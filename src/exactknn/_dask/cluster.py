"""Builds shards on the workers, and calls a function on each shard exactly once.

Shards are built by ordinary tasks, so Dask rebuilds those that it loses. Searches are not tasks:
the scheduler may move a task's inputs to an idle worker, and a shard is too large to move. They
are direct calls to the workers that store the shards, which also avoids the scheduling latency.
"""

import asyncio
import operator
import pkgutil
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import Any

import numpy as np
from dask.delayed import delayed

from exactknn._dask.shard import (
    Shard,
    ShardCall,
    ShardInfo,
    build_shard,
    call_shards,
    describe_shard,
    ping,
    reduce_pairwise,
)
from exactknn._types import Ids

_POLL_SECONDS = 0.05  # The interval between checks for workers and finished shards.
_PING_SECONDS = 0.5  # The interval between liveness checks of a worker, while a call is pending.
_MIN_RESPONSE_TIMEOUT = 2  # Seconds. Even with timeout=0, a response needs time to arrive.
_FAILED_STATES = frozenset({"error", "cancelled"})

# The scheduler unpickles every task graph, and may not have this package. So a graph holds only the
# name of the function, and the worker imports it.
_BUILD_SHARD = f"{build_shard.__module__}:{build_shard.__name__}"


class ClusterMonitor:
    """Waits for work on a cluster, for as long as a worker exists and responds.

    ``timeout`` limits the seconds without a worker and the seconds without a response. It does not
    limit the duration of the work.
    """

    def __init__(self, client: Any, timeout: float) -> None:
        if not timeout >= 0:  # Also rejects NaN, with which no deadline would ever pass.
            raise ValueError(f"timeout must be at least 0 seconds, got {timeout}")
        self._client, self._timeout = client, timeout

    def wait_for_workers(self) -> dict[str, int]:
        """Returns the thread count of each running worker, by address, once there is one.

        ``Client.wait_for_workers`` reads timeout=0 as no limit, and waits indefinitely for a
        scheduler that does not respond.
        """

        async def get_thread_counts() -> dict[str, int]:
            identity = self._client.scheduler.identity(n_workers=-1)
            workers = (await self.wait_for_response(identity, "the scheduler"))["workers"]
            return {
                address: worker["nthreads"]
                for address, worker in workers.items()
                if worker["status"] == "running"
            }

        deadline = time.monotonic() + self._timeout
        while not (thread_counts := self._client.sync(get_thread_counts)):
            if time.monotonic() >= deadline:
                raise TimeoutError(
                    f"the Dask cluster has no running worker after timeout={self._timeout:g} s"
                )
            time.sleep(_POLL_SECONDS)
        return dict(thread_counts)

    def wait_for_futures(self, futures: Collection[Any]) -> None:
        """Returns once all ``futures`` have finished, or raises the error of one that failed."""

        async def wait_until_done() -> bool:
            while (states := {future.status for future in futures}) - {"finished"}:
                if states & _FAILED_STATES:
                    return False
                await asyncio.sleep(_POLL_SECONDS)
            return True

        async def watch_workers() -> bool:
            workers = await self.wait_for_response(self._client.nthreads(), "the scheduler")
            return bool(workers and await self.wait_while_alive([*workers], wait_until_done()))

        while not self._client.sync(watch_workers):
            _raise_if_failed(futures)
            self.wait_for_workers()

    def compute_graph(self, graph: Any, keys: Any, **options: Any) -> Any:
        """A Dask scheduler function: ``Client.get``, subject to the timeout."""
        futures = self._client.get(graph, keys, sync=False, **options)
        self.wait_for_futures(self._client.futures_of(futures))
        return self._client.gather(futures)

    async def run_on_worker(
        self, worker: str, function: Callable[..., Any], *arguments: Any
    ) -> Any:
        """Returns the result of ``function`` on ``worker``, or None if the connection fails."""
        try:
            results = await self._client.run(function, *arguments, workers=[worker])
        except OSError:
            return None
        return results.get(worker)

    async def wait_while_alive(self, workers: list[str], work: Awaitable[Any]) -> Any:
        """Returns the result of ``work``, or None once the scheduler removes one of ``workers``.

        A suspended worker keeps its connections open, so it is detected by an unanswered ping.
        """

        # Separate from the pings: the scheduler retries a ping to a closed worker for 30 seconds.
        async def wait_until_removed() -> None:
            while True:
                await asyncio.sleep(_PING_SECONDS)
                registered = await self.wait_for_response(
                    self._client.nthreads(workers), "the scheduler"
                )
                if len(registered) < len(workers):
                    return

        async def wait_for_ping(worker: str) -> None:
            while not await self.run_on_worker(worker, ping):
                await asyncio.sleep(_PING_SECONDS)

        async def watch_worker(worker: str) -> None:
            while True:
                await asyncio.sleep(_PING_SECONDS)
                await self.wait_for_response(wait_for_ping(worker), f"worker {worker}")

        awaitables = (work, wait_until_removed(), *map(watch_worker, workers))
        tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            return next(task for task in tasks if task.done()).result()
        finally:
            for task in tasks:
                task.cancel()

    async def wait_for_response(self, response: Awaitable[Any], sender: str) -> Any:
        timeout = max(self._timeout, _MIN_RESPONSE_TIMEOUT)
        try:
            return await asyncio.wait_for(response, timeout)
        except TimeoutError:
            raise TimeoutError(f"{sender} has not responded for {timeout:g} s") from None


def _raise_if_failed(futures: Iterable[Any]) -> None:
    for future in futures:
        if future.status in _FAILED_STATES:
            future.result()


class Cluster:
    """The client's handle to the shards of one array."""

    def __init__(
        self, client: Any, array: Any, ids: Ids | None, measure: str, timeout: float
    ) -> None:
        self._client, self._timeout = client, timeout
        self._monitor = ClusterMonitor(client, timeout)
        self._closed = False
        self.spans: dict[Any, slice] = {}  # The future of each shard, and its rows.
        self._digests: dict[int, int] = {}  # Of each shard's vectors, by its first row.
        self._submit_shards(array, ids, measure)
        self._monitor.wait_for_futures(self.spans)
        infos: list[ShardInfo] = self.map_reduce(describe_shard, operator.add, [])
        self._digests = {info.start: info.digest for info in infos}
        self.non_finite_rows = np.sort(
            np.concatenate([np.empty(0, np.int64), *(info.non_finite_rows for info in infos)])
        )

    def _submit_shards(self, array: Any, ids: Ids | None, measure: str) -> None:
        """Balances the rows per thread, since a search waits for its slowest worker."""
        thread_counts = self._monitor.wait_for_workers()
        row_counts = dict.fromkeys(thread_counts, 0)
        tasks: dict[str, list[tuple[Any, slice]]] = defaultdict(list)
        start = 0
        for block, block_rows in zip(array.to_delayed().ravel(), array.chunks[0], strict=True):
            if block_rows:
                worker = min(
                    row_counts,
                    key=lambda address: (row_counts[address] + block_rows) / thread_counts[address],
                )
                row_counts[worker] += block_rows
                span = slice(start, start + block_rows)
                task = delayed(operator.call, name="build_shard", pure=False)(
                    delayed(pkgutil.resolve_name, pure=False)(_BUILD_SHARD),
                    block,
                    start,
                    (block_rows, array.shape[1]),
                    None if ids is None else ids[span],
                    measure,
                )
                tasks[worker].append((task, span))
                start += block_rows
        for worker, worker_tasks in tasks.items():
            builds, spans = zip(*worker_tasks, strict=True)
            futures = self._client.compute(builds, workers=[worker], allow_other_workers=True)
            self.spans.update(zip(futures, spans, strict=True))

    def map_reduce[Result](
        self,
        function: Callable[[Shard, Any], Result],
        combine: Callable[[Result, Result], Result],
        empty_result: Result,
        get_shard_argument: Callable[[slice], Any] = lambda span: None,
    ) -> Result:
        """Calls ``function(shard, get_shard_argument(span))`` on every shard, and reduces.

        ``span`` is the shard's slice of the rows. The results are reduced by ``combine``, and no
        shards give ``empty_result``. If a shard is lost, the call is retried until the timeout.
        """
        if not self.spans:
            return empty_result
        shard_calls = {
            future.key: ShardCall(
                future.key, self._digests.get(span.start), get_shard_argument(span)
            )
            for future, span in self.spans.items()
        }
        deadline = None
        while (
            results := self._client.sync(self._call_workers, function, combine, shard_calls)
        ) is None:
            _raise_if_failed(self.spans)
            deadline = deadline or time.monotonic() + self._timeout
            if time.monotonic() >= deadline:
                raise TimeoutError(
                    f"shards were lost with a worker, and not rebuilt within {self._timeout:g} s"
                )
            time.sleep(_POLL_SECONDS)
        result: Result = reduce_pairwise(combine, results)
        return result

    async def _call_workers(
        self, function: Any, combine: Any, shard_calls: dict[Any, ShardCall]
    ) -> list[Any] | None:
        """Returns each worker's combined result, or None if any shard is unavailable."""
        workers_by_key = await self._monitor.wait_for_response(
            self._client.who_has(list(self.spans)), "the scheduler"
        )
        calls_by_worker: dict[str, list[ShardCall]] = defaultdict(list)
        for key, shard_call in shard_calls.items():
            if not workers_by_key.get(key):
                return None
            calls_by_worker[workers_by_key[key][0]].append(shard_call)
        calls = [
            self._monitor.wait_while_alive(
                [worker],
                self._monitor.run_on_worker(worker, call_shards, function, combine, worker_calls),
            )
            for worker, worker_calls in calls_by_worker.items()
        ]
        results = await asyncio.gather(*calls)
        return None if any(result is None for result in results) else results

    def check_open(self) -> None:
        if self._closed or self._client.status != "running":
            raise ValueError(f"the {'index' if self._closed else 'Dask client'} is closed")

    def close(self) -> None:
        self._closed = True
        for future in self.spans:
            future.release()
