"""The forms of ids that are accepted, and those that are rejected."""

import numpy as np
import pytest

from exactknn import NearestNeighbor


@pytest.mark.parametrize(
    ("ids", "error", "message"),
    [
        ([1, 1], ValueError, "distinct"),
        ([1, -1], ValueError, "negative"),
        ([1], ValueError, "1 ids for 2 vectors"),
        (np.uint64([1, 2**63]), ValueError, "int64"),
        ([5, 2**63 + 1], ValueError, "got 9223372036854775809"),
        (["a", "b"], TypeError, "Collection"),
        (np.array(["a", "b"], object), TypeError, "Collection"),
        ([1, None], TypeError, "got None"),
        (np.ma.array([1, 2], mask=[0, 1]), ValueError, "masked"),
        ([1.0, 2.0], TypeError, "integers"),
        ([True, False], TypeError, "integers"),
        ({1, 2}, TypeError, "order"),
    ],
)
def test_invalid_ids_are_rejected(build, ids, error, message):
    index = build([[1]])
    for call in (build, index.add, index.upsert):
        with pytest.raises(error, match=message):
            call([[1], [2]], ids=ids)
    assert index.ids.tolist() == [0]


def test_ids_may_mix_integer_types():
    ids = [np.uint64(2**63 - 1), 6, np.int8(3)]
    assert NearestNeighbor(np.eye(3), ids=ids).ids.tolist() == [2**63 - 1, 6, 3]


LINE = np.arange(12.0)[:, None]
SHUFFLED = np.random.default_rng(0).permutation(12)


@pytest.mark.filterwarnings("ignore:.*converting a masked element")
def test_masked_entries_are_rejected_in_every_argument():
    index, ids = NearestNeighbor(LINE, "l2"), np.ma.array([3, 4], mask=[False, True])
    for call in (
        lambda: index.remove(ids),
        lambda: index.remove(ids[1]),
        lambda: index.remove(list(ids)),
        lambda: ids[1] in index,
        lambda: index.get(ids),
        lambda: index.score([0], ids),
        lambda: index.rank_of([0], ids),
        lambda: index.search([[0], [1]], threshold=ids),
        lambda: index.search([0], threshold=ids[1]),
        lambda: index.search([0], after=(ids, [3.0, 4.0])),
        lambda: index.search([0], distinct=np.ma.array(SHUFFLED, mask=SHUFFLED == 0)),
        lambda: index.search(ids[:, None]),
        lambda: index.search([ids[:1], ids[1:]]),
        lambda: index.add([ids[:1], ids[1:]]),
        lambda: index.neighbors_of(ids),
        lambda: index.search([0], allow=ids),
        lambda: index.search([0], allow=np.ma.array(np.ones(12, bool), mask=SHUFFLED == 0)),
        lambda: index.search([0], exclude=ids),
        lambda: index.search([[0]], exclude=ids[None]),
        lambda: index.search([[0]], exclude=[ids]),
    ):
        with pytest.raises(ValueError, match="masked"):
            call()
    index.remove(np.ma.array([3, 4]))
    assert len(index) == 10
