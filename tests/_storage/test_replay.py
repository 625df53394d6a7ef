"""Random edits against a dict, with the steps of background compactions between them."""

import numpy as np
import pytest
from background_support import assert_holds, get_snapshot, make_embeddings
from support import core_and_numba

from exactknn._numeric import dtypes


class IndexModel:
    """An index, and the state that it must have."""

    def __init__(self, build, measure, ids, rng):
        self.rng, self.vector_pool = rng, make_embeddings(4000, 32)
        vectors = self.vector_pool[: len(ids)]
        self.index = build(vectors, measure, ids=ids)
        self.items, self.removed_ids = dict(zip(ids.tolist(), vectors, strict=True)), []
        self.next_id = int(ids.max()) + 1
        self.has_row_number_ids = ids.tolist() == list(range(len(ids)))

    def choose_stored_ids(self, count):
        """Half of the time from the newest items, so that edits meet the rows of earlier edits."""
        ids = list(self.items)[-60:] if self.rng.integers(2) else list(self.items)
        return self.rng.permutation(ids)[:count].tolist()

    def store(self, method, ids):
        vectors = self.vector_pool[self.rng.integers(len(self.vector_pool), size=len(ids))]
        method(vectors, ids)
        for id, vector in zip(ids, vectors, strict=True):
            if id not in self.items:
                self.has_row_number_ids &= id == self.next_id
                self.next_id = max(self.next_id, id + 1)
            self.items[id] = vector

    def add_with_automatic_ids(self, count):
        def add(vectors, expected_ids):
            assert self.index.add(vectors).tolist() == expected_ids

        self.store(add, list(range(self.next_id, self.next_id + count)))

    def replace(self, count):
        self.store(self.index.upsert, self.choose_stored_ids(count))

    def remove(self, count):
        self.index.remove(ids := self.choose_stored_ids(count))
        self.removed_ids += ids
        for id in ids:
            del self.items[id]

    def add_removed_ids(self, count):
        ids = list(dict.fromkeys(id for id in self.removed_ids[-count:] if id not in self.items))
        if ids:
            self.store(self.index.add, ids)

    def upsert_stored_and_new_ids(self, count):
        ids = [*self.choose_stored_ids(count), self.next_id + 2**20, self.next_id + 3]
        self.store(self.index.upsert, self.rng.permutation(ids).tolist())

    def fail_to_replace(self, count):
        ids = self.choose_stored_ids(count)
        with pytest.raises(RuntimeWarning):  # As an error, it is raised once the rows are written.
            self.index.upsert(np.full((len(ids), self.index.dim), np.nan), ids)

    def check(self):
        assert_holds(self.index, self.items, self.vector_pool[-3:])
        assert not any(id in self.index for id in self.removed_ids[-20:] if id not in self.items)
        table = get_snapshot(self.index).row_table
        assert (table.next_id, table.has_row_number_ids) == (self.next_id, self.has_row_number_ids)


IDS = {"default": np.arange(400), "dense": np.arange(400)[::-1], "sparse": np.arange(400) * 2**40}


@core_and_numba
@pytest.mark.parametrize("ids", IDS.values(), ids=IDS)
@pytest.mark.parametrize("seed", range(3))
def test_random_edits_between_the_steps_of_compactions(build, tasks, monkeypatch, ids, seed):
    monkeypatch.setattr(dtypes, "_CHUNK_VALUES", 32 * 25)  # So that a replay has several chunks.
    rng = np.random.default_rng(seed)
    model = IndexModel(build, ("cosine", "dot", "l2")[seed], ids, rng)
    edits = [model.add_with_automatic_ids, model.replace, model.remove, model.fail_to_replace]
    published_count = 0
    for step in range(200):
        if step == 30 * seed:  # Until now, default ids have stayed row numbers.
            edits += [model.add_removed_ids, model.upsert_stored_and_new_ids]
        if tasks.next_step and rng.integers(3):
            tasks.run_step()
            published_count += tasks.next_step == "free"
        else:
            edits[rng.integers(len(edits))](int(rng.choice([1, 5, 20, 40])))
        model.check()
    assert published_count >= 5


@pytest.mark.parametrize("step", ["copy", "publish"])
def test_an_item_that_is_added_and_removed_meanwhile_still_uses_up_its_id(build, tasks, step):
    index = build(make_embeddings(100))
    index.remove(range(10))
    tasks.run_until(step)
    index.remove(index.add(make_embeddings(1), 500))
    tasks.run_to_end()
    assert get_snapshot(index).row_table.row_count == 90
    assert index.add(make_embeddings(1)).tolist() == [501]
    with pytest.raises(ValueError, match="ById"):
        index.search(make_embeddings(1), allow=np.ones(502, bool))


def test_replayed_rows_do_not_warn_again(build, tasks, recwarn):
    index = build(make_embeddings(100))
    index.upsert(np.full((10, 64), np.nan), range(10))
    index.add(np.full(64, np.inf))
    tasks.run_to_end()
    assert (len(recwarn), get_snapshot(index).row_table.row_count) == (2, 101)
    assert index.search(np.ones(64), None).ids[-11:].tolist() == [*range(10), 100]
