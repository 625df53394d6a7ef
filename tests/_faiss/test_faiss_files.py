"""read_index and write_index."""

from pathlib import Path

import numpy as np
import pytest
from faiss_support import (
    ITEMS,
    QUERIES,
    add_vectors,
    assert_equivalent_indexes,
    build_index,
    each_index_type,
)

import exactknn.faiss as exact_faiss


@each_index_type
@pytest.mark.parametrize("count", [0, 60])
def test_files_are_byte_identical_and_interchangeable(real_faiss, index_type, count):
    index, reference = (
        build_index(exact_faiss, index_type, ITEMS[:count]),
        build_index(real_faiss, index_type, ITEMS[:count]),
    )
    for module, each in ((exact_faiss, index), (real_faiss, reference)):
        each.remove_ids(np.array([2, 5]))
        module.write_index(each, module.__name__)
    assert Path("exactknn.faiss").read_bytes() == Path("faiss").read_bytes()
    index, reference = (
        exact_faiss.read_index(Path("faiss")),
        real_faiss.read_index("exactknn.faiss"),
    )
    assert type(index).__name__ == type(reference).__name__
    for each in (index, reference):
        add_vectors(each, QUERIES, np.arange(5))
    assert_equivalent_indexes(index, reference)


def test_truncated_or_corrupted_header_is_rejected():
    exact_faiss.write_index(
        build_index(exact_faiss, ("IndexFlatL2", "IndexIDMap2"), ITEMS[:2]), "valid"
    )
    valid = Path("valid").read_bytes()
    damaged = [valid[:length] for length in range(len(valid))] + [valid + b"\0"]
    # The type code, shape and metric of both headers, and the lengths of both arrays.
    for offset in [*range(16), *range(33, 53), *range(70, 82), *range(146, 154)]:
        damaged.append(valid[:offset] + bytes([valid[offset] ^ 0x40]) + valid[offset + 1 :])
    for content in damaged:
        Path("bad").write_bytes(content)
        with pytest.raises(RuntimeError, match=r"bad is (truncated|damaged|another)|no metric"):
            exact_faiss.read_index("bad")


@pytest.mark.parametrize(
    ("factory", "metric"), [("HNSW4", 1), ("IDMap,HNSW4", 1), ("Flat", 2), ("IDMap,Flat", 2)]
)
def test_unsupported_index_type_is_reported(real_faiss, factory, metric):
    other = real_faiss.index_factory(8, factory, metric)
    real_faiss.write_index(other, "other")
    with pytest.raises(RuntimeError, match=r"another kind of Faiss index|no metric 2"):
        exact_faiss.read_index("other")
    for call in (exact_faiss.IndexIDMap, lambda index: exact_faiss.write_index(index, "other")):
        with pytest.raises(TypeError, match=r"exactknn\.faiss has no"):
            call(other)
