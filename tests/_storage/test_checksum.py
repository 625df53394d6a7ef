"""The checksum of a file's data, computed in order and in parallel."""

import threading

import numpy as np
import pytest
import xxhash
from oracle import assert_same
from support import make_gaussian

from exactknn import NearestNeighbor
from exactknn._numeric.metrics import Metric
from exactknn._storage.checksum import Checksum, hash_in_parallel
from exactknn._storage.file_header import FileHeader

CHUNK_BYTES = 4 * 1024 * 1024  # As docs/files.md states it.
DATA = memoryview(np.random.default_rng(0).bytes(6 * CHUNK_BYTES + 5))


def compute_documented_checksum(data):
    checksum = 0
    for index, start in enumerate(range(0, max(len(data), 1), CHUNK_BYTES)):
        checksum ^= xxhash.xxh3_64_intdigest(data[start : start + CHUNK_BYTES], seed=index)
    return f"{checksum:016x}"


@pytest.mark.parametrize("size", [0, 1, CHUNK_BYTES, CHUNK_BYTES + 1, 4 * CHUNK_BYTES, len(DATA)])
def test_both_methods_follow_the_documented_formula(size):
    data = DATA[:size]
    expected = compute_documented_checksum(data)
    for piece_size in (2**20, 1_000_003, len(DATA)):
        checksum = Checksum()
        for start in range(0, size, piece_size):
            checksum.update(data[start : start + piece_size])
        assert checksum.hexdigest() == expected
    assert [hash_in_parallel(data, threads, None) for threads in (1, 3)] == [expected] * 2


def test_parallel_hashing_works_when_no_thread_can_start(monkeypatch):
    attempts = []

    def fail_to_start(thread):
        attempts.append(thread)
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", fail_to_start)
    assert hash_in_parallel(DATA, 3, None) == compute_documented_checksum(DATA)
    assert len(attempts) == 2


def test_an_interrupt_leaves_no_worker_running():
    def raise_interrupt(fraction):
        raise KeyboardInterrupt

    data = np.zeros(200 * CHUNK_BYTES, np.uint8).data  # Untouched pages take no memory.
    with pytest.raises(KeyboardInterrupt):
        hash_in_parallel(data, 2, raise_interrupt)
    assert "exactknn-checksum" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize("use_mmap", [False, True])
@pytest.mark.parametrize("version", [1, 2])
def test_a_file_of_several_chunks_is_verified(tmp_path, version, use_mmap):
    items, path = make_gaussian(20_000, 256), tmp_path / "index"
    if version == 1:
        data = np.arange(len(items)).tobytes() + items.tobytes()
        checksum = xxhash.xxh3_64_hexdigest(data)
        header = FileHeader(Metric.DOT, "float32", *items.shape, len(items), None, checksum)
        path.write_bytes(header.encode() + data)
    else:
        NearestNeighbor(items, "dot").save(path)
    index = NearestNeighbor.load(path, mmap=use_mmap, threads=2)
    assert_same([index.get(index.ids)], [items])
    damaged = bytearray(path.read_bytes())
    damaged[3 * CHUNK_BYTES] ^= 1
    path.with_name("damaged").write_bytes(damaged)
    with pytest.raises(ValueError, match="checksum"):
        NearestNeighbor.load(path.with_name("damaged"), mmap=use_mmap, threads=2)
