"""Saving and loading: round trips, released files, and concurrent changes."""

import copy
import io
import itertools
import pickle
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from oracle import assert_same
from safetensors import safe_open
from support import (
    call_at_line,
    make_gaussian,
    posix_only,
    run_isolated,
)

from exactknn import NearestNeighbor, available_backends
from exactknn._storage import contents, file_header, index_file, snapshot

DATA = Path(__file__).parents[1] / "data"
LOAD_FILES = [module.__file__ for module in (index_file, file_header, snapshot, contents)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "index.safetensors"


def assert_equal_indexes(result, expected):
    assert (result.measure, result.dtype) == (expected.measure, expected.dtype)
    assert_same([result.ids, result.get(result.ids)], [expected.ids, expected.get(expected.ids)])
    queries = make_gaussian(5, expected.dim)
    assert_same(result.search(queries), expected.search(queries))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int8", "uint8"])
@pytest.mark.parametrize("row_count", [0, 101])
def test_round_trips_preserve_the_index_on_every_backend(build, rng, path, dtype, row_count):
    index = build(
        rng.integers(0, 99, (row_count, 7)), "l2", ids=rng.permutation(row_count), dtype=dtype
    )
    index.add(np.ones(7), 500)
    index.remove(500)
    index.save(path)
    saved_bytes = path.read_bytes()
    copies = [pickle.loads(pickle.dumps(index)), copy.deepcopy(index)]
    assert [other.backend for other in copies] == [index.backend] * 2
    for backend, mmap in itertools.product(available_backends(), [False, True]):
        copies.append(NearestNeighbor.load(path, mmap=mmap, backend=backend))
        assert copies[-1].backend == backend
    for other in copies:
        assert_equal_indexes(other, index)
        assert other.add(np.ones(7)).tolist() == [501]
    assert (len(index), path.read_bytes()) == (row_count, saved_bytes)


def test_non_finite_items_load_without_another_warning(build, backend, path):
    with pytest.warns(RuntimeWarning, match="row 0"):
        index = build([[np.nan], [1]])
    index.save(path)
    assert_equal_indexes(NearestNeighbor.load(path, backend=backend), index)


def test_safetensors_library_reads_the_file(build, path):
    items = np.float16(make_gaussian(3, 5))
    build(items, "dot", ids=[9, 2, 4]).save(path)
    with safe_open(path, "numpy") as file:
        assert_same([file.get_tensor("ids"), file.get_tensor("vectors")], [[9, 2, 4], items])
        assert (
            file.metadata().items()
            >= {"version": "2", "measure": "dot", "id_kind": "custom"}.items()
        )
    assert (path.stat().st_size - items.nbytes) % 64 == 0


def test_version_1_file_and_pickle_open(backend, monkeypatch):
    monkeypatch.setenv("EXACTKNN_BACKEND", backend)
    for index in (
        NearestNeighbor.load(DATA / "version1.safetensors"),
        NearestNeighbor.load(DATA / "version1.safetensors", mmap=True),
        pickle.loads((DATA / "version1.pickle").read_bytes()),
    ):
        assert (index.backend, index.measure, index.dtype) == (backend, "l2", "float32")
        assert_same(index.search([0, 0]), ([3, 2**40, 7], [0.5, 5.0, 13.0]))
        assert index.add([1, 1]).tolist() == [2**40 + 2]


def test_version_2_file_and_pickle_open():
    for index in (
        NearestNeighbor.load(DATA / "version2.safetensors"),
        NearestNeighbor.load(DATA / "version2.safetensors", mmap=True),
        pickle.loads((DATA / "version2.pickle").read_bytes()),
    ):
        assert_same(
            [index.ids, index.get(index.ids)], [[1, 2, 3], np.float32([[0, 1], [2, 3], [4, 5]])]
        )
        with pytest.raises(ValueError, match="not row numbers"):
            index.search([0, 0], allow=np.ones(4, bool))
        assert index.add([1, 1]).tolist() == [5]


@pytest.mark.parametrize(
    "mmap", [False, pytest.param(True, marks=posix_only("way to replace a mapped file"))]
)
def test_saving_over_a_file_does_not_change_an_index_loaded_from_it(build, backend, path, mmap):
    first, second = build(make_gaussian(5000, 16)), build(make_gaussian(3, 16))
    first.save(path)
    loaded = NearestNeighbor.load(path, mmap=mmap, backend=backend)
    loaded.save(path)
    second.save(path)
    assert_equal_indexes(loaded, first)
    assert_equal_indexes(NearestNeighbor.load(path, backend=backend), second)


def get_contents(index):
    return index.ids, index.get(index.ids)


def save_to_bytes(index):
    index.save(file := io.BytesIO())
    return file.getvalue()


def overwrite_file_at_every_line_of_load(path):
    path = Path(path)
    items = make_gaussian(300, 256)  # Larger than Python's read buffer of 128 KiB.
    old, new = (save_to_bytes(NearestNeighbor(sign * items)) for sign in (1, -1))
    for written in (b"", new[:9000], new):  # The stages of overwriting a file in place.
        rejection_count = 0
        for line_number in itertools.count(1):
            path.write_bytes(old)
            try:
                with call_at_line(
                    line_number, lambda data=written: path.write_bytes(data), *LOAD_FILES
                ):
                    loaded = NearestNeighbor.load(path)
            except ValueError:
                rejection_count += 1
                continue
            vectors = loaded.get(loaded.ids)
            assert np.array_equal(vectors, items) or (
                not rejection_count and (vectors == -items).all()
            )
            if path.read_bytes() == old:
                break
        assert 0 < rejection_count < line_number - 1


def test_file_overwritten_during_load_gives_a_complete_index_or_an_error(tmp_path):
    run_isolated(overwrite_file_at_every_line_of_load, str(tmp_path / "index"))


def test_load_does_not_copy_the_vectors(tmp_path):
    items = make_gaussian(20_000, 256)
    NearestNeighbor(items).save(tmp_path / "index")
    tracemalloc.start()
    index = NearestNeighbor.load(tmp_path / "index")
    current_bytes, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(index) == len(items)
    assert peak_bytes - current_bytes < 0.9 * items.nbytes


@pytest.mark.parametrize("can_start", [True, False])
def test_checksum_is_verified_whether_or_not_a_thread_can_start(monkeypatch, can_start):
    index, start, thread_names = (
        NearestNeighbor(make_gaussian(10_000, 256)),
        threading.Thread.start,
        [],
    )
    data = save_to_bytes(index)

    def start_or_fail(thread):
        thread_names.append(thread.name)
        if not can_start and "checksum" in thread.name:
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_or_fail)
    assert_same(
        get_contents(NearestNeighbor.load(io.BytesIO(data), threads=2)), get_contents(index)
    )
    assert "exactknn-checksum" in thread_names
    with pytest.raises(ValueError, match="checksum"):
        NearestNeighbor.load(io.BytesIO(data[:-1] + b"\0"), threads=2)


def test_changing_a_borrowed_array_during_save_gives_a_valid_file_or_an_error(tmp_path):
    items = make_gaussian(4, 3)
    index = NearestNeighbor(items, copy=False)
    for line_number in itertools.count(1):
        before = items.copy()
        with call_at_line(
            line_number,
            lambda: np.negative(items, out=items),
            index_file.__file__,
            file_header.__file__,
        ):
            index.save(tmp_path / "index")
        assert len(NearestNeighbor.load(tmp_path / "index")) == 4
        if (items == before).all():
            break
    assert line_number > 1  # The array was negated during at least one save.

    class MutatingStream(io.BytesIO):
        def write(self, data):
            items[0] += 1
            return super().write(data)

    with pytest.raises(ValueError, match="changed while it was being saved"):
        index.save(MutatingStream())
