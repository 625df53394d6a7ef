"""Additions, upserts and removals."""

import pickle

import numpy as np
import oracle
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from oracle import assert_same
from support import make_gaussian

from exactknn import MISSING, NearestNeighbor

DIM = 16
edit_sizes = st.sampled_from([1, 2, 0, 7, 150])


class EditMachine(RuleBasedStateMachine):
    """Applies each edit to an index, and to a dictionary of its expected items."""

    def __init__(self, build, measure):
        super().__init__()
        self.build, self.measure = build, measure

    def draw_vectors(self, count):
        """Few distinct values cause ties. The offset moves rows far from the codes' centre."""
        return np.float32(self.rng.integers(1, 4, (count, DIM)) + self.rng.choice([0, 0, 100]))

    def draw_stored_ids(self, count):
        return self.rng.permutation(np.array(list(self.expected_items), np.int64))[:count]

    def record_items(self, ids, vectors):
        self.expected_items.update(zip(ids.tolist(), vectors, strict=True))
        self.next_id = max(self.next_id, ids.max(initial=-1) + 1)

    @initialize(
        row_count=st.sampled_from([600, 0, 1, 40]), copy=st.booleans(), seed=st.integers(0, 999)
    )
    def create_index(self, row_count, copy, seed):
        self.rng, self.expected_items, self.next_id = np.random.default_rng(seed), {}, 0
        vectors = self.draw_vectors(row_count)
        self.index = self.build(vectors, self.measure, copy=copy)
        self.record_items(np.arange(row_count), vectors)

    @rule(count=edit_sizes)
    def add(self, count):
        vectors = self.draw_vectors(count)
        ids = self.index.add(vectors)
        assert ids.tolist() == list(range(self.next_id, self.next_id + count))
        self.record_items(ids, vectors)

    @rule(count=edit_sizes, stride=st.sampled_from([1, 2**40]))
    def add_with_ids(self, count, stride):
        ids = np.setdiff1d(stride * self.rng.integers(0, 900, count), list(self.expected_items))[
            ::-1
        ]
        vectors = self.draw_vectors(len(ids))
        assert self.index.add(vectors, ids).tolist() == ids.tolist()
        self.record_items(ids, vectors)

    @rule(stored_count=edit_sizes, random_count=edit_sizes)
    def upsert(self, stored_count, random_count):
        ids = np.union1d(
            self.draw_stored_ids(stored_count), self.rng.integers(0, 900, random_count)
        )
        self.rng.shuffle(ids)
        vectors = self.draw_vectors(len(ids))
        self.index.upsert(vectors, ids)
        self.record_items(ids, vectors)

    @rule(count=edit_sizes)
    def remove(self, count):
        ids = self.draw_stored_ids(count)
        self.index.remove(ids)
        for id in ids:
            del self.expected_items[id]
            assert id not in self.index

    @rule(count=edit_sizes)
    def attempt_invalid_edits(self, count):
        ids = [*self.draw_stored_ids(count), self.next_id]
        with pytest.raises(KeyError):
            self.index.remove(ids)
        vectors = self.draw_vectors(len(ids))
        vectors[-1] = np.nan
        with pytest.raises(RuntimeWarning):  # Raised as an error, after the rows are written.
            self.index.upsert(vectors, ids)

    @rule()
    def pickle_and_unpickle(self):
        self.index = pickle.loads(pickle.dumps(self.index))

    @invariant()
    def check_against_oracle_and_new_index(self):
        ids = np.array(sorted(self.expected_items), np.int64)
        items = np.float32([self.expected_items[id] for id in ids]).reshape(-1, DIM)
        assert (len(self.index), self.index.ids.tolist()) == (len(ids), list(self.expected_items))
        assert_same([np.sort(self.index.ids), self.index.get(ids)], [ids, items])
        new_index, queries = self.build(items, self.measure, ids=ids), self.draw_vectors(5)
        for filters in (
            {},
            {"allow": self.draw_stored_ids(50), "exclude": [self.draw_stored_ids(9)] * 5},
        ):
            expected = oracle.search(items, queries, 7, self.measure, ids=ids, **filters)
            assert_same(self.index.search(queries, 7, **filters), expected)
            assert_same(new_index.search(queries, 7, **filters), expected)


def test_random_edits_match_the_oracle(build, measure):
    run_state_machine_as_test(
        lambda: EditMachine(build, measure),
        settings=settings(max_examples=8, stateful_step_count=20),
    )


def test_remove_with_missing_ok_ignores_unknown_ids():
    index = NearestNeighbor(np.eye(3), ids=[4, 9, 2])
    index.remove([9, 9, 5, MISSING], missing_ok=True)
    index.remove(9, missing_ok=True)
    assert index.ids.tolist() == [4, 2]


@pytest.mark.parametrize("count", [2, 90], ids=["in place", "compacting"])
def test_upsert_error_names_the_row_of_its_argument(count):
    index, vectors = NearestNeighbor(make_gaussian(100, 2), dtype="float64"), np.ones((count, 2))
    vectors[1] = 2.0**300
    with pytest.raises(ValueError, match="row 1 of vectors"):
        index.upsert(vectors, np.arange(count)[::-1])
    vectors[1] = np.nan
    with pytest.warns(RuntimeWarning, match="row 1 of vectors"):
        index.upsert(vectors, np.arange(count)[::-1])


def test_duplicate_and_unknown_ids_are_rejected(build):
    index = build([[1], [2]], ids=[5, 0])
    with pytest.raises(ValueError, match="id 5 is already"):
        index.add([[3], [4]], [6, 5])
    for call in (index.remove, index.get, index.neighbors_of):
        for unknown_id in (1, -1):
            with pytest.raises(KeyError, match=f"id {unknown_id} "):
                call([5, unknown_id])
    assert [id for id in (5, 0, 6, 1, -1, 2**70, "5", None) if id in index] == [5, 0]


def test_automatic_ids_are_never_reused_and_do_not_wrap(build):
    index = build([[1], [2]])
    index.remove([0, 1, 1])
    assert index.add([3]).tolist() == [2]
    index.add([4], 2**63 - 1)
    with pytest.raises(ValueError, match="no automatic ids"):
        index.add([5])
    assert index.search([1]).ids.tolist() == [2, 2**63 - 1]


@pytest.mark.parametrize("row_count", [12, 240], ids=["compacting", "in place"])
def test_removed_and_added_id_is_listed_last(row_count):
    index = NearestNeighbor(make_gaussian(row_count, 1), "l2")
    index.remove(0)
    index.add([0], 0)
    assert index.ids[-1] == 0
