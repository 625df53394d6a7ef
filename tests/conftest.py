import importlib
import time

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from exactknn import NearestNeighbor, available_backends

pytest.register_assert_rewrite("oracle", "scanner_checks", "support")
# Imported after that call, so that its assertions are rewritten. Importing it also lets every test
# run more threads than there are CPUs.
support = importlib.import_module("support")

collect_ignore_glob = [] if "numba" in available_backends() else ["_backends/numba_backend/*"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """pyproject.toml gives every other test its timeout."""
    for item in items:
        if item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.timeout(1800))


def pytest_timeout_set_timer(settings):
    """Makes `run_isolated` time out first: pytest-timeout exits without killing any child."""
    support.child_deadline = time.monotonic() + 0.9 * settings.timeout


def pytest_timeout_cancel_timer():
    support.child_deadline = None


@pytest.fixture(params=available_backends())
def backend(request):
    """The name of each backend that this machine can run."""
    return request.param


@pytest.fixture(params=["cosine", "dot", "l2"])
def measure(request):
    return request.param


@pytest.fixture
def build(backend):
    """``NearestNeighbor`` on each backend, asserting that the index uses that backend."""

    def build(*args, **options):
        index = NearestNeighbor(*args, backend=backend, **options)
        assert index.backend == backend
        return index

    return build


@pytest.fixture
def rng():
    return np.random.default_rng(0)
