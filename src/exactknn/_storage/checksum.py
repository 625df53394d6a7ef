"""The checksum of a file's data, and the threads that compute it.

The data is divided into chunks. The checksum is the XOR of their XXH3 hashes, each seeded with its
chunk's index, so any number of threads can compute it.
"""

import contextlib
import functools
import operator
import queue
import threading
from collections.abc import Callable, Iterator

import xxhash

from exactknn._types import ProgressCallback

CHUNK_BYTES = 2**22  # Part of the format. In version 1, all the data is one chunk.
_MIN_CHUNKS_PER_THREAD = 2  # Fewer are hashed before a thread has started.


class Checksum:
    """Hashes data in order, in pieces of any size."""

    def __init__(self, chunk_bytes: int = CHUNK_BYTES) -> None:
        self._chunk_bytes = self._unfilled_bytes = chunk_bytes
        self._chunk_index, self._chunk_hash = 0, xxhash.xxh3_64()
        self._earlier_hashes = 0

    def update(self, piece: bytes | memoryview) -> None:
        data = memoryview(piece)
        while data:
            if not self._unfilled_bytes:
                self._earlier_hashes ^= self._chunk_hash.intdigest()
                self._chunk_index += 1
                self._chunk_hash = xxhash.xxh3_64(seed=self._chunk_index)
                self._unfilled_bytes = self._chunk_bytes
            size = min(len(data), self._unfilled_bytes)
            self._chunk_hash.update(data[:size])
            self._unfilled_bytes -= size
            data = data[size:]

    def hexdigest(self) -> str:
        return f"{self._earlier_hashes ^ self._chunk_hash.intdigest():016x}"


def _try_start_worker(task: Callable[[], None]) -> threading.Thread | None:
    worker = threading.Thread(target=task, name="exactknn-checksum", daemon=True)
    try:
        worker.start()
    except RuntimeError:  # No thread can start, so the caller does the work.
        return None
    return worker


def hash_in_parallel(
    data: memoryview, threads: int, progress_callback: ProgressCallback | None
) -> str:
    """The checksum of ``data``, which is already in memory or mapped."""
    chunk_count = max(1, -(-len(data) // CHUNK_BYTES))
    hashes: list[int | None] = [None] * chunk_count
    pending_indices = list(reversed(range(chunk_count)))

    def hash_chunk(index: int) -> int:
        chunk_hash = xxhash.xxh3_64(seed=index)
        chunk_hash.update(data[index * CHUNK_BYTES : (index + 1) * CHUNK_BYTES])
        return chunk_hash.intdigest()

    def hash_pending_chunks(callback: ProgressCallback | None = None) -> None:
        while True:
            try:
                index = pending_indices.pop()
            except IndexError:
                return
            hashes[index] = hash_chunk(index)
            if callback:
                callback((index + 1) / chunk_count)

    workers = []
    try:
        for _ in range(min(threads, chunk_count // _MIN_CHUNKS_PER_THREAD) - 1):
            workers.append(_try_start_worker(hash_pending_chunks))
        hash_pending_chunks(progress_callback)
    finally:
        pending_indices.clear()  # After an exception, each worker only finishes its chunk.
        for worker in filter(None, workers):
            worker.join()
    # A hash is missing only if its worker failed.
    all_hashes = (hash_chunk(i) if value is None else value for i, value in enumerate(hashes))
    return f"{functools.reduce(operator.xor, all_hashes):016x}"


@contextlib.contextmanager
def hash_in_background(
    update: Callable[[memoryview], None], is_parallel: bool
) -> Iterator[Callable[[memoryview], None]]:
    """Gives a replacement for ``update``, whose pieces have all been hashed when the block ends.

    Hashing takes about half as long as reading from the page cache, so a second core hides it.
    """
    pending_pieces: queue.SimpleQueue[memoryview | None] = queue.SimpleQueue()

    def hash_pieces() -> None:
        while (piece := pending_pieces.get()) is not None:
            update(piece)

    try:
        worker = _try_start_worker(hash_pieces) if is_parallel else None
        yield pending_pieces.put if worker else update
    finally:
        pending_pieces.put(None)
    if worker:
        worker.join()
