"""How arguments, environment variables and the machine determine the backend and thread count."""

import copy
import importlib.util
import os
import sys
from unittest import mock

import pytest
from support import posix_only, run_isolated

from exactknn import NearestNeighbor, available_backends, knn
from exactknn._api.engine import Engine
from exactknn._backends import choice
from exactknn._runtime import threads as runtime_threads
from exactknn._runtime.threads import read_cgroup_quota


@pytest.fixture(autouse=True)
def clear_environment_variables(monkeypatch):
    for name in ("EXACTKNN_BACKEND", "EXACTKNN_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def mock_64_cpus(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(runtime_threads, "read_cgroup_quota", lambda: 100)


def build_index_with_default_backend():
    assert NearestNeighbor([[1]]).backend == available_backends()[0]
    assert not {"numba", "torch", "scipy", "pandas", "tqdm"} & set(sys.modules)


@pytest.mark.skipif(available_backends() == ("numba",), reason="the C++ core is not built")
def test_default_is_the_best_backend_and_imports_no_optional_package():
    expected_suffix = ("portable", "numba") if importlib.util.find_spec("numba") else ("portable",)
    assert available_backends()[-len(expected_suffix) :] == expected_suffix
    run_isolated(build_index_with_default_backend)


@pytest.mark.skipif(available_backends() == ("numba",), reason="the C++ core is not built")
@pytest.mark.parametrize(
    ("name", "features"),
    [("avx2", "avx2 fma"), ("avxvnni", "avxvnni"), ("avx512", "avx512bw avx512vnni")],
)
def test_the_core_finds_the_instruction_sets_that_llvm_finds(name, features):
    llvm = pytest.importorskip("llvmlite.binding")  # It comes with Numba.
    expected = all(map(llvm.get_host_cpu_features().get, features.split()))
    assert (name in available_backends()) == expected


def build_indexes_without_the_core():
    sys.modules["exactknn._core"] = None
    # Importing this module filled the caches.
    for cached_function in (choice._import_core, available_backends):
        cached_function.cache_clear()
    with pytest.warns(RuntimeWarning, match="Numba backend") as caught:
        indexes = [NearestNeighbor([[1], [5]], "l2") for _ in range(2)]
    assert len(caught) == 1
    assert (indexes[0].backend, *available_backends()) == ("numba", "numba")
    assert knn([[1], [5]], [4], 1, "l2").ids.tolist() == [1]


@pytest.mark.skipif("numba" not in available_backends(), reason="needs Numba")
def test_fallback_to_numba_warns_once():
    run_isolated(build_indexes_without_the_core, EXACTKNN_REQUIRE_CORE="0")


def test_backend_argument_overrides_the_environment_variable(monkeypatch, backend):
    monkeypatch.setenv("EXACTKNN_BACKEND", backend)
    index = NearestNeighbor([[1]])
    assert index.backend == backend
    module = type(index._search_engine.store.snapshot.scanner).__module__
    assert module.startswith("exactknn._backends.numba" if backend == "numba" else "exactknn._core")
    monkeypatch.setenv("EXACTKNN_BACKEND", "unknown")
    assert NearestNeighbor([[1]], backend=backend).backend == backend


def test_unavailable_backend_is_rejected(monkeypatch):
    names = ", ".join(available_backends())
    with pytest.raises(ValueError, match=f"backend must be one of {names} here, got 'unknown'"):
        knn([[1]], [1], backend="unknown")
    monkeypatch.setenv("EXACTKNN_BACKEND", "unknown")
    with pytest.raises(ValueError, match="EXACTKNN_BACKEND must be one of"):
        NearestNeighbor([[1]])


@pytest.mark.usefixtures("mock_64_cpus")
@pytest.mark.parametrize(
    ("argument", "exactknn_variable", "openmp_variable", "expected"),
    [(None, "", "", 64), (None, "", "5,2", 5), (None, "", "x", 64), (None, "", "99", 64),
     (None, "7", "5", 7), (3, "7", "5", 3)],
)  # fmt: skip
def test_precedence_of_thread_count_settings(
    build, monkeypatch, argument, exactknn_variable, openmp_variable, expected
):
    monkeypatch.setenv("EXACTKNN_NUM_THREADS", exactknn_variable)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp_variable)
    assert build([[1]], threads=argument).threads == expected


