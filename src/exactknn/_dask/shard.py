"""A shard, and the functions that run on a worker to build and to search it."""

import asyncio
import functools
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash
from distributed import get_worker

from exactknn._api.engine import Engine
from exactknn._inputs.vectors import as_items
from exactknn._numeric.dtypes import convert_vectors, get_storage_dtype
from exactknn._numeric.metrics import get_metric
from exactknn._numeric.validation import find_non_finite_rows
from exactknn._runtime.threads import count_usable_cpus
from exactknn._storage.contents import Contents, VectorSource
from exactknn._storage.snapshot import Snapshot
from exactknn._types import Array, Ids

# A worker's store is thread-safe, except when two threads read one spilled value back from disk.
_fetch_lock = threading.Lock()


class ShardInfo(NamedTuple):
    start: int  # The shard's first row in the whole array.
    digest: int  # Of the vectors.
    non_finite_rows: Ids  # As rows of the whole array.


class Shard:
    """The index of one block, with the ids that its items have in the whole array."""

    def __init__(self, contents: Contents, threads: int, info: ShardInfo) -> None:
        self.engine, self.info, self.start = Engine(contents, threads=threads), info, info.start

    @property
    def snapshot(self) -> Snapshot:
        return self.engine.store.snapshot

    def contains_rows(self, rows: Ids) -> Array:
        """A mask of those rows of the whole array that are in this shard."""
        return (rows >= self.start) & (rows < self.start + self.snapshot.item_count)

    def __sizeof__(self) -> int:  # Dask accounts for a worker's memory by it.
        return self.snapshot.nbytes

    def __reduce__(self) -> tuple[Any, ...]:  # Dask pickles a shard to spill or to move it.
        snapshot = self.snapshot
        return Shard, (snapshot.get_contents(), snapshot.config.requested_threads, self.info)


class ShardCall(NamedTuple):
    key: Any  # Dask's name for the shard.
    digest: int | None  # The digest that the shard had when it was first built.
    argument: Any  # The part of the input that concerns only this shard.


def build_shard(
    block: Any, start: int, shape: tuple[int, int], ids: Ids | None, measure: str
) -> Shard:
    items = as_items(block, "dask_array")
    if items.shape != shape:
        raise ValueError(
            f"the block at row {start} of dask_array has shape {items.shape}, "
            f"but its chunks say {shape}"
        )
    items = convert_vectors(items, get_storage_dtype(items.dtype), "dask_array", start)
    non_finite_rows = find_non_finite_rows(items, "dask_array", start)
    ids = np.arange(start, start + len(items)) if ids is None else ids
    # Not the default count: Dask sets OMP_NUM_THREADS=1 in its workers.
    threads = min(get_worker().state.nthreads, count_usable_cpus())
    # A source without an argument name emits no warning, which would number rows within the block.
    contents = Contents(get_metric(measure), ids, int(ids.max()) + 1, VectorSource(items))
    digest = xxhash.xxh3_64_intdigest(items.view(np.uint8).data)
    return Shard(contents, threads, ShardInfo(start, digest, non_finite_rows))


def describe_shard(shard: Shard, argument: None) -> list[ShardInfo]:
    return [shard.info]


def ping() -> bool:
    return True


def reduce_pairwise[Result](
    combine: Callable[[Result, Result], Result], results: Iterable[Result]
) -> Result:
    """Reduces as a balanced tree, so that an entry takes part in only log2(len(results)) merges."""
    stack: list[Result] = []
    for count, result in enumerate(results, 1):
        stack.append(result)
        for _ in range((count & -count).bit_length() - 1):  # Each carry of a binary counter.
            stack[-2:] = [combine(*stack[-2:])]
    return functools.reduce(combine, stack)


class _ShardLostError(Exception):
    """The worker no longer has the shard."""


async def call_shards(
    function: Callable[[Shard, Any], Any],
    combine: Callable[[Any, Any], Any],
    calls: Sequence[ShardCall],
    dask_worker: Any,
) -> Any:
    """The combined result of this worker's shards, or None if one of them is not here.

    Shards are fetched one at a time, since those that were spilled may not fit in memory together.
    That happens off the event loop, which must keep responding meanwhile.
    """

    def call_shard(call: ShardCall) -> Any:
        try:
            with _fetch_lock:
                shard = dask_worker.data[call.key]
        except KeyError:
            raise _ShardLostError from None
        if call.digest not in (None, shard.info.digest):
            raise RuntimeError(
                f"the shard at row {shard.start} was lost, and dask_array gave other values when "
                "it was rebuilt; make a new index, from a source that does not change"
            )
        return function(shard, call.argument)

    try:
        return await asyncio.get_running_loop().run_in_executor(
            dask_worker.executor, reduce_pairwise, combine, map(call_shard, calls)
        )
    except _ShardLostError:
        return None
