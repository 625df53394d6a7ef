"""A collection whose calls are interrupted by Ctrl-C or by a signal handler that uses it."""

import itertools
import signal
import sys

import pytest
from support import call_at_line, run_forked

from exactknn import Collection

MODULES = (
    "collection",
    "synchronizer",
    "hits",
    "reading",
    "writing",
    "schema",
    "replica",
    "columns",
)
SOURCE_FILES = tuple(f"_collection/{name}.py" for name in MODULES)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "docs.db"


def raise_keyboard_interrupt():
    raise KeyboardInterrupt


def edit_and_search(docs, version):
    docs.upsert(["a", str(version)], [[version], [version]], [{"version": version}] * 2)
    docs.remove(where={"version": {"$lt": version}})
    docs.search([1], where={"version": version})


def get_search_results(docs):
    return [
        (h.key, h.score, h.metadata) for h in docs.search([1], None, where={"version": {"$gt": 0}})
    ]


def test_ctrl_c_at_any_line_keeps_replica_and_file_consistent(path):
    docs, kept_errors = Collection(path, "dot"), []
    edit_and_search(docs, 1)
    for version in itertools.count(2):
        try:
            with call_at_line(version - 1, raise_keyboard_interrupt, *SOURCE_FILES):
                edit_and_search(docs, version)
            break
        except KeyboardInterrupt as error:
            kept_errors.append(error)  # Keeps the frames alive, as a notebook does.
        with Collection(path, timeout=0) as other:
            other.remove(where={"version": {"$lt": version - 1}})
            assert get_search_results(docs) == get_search_results(other)
        assert (str(version) in docs) == (docs.get("a").metadata == {"version": version})
        edit_and_search(docs, version)
    assert len(kept_errors) > 100


@pytest.mark.parametrize("in_memory", [False, True])
def test_call_from_signal_handler_at_any_line_succeeds_or_is_rejected(path, in_memory):
    def handle_signal():
        try:
            other.upsert("handler", [version])
        except RuntimeError as error:
            outcomes.append(str(error))
        else:
            outcomes.append(version)
            assert docs.search([1], 1, where={"version": None})[0].score == version

    docs, outcomes = Collection(None if in_memory else path, "dot"), []
    other = docs if in_memory else Collection(path)
    for version in itertools.count(1):
        with call_at_line(
            7 * version,
            handle_signal,
            *SOURCE_FILES,
            "_collection/database.py",
            "_collection/file.py",
        ):
            edit_and_search(docs, version)
        if len(outcomes) < version:
            break
        assert get_search_results(docs) == [
            (key, version, {"version": version}) for key in ("a", str(version))
        ]
        stored_versions = [outcome for outcome in outcomes if isinstance(outcome, int)]
        assert docs.get("handler").vector == stored_versions[-1]
    assert 1 < len(stored_versions) < len(outcomes)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a high-resolution timer")
def test_real_signals_leak_no_lock_or_transaction(path, rng):
    def run_child():
        docs = Collection(path, "dot")
        edit_and_search(docs, 1)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for version in range(2, 150):
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 3e-3))
                while True:
                    edit_and_search(docs, version)
            except KeyboardInterrupt:
                with Collection(path, timeout=0) as other:
                    other.upsert("other", [version], {"version": version})
                    assert get_search_results(docs) == get_search_results(other)

    assert run_forked(run_child) == 0
