"""The mapping from ids to rows."""

import numpy as np

from exactknn import NearestNeighbor


def test_hash_collisions_differ_between_lookups():
    ids = np.arange(20_000) * 2**40
    first, second = (
        NearestNeighbor(
            np.ones((99, 1)), ids=ids[:99]
        )._search_engine.store.snapshot.row_table.ensure_id_lookup()
        for _ in range(2)
    )
    slots = first._find_slots(ids[99:])
    colliding_ids = ids[99:][slots == np.bincount(slots).argmax()]
    assert len(set(second._find_slots(colliding_ids))) > 10
