"""The loader rejects files that ``save`` did not write. EXACTKNN_FUZZ_CASES extends the fuzzing."""

import functools
import io
import json
import os
import pickle
import random
import re

import numpy as np
import pytest
import safetensors.numpy
import xxhash
from support import make_gaussian, posix_only

from exactknn import NearestNeighbor, available_backends
from exactknn._numeric.metrics import Metric
from exactknn._storage.contents import Contents, VectorSource
from exactknn._storage.file_header import FileHeader
from exactknn._storage.index_file import save_contents

BACKEND = available_backends()[0]  # A file is rejected before any backend sees it.


@pytest.fixture
def saved_bytes(tmp_path):
    NearestNeighbor(make_gaussian(5, 3), ids=[4, 9, 1, 0, 7], backend=BACKEND).save(
        tmp_path / "valid"
    )
    return (tmp_path / "valid").read_bytes()


@pytest.fixture(params=[False, True], ids=["read", "mmap"])
def load(request):
    return functools.partial(NearestNeighbor.load, mmap=request.param, backend=BACKEND)


@pytest.fixture
def assert_rejected(load, tmp_path):
    def assert_rejected(data, message):
        path = tmp_path / "invalid"
        path.unlink(missing_ok=True)
        path.write_bytes(data)
        with pytest.raises(ValueError, match=f"^{re.escape(str(path))} .*({message})"):
            load(path)

    return assert_rejected


def split_file(data):
    end = 8 + int.from_bytes(data[:8], "little")
    return data[8:end], data[end:]


def join_file(header, body):
    return len(header).to_bytes(8, "little") + header + body


def test_every_truncation_is_rejected(saved_bytes, assert_rejected):
    for size in range(len(saved_bytes)):
        assert_rejected(saved_bytes[:size], "truncated")
    assert_rejected(saved_bytes + b"\0", "damaged")


def test_bit_flip_in_any_byte_is_rejected(saved_bytes, assert_rejected):
    body_offset = len(saved_bytes) - len(split_file(saved_bytes)[1])
    for offset in range(len(saved_bytes)):
        data = bytearray(saved_bytes)
        data[offset] ^= 1 << offset % 8
        assert_rejected(
            data, "checksum" if offset >= body_offset else "damaged|truncated|not an exactknn|newer"
        )


def test_other_file_formats_are_rejected(assert_rejected):
    items, npy = make_gaussian(20, 3), io.BytesIO()
    np.save(npy, items)
    for data in (npy.getvalue(), pickle.dumps(items), safetensors.numpy.save({"vectors": items})):
        assert_rejected(data, "is not an exactknn index")


def test_newer_format_version_is_rejected(saved_bytes, assert_rejected):
    assert_rejected(
        saved_bytes.replace(b'"version": "2"', b'"version": "3"'), "version 3, from a newer"
    )


def test_invalid_size_is_rejected_despite_a_valid_header_checksum(saved_bytes, assert_rejected):
    assert_rejected(
        FileHeader(Metric.DOT, "float64", 2**31 - 1, 2**16, 0, False, "0").encode(), "truncated"
    )
    assert_rejected(FileHeader(Metric.DOT, "float64", 2**62, 0, 0, False, "0").encode(), "damaged")
    assert_rejected(b"\xff" * 8 + saved_bytes[8:], "damaged")


@pytest.mark.parametrize(("ids", "next_id"), [([3, 3], 4), ([-1, 3], 4), ([0, 3], 3)])
def test_invalid_ids_are_neither_loaded_nor_saved(
    assert_rejected, saved_bytes, tmp_path, ids, next_id
):
    ids, vectors = np.array(ids), make_gaussian(2, 3)
    body = ids.tobytes() + vectors.tobytes()
    header = FileHeader(Metric.DOT, "float32", 2, 3, next_id, False, xxhash.xxh3_64_hexdigest(body))
    assert_rejected(header.encode() + body, "damaged: .*id")
    with pytest.raises(ValueError, match="cannot save an index that would not load"):
        save_contents(
            tmp_path / "valid", Contents(Metric.DOT, ids, next_id, VectorSource(vectors)), None
        )
    assert (tmp_path / "valid").read_bytes() == saved_bytes


@posix_only("named pipes among files")
def test_named_pipe_is_rejected_without_blocking(load, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a regular file"):
        load(tmp_path / "pipe")


INVALID_VALUES = [
    None,
    True,
    -1,
    0,
    2**64,
    1.5,
    float("inf"),
    "",
    "-1",
    "9" * 5000,
    "\ud800",
    [],
    {},
]


def mutate_file(saved_bytes, generator):
    if generator.random() < 0.5:
        start = generator.randrange(len(saved_bytes))
        patch = generator.choice(
            [generator.randbytes(generator.randrange(9)), b"[" * 5000, saved_bytes[start:]]
        )
        return saved_bytes[:start] + patch + saved_bytes[start + generator.randrange(9) :]
    text, body = split_file(saved_bytes)
    header = child = json.loads(text)
    while isinstance(child, dict | list) and (child is header or generator.random() < 0.8):
        parent = child
        key = generator.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        child = parent[key]
    parent[key] = generator.choice(INVALID_VALUES)
    return join_file(json.dumps(header).encode().ljust(len(text)), body)


def test_randomly_mutated_files_are_rejected(saved_bytes, assert_rejected):
    generator = random.Random(0)
    for _ in range(int(os.environ.get("EXACTKNN_FUZZ_CASES", 1500))):
        if (data := mutate_file(saved_bytes, generator)) != saved_bytes:
            assert_rejected(data, "damaged|truncated|not an exactknn|newer")
