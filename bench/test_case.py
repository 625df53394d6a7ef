"""The runner: build the implementation, time the case, check the answers and save the record."""

import math
import re
from pathlib import Path

import pytest

from bench import arrays, machine, operations, oracle, query_type_operations, query_type_oracle
from bench.case_timer import BUDGET_SECONDS, CaseTimer
from bench.cases import EXACTKNN_IMPLEMENTATIONS, OPERATIONS_WITHOUT_ORACLE
from bench.implementations import import_implementation
from bench.results import Results
from bench.suites import SUITES
from bench.timing import time_call


class IndexCache:
    """Keeps the latest index, since adjacent cases usually share one."""

    key = implementation = None

    def get_implementation(self, name, case):
        if case.index_key != self.key:
            self.close()
            # An operation that builds its own index needs only a small one here.
            items = arrays.load_resident(case.data).items[: 100 if case.builds_index else None]
            self.build_seconds, self.implementation = time_call(
                import_implementation(name), items, case
            )
            self.key = case.index_key
            machine.evict_caches()  # Its first call allocates, which must not count as scratch.
            machine.reset_peak_memory()
            self.resident_bytes = machine.get_resident_bytes()
        return self.implementation

    def close(self):
        if self.implementation:
            self.implementation.close()
        self.key = self.implementation = None


@pytest.fixture(scope="session")
def index_cache():
    cache = IndexCache()
    yield cache
    cache.close()


def get_best_peer_seconds(results, option, case):
    """The best time of a peer in this run; infinite if this implementation must be fully timed."""
    tables = (table for table in SUITES[option.suite] if option.implementation in table.peers)
    is_required = any(target.case == case for table in tables for target in table.targets)
    if is_required or option.implementation in EXACTKNN_IMPLEMENTATIONS:
        return math.inf
    records = [results.get_record(option.suite, peer, case) for peer in case.peers]
    records = [record for record in records if record.get("run_id") == option.run_id]
    return min((record.get("seconds", math.inf) for record in records), default=math.inf)


def assert_uses_avx2(description):
    from numpy.lib.introspect import opt_func_info

    loops = {loop["current"] for ufunc in opt_func_info().values() for loop in ufunc.values()}
    assert not re.search("512|X86_V4|skylake", f"{description} {loops}", re.I), (description, loops)
    assert re.search("avx2|haswell", description, re.I), description


def test_case(case, request, index_cache):
    option = request.config.option
    name, results = option.implementation, Results(Path(option.results))
    sized_case = case.reduce_size() if option.quick else case
    if case.operation in query_type_oracle.OPERATIONS:
        operation_module, oracle_module = query_type_operations, query_type_oracle
    else:
        operation_module, oracle_module = operations, oracle
    if option.prepare:
        arrays.load_mapped(sized_case.data)
        if name:
            index_cache.get_implementation(name, sized_case).tune_for_recall(sized_case)
        elif case.operation not in OPERATIONS_WITHOUT_ORACLE:
            oracle_module.load_ground_truth(sized_case)
        return

    # If this test fails, the record without a time remains, and the report shows the failure.
    results.update(option.suite, name, {str(case): {"run_id": option.run_id}})
    implementation = index_cache.get_implementation(name, sized_case)
    if option.suite == "avx2":
        assert_uses_avx2(implementation.describe_library())
    benchmark = request.getfixturevalue("benchmark")
    budget_seconds = BUDGET_SECONDS / 50 if option.quick else BUDGET_SECONDS
    best_peer_seconds = get_best_peer_seconds(results, option, case)
    timer = CaseTimer(benchmark, implementation, sized_case, best_peer_seconds, budget_seconds)
    machine.reset_peak_memory()
    answers = getattr(operation_module, f"time_{case.operation}")(timer)

    record = timer.record | {"run_id": option.run_id, "library": implementation.describe_library()}
    is_exactknn = name in EXACTKNN_IMPLEMENTATIONS
    if name == "exactknn":
        peak_bytes = machine.get_resident_bytes("VmHWM")
        record["shape"] = implementation.items.shape
        record["memory_ratio"] = implementation.index.nbytes / implementation.items.nbytes
        record["scratch_bytes"] = max(peak_bytes - index_cache.resident_bytes, 0)
    if case.recall and is_exactknn:
        record["build_seconds"] = index_cache.build_seconds
    elif case.recall:
        record |= implementation.tune_for_recall(sized_case)
    if answers is not None and "recall" not in record:
        record["agreement"], is_exact = oracle_module.check_answers(sized_case, answers)
        assert is_exact or not is_exactknn, "the answer differs from the float64 ground truth"
    benchmark.extra_info.update(record)
    results.update(option.suite, name, {str(case): record})