@pytest.mark.parametrize("threads", [0, -1, 1.5, 10**6])
def test_invalid_thread_count_is_rejected(build, monkeypatch, threads):
    with pytest.raises((ValueError, TypeError), match="threads must be"):
        build([[1]], threads=threads)
    monkeypatch.setenv("EXACTKNN_NUM_THREADS", str(threads))
    with pytest.raises(ValueError, match="EXACTKNN_NUM_THREADS must be"):
        build([[1]])


@pytest.mark.usefixtures("mock_64_cpus")
@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "200000 100000"}, 2),
        ({"cpu.max": "max 100000"}, 64),
        ({"pod/app/cpu.max": "50000 100000"}, 1),
        ({"pod/cpu.max": "250000 100000", "pod/app/cpu.max": "800000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ({"membership": "0::/a.slice:cri:b", "a.slice:cri:b/cpu.max": "300000 100000"}, 3),
        ({"membership": "0::/my job", "my job/cpu.max": "300000 100000"}, 3),
        ({"membership": "5:memory:/batch\n4:cpuset:/batch\n3:cpu:/",
          "cpu/batch/cpu.cfs_quota_us": "100000", "cpu/batch/cpu.cfs_period_us": "100000"}, 64),
        ({"membership": "3:cpuacct,cpu:/a:b", "cpuacct,cpu/a:b/cpu.cfs_quota_us": "500000",
          "cpuacct,cpu/a:b/cpu.cfs_period_us": "100000"}, 5),
    ],
)  # fmt: skip
@posix_only("cgroups")
def test_cgroup_quota_limits_the_thread_count(monkeypatch, tmp_path, files, expected):
    for name, text in {"membership": "4:cpu,cpuacct:/pod\n0::/pod/app", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    quota = read_cgroup_quota(str(tmp_path), str(tmp_path / "membership"))
    monkeypatch.setattr(runtime_threads, "read_cgroup_quota", lambda: quota)
    assert runtime_threads.choose_threads(None) == expected


def test_a_backend_gets_no_more_threads_than_there_are_cpus(monkeypatch):
    backend_spy = mock.Mock(wraps=choice.choose_backend(available_backends()[0]))
    monkeypatch.setattr(runtime_threads, "OVERSUBSCRIBE", False)
    monkeypatch.setattr(runtime_threads, "count_usable_cpus", lambda: 3)
    for caller in (Engine, knn):
        monkeypatch.setattr(sys.modules[caller.__module__], "choose_backend", lambda _: backend_spy)
    assert NearestNeighbor([[1]], threads=1024).threads == 1024
    knn([[1]], [1], threads=1024)
    knn([[1]], [1], threads=2)
    calls = backend_spy.create_scanner.call_args_list
    assert [call.kwargs["threads"] for call in calls] == [3, 3, 2]


def print_thread_count():
    print(NearestNeighbor([[1]]).threads, runtime_threads.count_usable_cpus())


def test_python_cpu_count_limits_the_threads():
    assert run_isolated(print_thread_count, PYTHON_CPU_COUNT="1").split() == ["1", "1"]


def test_assigning_threads_changes_the_count_but_not_the_results(build):
    index = build([[1], [2], [4]], "l2", threads=1)
    index.threads = 3
    assert (index.threads, copy.deepcopy(index).threads) == (3, 3)
    assert index.search([3], 2).ids.tolist() == [1, 2]
    with pytest.raises(ValueError, match="threads must be"):
        index.threads = 0
    index.threads = None
    assert index.threads == build([[1]]).threads
