"""Errors and warnings carry their rows, survive pickling, and point at the caller's line."""

import pickle

import numpy as np
import pytest

from exactknn import NearestNeighbor, knn
from exactknn._errors import MagnitudeError, NonFiniteItemsWarning, emit_warning, format_rows
from exactknn._numeric import dtypes
from exactknn._runtime.float_mode import use_ieee_arithmetic


@pytest.fixture
def items(monkeypatch):
    """A matrix that spans four chunks, so that row numbers need the offset of their chunk."""
    monkeypatch.setattr(dtypes, "_CHUNK_VALUES", 6)
    return np.ones((12, 2))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([3], "row 3 of x"),
        (np.array([3, 7]), "rows 3, 7 of x"),
        (range(10), "rows 0, 1, 2, 3, 4, 5, 6, 7, 8, 9 of x"),
        (range(1010), "rows 0, 1, 2, 3, 4, 5, 6, 7, 8, 9 and 1,000 more of x"),
    ],
)
def test_format_rows_lists_at_most_ten(rows, expected):
    assert format_rows(rows, "x") == expected


def test_magnitude_error_carries_its_row_through_pickling(items):
    items[7, 1] = -(2.0**300)
    with pytest.raises(MagnitudeError, match="row 7 of item_embeddings") as caught:
        NearestNeighbor(items)
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert (type(error), str(error)) == (MagnitudeError, str(caught.value))
        assert (error.argument, error.row, error.magnitude) == ("item_embeddings", 7, 2.0**300)


def test_non_finite_warning_carries_all_its_rows_through_pickling(items):
    items[1:, 0] = np.nan
    with pytest.warns(NonFiniteItemsWarning, match="and 1 more of item_embeddings") as caught:
        NearestNeighbor(items)
    (original,) = (record.message for record in caught)
    for warning in (original, pickle.loads(pickle.dumps(original))):
        assert (type(warning), str(warning)) == (NonFiniteItemsWarning, str(original))
        assert warning.rows.tolist() == list(range(1, 12))


@pytest.mark.parametrize(
    "call",
    [
        lambda: NearestNeighbor([[np.nan]]),
        lambda: NearestNeighbor([[1.0]]).add([np.inf]),
        lambda: NearestNeighbor([[1.0]]).upsert([np.inf], 0),
        lambda: NearestNeighbor([[1.0]]).search([0]),
        lambda: knn([[np.nan]], [1]),
    ],
    ids=["constructor", "add", "upsert", "search", "knn"],
)
def test_warning_is_attributed_to_the_calling_line(call):
    with pytest.warns(RuntimeWarning) as caught:
        call()
    locations = [(record.filename, record.lineno) for record in caught]
    assert locations == [(__file__, call.__code__.co_firstlineno)]


def test_warning_skips_the_frame_of_a_context_manager_used_as_a_decorator():
    with pytest.warns(RuntimeWarning, match="message") as caught:
        use_ieee_arithmetic()(emit_warning)("message")
    assert [record.filename for record in caught] == [__file__]
