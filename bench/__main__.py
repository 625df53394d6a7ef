"""Run benchmark suites, and print their ratio tables as Markdown."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from bench import machine, report
from bench.cases import (
    APPROXIMATE_IMPLEMENTATIONS,
    EXACTKNN_IMPLEMENTATIONS,
    group_cases_by_implementation,
)
from bench.implementations import CLASS_PATHS
from bench.machine import PROJECT_DIRECTORY, make_environment
from bench.results import DEFAULT_RESULTS_DIRECTORY, Results
from bench.suites import SUITES

NO_TESTS_COLLECTED = 5  # pytest's exit code.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"all, or of {', '.join(SUITES)} (headline)")
    add("-k", metavar="EXPR", default="", help="select cases as pytest does: 'minilm and m16_'")
    add(
        "--only",
        metavar="NAME",
        action="append",
        choices=CLASS_PATHS,
        help="time only this implementation, and use the saved times of the others",
    )
    add("--quick", action="store_true", help="test the harness at small sizes")
    add("--prepare", action="store_true", help="only fill the cache: data, answers, indexes")
    add("--report", action="store_true", help="only print the saved results")
    add("--chart", action="store_true", help="only draw docs/speed.png from the saved results")
    add("--docs", action="store_true", help="only rewrite the tables of docs/benchmarks.md")
    add(
        "--results",
        type=Path,
        metavar="DIRECTORY",
        help=f"where results are stored ({DEFAULT_RESULTS_DIRECTORY})",
    )
    args = parser.parse_args()
    args.suites = list(SUITES) if args.suites == ["all"] else args.suites or ["headline"]
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"suites are {', '.join(SUITES)}; got {', '.join(sorted(unknown))}")
    default = DEFAULT_RESULTS_DIRECTORY / "quick" if args.quick else DEFAULT_RESULTS_DIRECTORY
    args.results = (args.results or default).resolve()
    return args


def run_process(args: argparse.Namespace, suite: str, name: str, run_id: str = "") -> bool:
    """Times the implementation ``name``, and returns whether it succeeded.

    Without ``run_id`` it only fills the cache: with the data and the expected answers if ``name``
    is empty, or else with that implementation's indexes.
    """
    raw_results_path = args.results / suite / f"{name}.raw.json"
    command = [
        *(sys.executable, "-m", "pytest", "bench/test_case.py", "-q", "-ppytest_benchmark.plugin"),
        *(f"--suite={suite}", f"--implementation={name}", "-k", args.k),
        *(f"--results={args.results}", f"--run-id={run_id}"),
        f"--benchmark-json={raw_results_path}" if run_id else "--prepare",
        *["--quick"] * args.quick,
    ]
    start, environment = time.perf_counter(), make_environment(name, suite)
    process = subprocess.run(
        command, cwd=PROJECT_DIRECTORY, env=environment, capture_output=True, text=True
    )
    message = f"{suite}: {name or 'data'} {time.perf_counter() - start:.0f} s"
    if not (passed := process.returncode in (0, NO_TESTS_COLLECTED)):
        message += f", exit code {process.returncode}\n{process.stdout}{process.stderr}"
    print(message, file=sys.stderr, flush=True)
    return passed


def run_suite(args: argparse.Namespace, results: Results, suite: str) -> bool:
    cases_by_name = group_cases_by_implementation(SUITES[suite])
    names = [name for name in CLASS_PATHS if name in cases_by_name]
    cached_names = ["", *(name for name in names if name in APPROXIMATE_IMPLEMENTATIONS)]
    prepared = all(run_process(args, suite, name) for name in cached_names)
    if not prepared or args.prepare:
        return prepared
    run_id = time.strftime("%Y-%m-%dT%H:%M:%S")
    results.update(suite, "machine", {"machine": machine.describe(), "quick": args.quick})
    # exactknn runs between the peers that are usually fastest, to limit the effect of drift in the
    # machine's speed.
    names.sort(key=lambda name: (name != "faiss", name not in EXACTKNN_IMPLEMENTATIONS))
    selected = [name for name in names if name in (args.only or names)]
    statuses = [run_process(args, suite, name, run_id) for name in selected]
    return all(statuses)


def main() -> int:
    args = parse_arguments()
    results, passed = Results(args.results), True
    if args.chart:
        from bench.chart import draw_chart

        draw_chart(results, PROJECT_DIRECTORY / "docs" / "speed.png")
    if args.docs:
        report.update_page(PROJECT_DIRECTORY / "docs" / "benchmarks.md", results)
    if args.chart or args.docs:
        return 0
    for suite in args.suites:
        if not args.report:
            passed &= run_suite(args, results, suite)
        if not args.prepare:
            print(f"### {suite}\n\n{report.format_suite(results, suite)}\n", flush=True)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
