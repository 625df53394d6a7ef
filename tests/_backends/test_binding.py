"""The compiled core reads the protocol's named tuples by field name, and names bad arguments."""

import collections

import numpy as np
import pytest
from oracle import assert_same
from support import make_gaussian

from exactknn._backends.choice import choose_backend
from exactknn._backends.protocol import Filter, Items, RaggedArray

pytest.importorskip("exactknn._core", exc_type=ImportError)

VECTORS, QUERIES = make_gaussian(100, 8), make_gaussian(2, 8)


def create_scanner(items):
    return choose_backend("portable").create_scanner(items, threads=1)


def reverse_fields(value):
    """A copy of a named tuple, and of those inside it, with the fields in the opposite order."""
    if not isinstance(value, tuple):
        return value
    reversed_class = collections.namedtuple("Reversed", value._fields[::-1])
    return reversed_class(*map(reverse_fields, value[::-1]))


def test_order_of_fields_does_not_matter():
    items = Items(VECTORS, "l2", ids=np.arange(100) + 1000)
    excluded_ids = RaggedArray(np.array([0, 30, 30]), np.arange(1000, 1030))
    filter = Filter(allow=np.arange(100) < 40, exclude=excluded_ids)
    expected = create_scanner(items).search_top_k(QUERIES, 10, filter, None)[:2]
    assert sorted(expected[0][0]) == list(range(1030, 1040))
    scanner = create_scanner(reverse_fields(items))
    assert_same(scanner.search_top_k(QUERIES, 10, reverse_fields(filter), None)[:2], expected)


def test_plain_tuple_is_rejected():
    with pytest.raises(TypeError, match="named tuple with the field 'vectors', got <class 'tuple"):
        create_scanner(tuple(Items(VECTORS, "l2")))


@pytest.mark.parametrize(
    ("queries", "labels", "error", "message"),
    [
        (make_gaussian(2, 7), None, ValueError, "queries.dim (7) differs from items.dim (8)"),
        (QUERIES, np.arange(99), ValueError, "labels.size (99) must be at least 100"),
        (QUERIES, np.zeros(100), TypeError, "labels must be a C-contiguous array of int64"),
    ],
)
def test_error_names_the_argument_and_its_value(queries, labels, error, message):
    with pytest.raises(error) as raised:
        create_scanner(Items(VECTORS, "l2")).search_top_k(queries, 1, Filter(labels=labels), None)
    assert str(raised.value) == message
