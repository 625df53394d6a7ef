"""Readers and a writer on one index, with every result checked."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import oracle
from support import make_gaussian

FIXED_COUNT, DIM, K, EDITED_COUNT = 12_000, 384, 10, 400


@contextmanager
def run_repeatedly(*actions):
    """Calls each action in a loop on its own thread, until the block ends."""
    stop = threading.Event()

    def repeat(action):
        while not stop.is_set():
            action()

    with ThreadPoolExecutor(len(actions)) as pool:
        futures = [pool.submit(repeat, action) for action in actions]
        try:
            yield
        finally:
            stop.set()
    for future in futures:
        future.result()


class Workload:
    """The writer cycles the index through three states, whose results are computed in advance."""

    def __init__(self, build):
        fixed_items, self.queries = make_gaussian(FIXED_COUNT, DIM), make_gaussian(4, DIM)
        self.ids = np.arange(FIXED_COUNT, FIXED_COUNT + EDITED_COUNT)
        # The edited items are near the queries, so that a partial edit would change the results.
        centers = np.resize(self.queries, (EDITED_COUNT, DIM))
        self.versions = [centers + make_gaussian(EDITED_COUNT, DIM, seed=seed) for seed in (1, 2)]
        self.answers = [
            oracle.search(np.concatenate([fixed_items, edited_items]), self.queries, K, "cosine")
            for edited_items in (centers[:0], *self.versions)
        ]
        self.index = build(fixed_items)
        self.edits = 0
        self.turns = itertools.count()

    def write(self):
        state = self.edits % 3
        if state == 0:
            self.index.add(self.versions[0], self.ids)
        elif state == 1:
            self.index.upsert(self.versions[1], self.ids)
        else:
            self.index.remove(self.ids)
        self.edits += 1

    def read(self):
        """Asserts that a search returns the result of a state that the index had during it."""
        read_index, initial_edit_count = next(self.turns), self.edits
        rows, k = [0, 1, 2, 3, slice(None)][read_index % 5], K - read_index % 3
        allow = np.arange(FIXED_COUNT + EDITED_COUNT) if read_index % 7 == 0 else None
        result = self.index.search(self.queries[rows], k, allow=allow)
        assert any(
            all(
                np.array_equal(actual, expected[rows, :k])
                for actual, expected in zip(result, self.answers[edit_count % 3], strict=True)
            )
            for edit_count in range(initial_edit_count, self.edits + 2)
        )
