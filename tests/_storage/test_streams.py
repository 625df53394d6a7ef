"""Saving and loading through binary file objects."""

import gzip
import io
import itertools

import numpy as np
import pytest
from oracle import assert_same
from support import make_gaussian

from exactknn import NearestNeighbor


def get_contents(index):
    return index.ids, index.get(index.ids)


def save_to_bytes(index):
    index.save(file := io.BytesIO())
    return file.getvalue()


class ShortTransferStream(io.RawIOBase):
    """An unseekable stream that transfers a few bytes at a time, as a pipe may."""

    def __init__(self, data=b""):
        self.inner = io.BytesIO(data)

    def readinto(self, target):
        return self.inner.readinto(target[:7])

    def write(self, data):
        return self.inner.write(data[:7])


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
@pytest.mark.parametrize("row_count", [0, 30])
def test_file_object_receives_the_same_bytes_as_a_path(tmp_path, dtype, row_count):
    index = NearestNeighbor(
        make_gaussian(row_count, 5), ids=np.arange(row_count)[::-1], dtype=dtype
    )
    index.save(tmp_path / "index")
    index.save(stream := ShortTransferStream())
    assert stream.inner.getvalue() == (tmp_path / "index").read_bytes()
    loaded = NearestNeighbor.load(ShortTransferStream(stream.inner.getvalue()))
    assert_same(get_contents(loaded), get_contents(index))


def test_indexes_load_in_sequence_from_a_compressed_stream(tmp_path):
    indexes = [NearestNeighbor(make_gaussian(row_count, 3)) for row_count in (5, 9)]
    with gzip.open(tmp_path / "both.gz", "wb") as file:
        for index in indexes:
            index.save(file)
        file.write(b"more")
    with gzip.open(tmp_path / "both.gz") as file:
        for index in indexes:
            assert_same(get_contents(NearestNeighbor.load(file)), get_contents(index))
        assert file.read() == b"more"


def test_invalid_file_objects_are_rejected():
    index = NearestNeighbor(make_gaussian(3, 2))
    data = save_to_bytes(index)
    for size in range(len(data)):
        with pytest.raises(ValueError, match="truncated"):
            NearestNeighbor.load(io.BytesIO(data[:size]))
    with pytest.raises(ValueError, match="checksum"):
        NearestNeighbor.load(io.BytesIO(data[:-1] + b"\0"))
    with pytest.raises(ValueError, match="mmap=True needs a path"):
        NearestNeighbor.load(io.BytesIO(data), mmap=True)
    for call, invalid_file in itertools.product(
        (index.save, NearestNeighbor.load), (io.StringIO(), data)
    ):
        with pytest.raises(TypeError, match="a path, or a binary file object"):
            call(invalid_file)
