"""One pytest process times one implementation on one suite; ``python -m bench`` starts them."""

from bench import machine
from bench.cases import group_cases_by_implementation
from bench.suites import SUITES


def pytest_addoption(parser):
    parser.addoption("--suite", choices=list(SUITES), required=True)
    parser.addoption("--implementation")
    parser.addoption("--prepare", action="store_true", help="only fill the cache")
    parser.addoption("--results", required=True)
    parser.addoption("--run-id", required=True, help="shared by the processes that are compared")
    parser.addoption("--quick", action="store_true")


def pytest_generate_tests(metafunc):
    groups = group_cases_by_implementation(SUITES[metafunc.config.option.suite])
    if name := metafunc.config.option.implementation:
        cases = groups[name]
    else:
        cases = list({case: None for group in groups.values() for case in group})
    # -k accepts neither spaces nor '=', so "m=1" is selected as "m1_".
    ids = [str(case).replace("=", "").replace("%", "").replace(" ", "_") + "_" for case in cases]
    metafunc.parametrize("case", cases, ids=ids)


def pytest_benchmark_generate_machine_info():
    return {"machine": machine.describe()}  # The default takes a second in every process.


def pytest_benchmark_generate_commit_info():
    return {}
