"""Runs background tasks one step at a time, so that a test chooses every interleaving."""

import threading

import numpy as np
import oracle
from oracle import assert_same
from support import make_gaussian

from exactknn._storage import background_compaction, compaction, maintenance
from exactknn._storage.background_compaction import BackgroundCompaction
from exactknn._storage.store import Store

# A task pauses before each of these methods.
STEPS = {
    "copy": (BackgroundCompaction, "_copy_rows"),
    "layout": (BackgroundCompaction, "_build_layout"),
    "replay": (BackgroundCompaction, "_catch_up_and_publish"),
    "publish": (Store, "publish"),
    "free": (BackgroundCompaction, "_free_source"),
}


class TaskThread(threading.Thread):
    def __init__(self, task):
        super().__init__(daemon=True)
        self.task, self.next_step = task, None
        self.may_run, self.has_stopped = threading.Semaphore(0), threading.Semaphore(0)

    def run(self):
        try:
            self.task()
        finally:
            self.task = self.next_step = None
            self.has_stopped.release()

    def pause(self, next_step):
        self.next_step = next_step
        self.has_stopped.release()
        self.may_run.acquire()


class SteppedTasks:
    """Makes every index compact in the background. The test waits while a task runs."""

    def __init__(self, monkeypatch):
        self.threads = []
        monkeypatch.setattr(compaction, "_MIN_BACKGROUND_BYTES", 0)
        monkeypatch.setattr(background_compaction, "_READER_TIMEOUT_SECONDS", 0)
        monkeypatch.setattr(maintenance, "_MAX_THROTTLE_SECONDS", 0)
        monkeypatch.setattr(maintenance, "_COOLDOWN_RATIO", 0)
        monkeypatch.setattr(maintenance, "_EDITED_ROW_STRIDE", 0)
        monkeypatch.setattr(maintenance, "_start_daemon", self._start_task)
        for step, (owner, name) in STEPS.items():
            monkeypatch.setattr(owner, name, _pause_before(step, getattr(owner, name)))

    def _start_task(self, task):
        self.threads.append(thread := TaskThread(task))
        thread.start()
        thread.has_stopped.acquire()
        return True

    @property
    def next_step(self):
        """The step before which the latest task is paused, or None if it has ended."""
        return self.threads[-1].next_step if self.threads else None

    def run_step(self):
        thread = self.threads[-1]
        thread.may_run.release()
        thread.has_stopped.acquire()

    def run_until(self, step):
        while self.next_step != step:
            assert self.next_step is not None, f"the task ended before the step {step}"
            self.run_step()

    def run_to_end(self):
        self.run_until(None)


def _pause_before(step, method):
    def call_method(*arguments):
        if isinstance(thread := threading.current_thread(), TaskThread):
            thread.pause(step)
        return method(*arguments)

    return call_method


def get_snapshot(index):
    return index._search_engine.store.snapshot


def count_inline_compactions(index):
    return index._search_engine.store.inline_compaction_count


def make_embeddings(row_count, dim=64, seed=0):
    """Rows whose variance decays along axes that are not the columns, so a layout is profitable."""
    axes = np.linalg.qr(make_gaussian(dim, dim))[0]
    return np.float32(make_gaussian(row_count, dim, seed=seed) / (1 + np.arange(dim)) @ axes + 0.1)


def assert_holds(index, expected, queries):
    """``expected`` is a dict from id to vector, in the order of ``index.ids``."""
    ids = np.array(list(expected), np.int64)
    items = np.float32(list(expected.values())).reshape(-1, index.dim)
    assert_same([index.ids, index.get(ids)], [ids, items])
    assert_same(index.search(queries), oracle.search(items, queries, 10, index.measure, ids=ids))
