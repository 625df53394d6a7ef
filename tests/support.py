"""Test data and subprocess functions that several test files use."""

import functools
import os
import subprocess
import sys
import time
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import exactknn
from exactknn import available_backends
from exactknn._runtime import threads

threads.OVERSUBSCRIBE = True  # So that threads=3 means three threads on any machine.

# The time.monotonic() at which `run_isolated` kills its child, or None. conftest.py sets it for
# each test.
child_deadline = None

# Limits a slow test to the best C++ backend and Numba. For code that all instruction sets share.
core_and_numba = pytest.mark.parametrize(
    "backend", [name for name in available_backends() if name in (available_backends()[0], "numba")]
)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and Linux rlimits")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows has no fork")


def posix_only(feature):
    return pytest.mark.skipif(os.name != "posix", reason=f"Windows has no {feature}")


def make_gaussian(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def repeat_result(result, count):
    """The result of a batch that holds one query ``count`` times."""
    return [np.tile(field, (count, 1)) for field in result]


def run_isolated(function, *args, flags=0, **environment):
    """Calls a test module's ``function`` in a new interpreter, which must exit with 0.

    Returns its stdout. Any warning, or any output on stderr, fails the test.
    """
    code = f"import {function.__module__} as tests; tests.{function.__name__}(*{args!r})"
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    process = subprocess.run(
        [sys.executable, "-W", "error", "-c", code],
        env={**os.environ, "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1", **environment},
        capture_output=True,
        text=True,
        timeout=None if child_deadline is None else child_deadline - time.monotonic(),
        creationflags=flags,
    )
    assert (process.returncode, process.stderr) == (0, ""), process.stderr
    return process.stdout


def run_forked(action):
    """Calls ``action`` in a forked child, and returns the child's exit code."""
    warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
    if child_pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
    try:
        action()
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)


@functools.cache
def _find_source_file(name):
    """The path, from ``exactknn`` on, of the one source file whose path ends with ``name``."""
    package, parts = Path(exactknn.__file__).parent, Path(name).parts
    paths = [path for path in package.rglob("*.py") if path.parts[-len(parts) :] == parts]
    assert len(paths) == 1, f"{name} must match one file of the package, but matches {paths}"
    return str(paths[0].relative_to(package.parent))


@contextmanager
def call_at_line(line_number, action, *file_names):
    """Calls ``action`` before the ``line_number``-th line that the block runs in those files."""
    line_count, suffixes = 0, tuple(map(_find_source_file, file_names))

    def trace(frame, event, argument):
        nonlocal line_count
        if not frame.f_code.co_filename.endswith(suffixes):
            return None
        line_count += event == "line"
        if event == "line" and line_count == line_number:
            action()
        return trace

    previous_trace = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(previous_trace)


def read_memory_status(field):
    """A field of /proc/self/status, such as VmRSS, in bytes."""
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0])


@contextmanager
def lower_resource_limit(name, amount):
    """Lowers a limit, such as RLIMIT_AS, for the block."""
    import resource  # Windows lacks this module.

    resource_id = getattr(resource, name)
    soft, hard = resource.getrlimit(resource_id)
    resource.setrlimit(resource_id, (amount, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource_id, (soft, hard))


def get_scanner(index):
    """The backend's own scanner, whose plan can be forced if the backend is the C++ core."""
    return index._search_engine.store.snapshot.scanner


def force_layout(index):
    """Gives ``index`` a layout, and returns it. Its results must not change.

    A layout is unprofitable for the few rows of a test, so it is forced on the index.
    """
    if index.backend == "numba":
        return index
    from exactknn._core import LayoutOverrides, PlanOverrides, RowOrder

    overrides = LayoutOverrides(always_builds=True, maximizes_level_count=True)
    if layout := get_scanner(index)._with_test_hooks(layout=overrides).build_layout(2, None):
        index._search_engine.store.publish_layout(
            index._search_engine.store.snapshot.vectors, layout
        )
        index._search_engine.store.snapshot.scanner = get_scanner(index)._with_test_hooks(
            PlanOverrides(row_order=RowOrder.LAYOUT), records_plans=False
        )
    return index
