"""The memory bound that compaction maintains, and its amortized cost."""

import numpy as np
from support import make_gaussian


def test_compaction_keeps_the_index_within_its_memory_limit(build):
    items = make_gaussian(10_000, 128)
    index = build(items)
    for create_index in range(0, 9000, 250):
        assert 1 <= index.nbytes / items[create_index:].nbytes <= 1.45
        index.remove(range(create_index, create_index + 250))


def test_single_row_edits_copy_an_amortized_constant_number_of_rows(build):
    index, copied_row_count = build(np.empty((0, 4), np.float32)), 0
    for step in range(1500):
        old_buffer = index._search_engine.store.snapshot.vectors
        index.upsert(np.ones(4), step % 1000)
        copied_row_count += len(index) * (
            index._search_engine.store.snapshot.vectors is not old_buffer
        )
    assert copied_row_count < 15 * 1500
