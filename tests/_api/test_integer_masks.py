"""A 0/1 mask that is passed where ids are expected raises. The check does not use a backend."""

import numpy as np
import pytest

from exactknn import MISSING, NearestNeighbor

pd = pytest.importorskip("pandas")

LINE = np.arange(12.0)[:, None]


@pytest.mark.parametrize(("step", "length"), [(1, 12), (2, 12), (2, 23), (1, 100)])
@pytest.mark.parametrize("form", [np.int64, np.uint8, list, pd.Series])
def test_integer_mask_is_rejected(step, length, form):
    index = NearestNeighbor(LINE, "l2", ids=np.arange(12) * step)
    mask = form([int(id % 5 == 1) for id in range(length)])
    for call in (
        lambda: index.search([0], allow=mask),
        lambda: index.search([0], exclude=mask),
        lambda: index.search([[0], [1]], exclude=mask),
        lambda: index.search([[0], [1]], allow=[mask, mask]),
        lambda: index.components(1, allow=mask),
        lambda: index.search([[0], [1]], exclude=np.stack([mask, mask])),
        lambda: index.search([[0], [1], [2]], exclude=[[5], mask, []]),
        lambda: index.remove(mask),
    ):
        with pytest.raises(ValueError, match="looks like a mask"):
            call()
    assert len(index) == 12


def test_short_list_of_zeros_and_ones_is_read_as_ids():
    index = NearestNeighbor(LINE, "l2")
    assert index.search([0], 3, allow=[1, 0, 1]).ids.tolist() == [0, 1, MISSING]
    assert NearestNeighbor(LINE[:2], "l2").search([0], allow=[1, 1]).ids.tolist() == [1, MISSING]
    assert index.search([0], 3, allow=[0] * 11 + [2]).ids.tolist() == [0, 2, MISSING]
