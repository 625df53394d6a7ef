"""Time this exactknn against a baseline version, interleaved, and check that the answers are equal.

A round starts a new process for each version, since a process's memory placement biases all of its
times. It times each case in pairs of samples, one from each process, in alternating order, so that
drift in the machine's speed affects both. The round's ratio for the case is the median over those
pairs. The report gives the median and the range of that ratio over the rounds.
"""

import argparse
import itertools
import pickle
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

from bench import arrays, machine
from bench.cases import EDIT_OPERATIONS, BenchmarkCase
from bench.formatting import format_duration, format_table
from bench.machine import PROJECT_DIRECTORY, make_environment
from bench.regression.cases import DATA_BY_NAME, list_cases
from bench.suites.common import HEADLINE_DATA

SAMPLE_SECONDS = 0.01  # A sample repeats a short call for about this long.
MAX_CALLS_PER_SAMPLE = 1000  # Also keeps a round's edits within their 10,000 distinct ids.
CASE_SECONDS = 0.2  # A round starts no further pair of samples for a case after this long.
MAX_PAIRS_PER_CASE = 6
PAUSE_SECONDS = 0.002  # Before each sample, so that the other process's threads stop spinning.
MIN_ROUNDS = 4
TOLERANCE = 1.02  # A case is marked if every round differs by more than this factor.


class Install(NamedTuple):
    """How to start a process that imports one version."""

    interpreter: str
    environment: dict[str, str]


class Sample(NamedTuple):
    """Seconds per call for the two versions, and ``current / baseline``."""

    current: float
    baseline: float
    ratio: float


class WorkerProcess:
    """The parent's end of the pipes to a `bench.regression.worker`."""

    def __init__(self, process: subprocess.Popen) -> None:
        self._process = process

    def send(self, method_name: str, *arguments: Any) -> None:
        pickle.dump((method_name, arguments), self._process.stdin)
        self._process.stdin.flush()

    def receive(self) -> Any:
        if not self._process.stdout.peek(1):
            sys.exit(f"{self._process.args[0]}: a worker exited with code {self._process.wait()}")
        return pickle.load(self._process.stdout)

    def call(self, method_name: str, *arguments: Any) -> Any:
        self.send(method_name, *arguments)
        return self.receive()


@contextmanager
def start_workers(installs: Sequence[Install]) -> Iterator[list[WorkerProcess]]:
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        processes = (
            subprocess.Popen(
                [interpreter, "-m", "bench.regression.worker"],
                cwd=PROJECT_DIRECTORY,
                env=environment,
                **pipes,
            )
            for interpreter, environment in installs
        )
        yield [WorkerProcess(stack.enter_context(process)) for process in processes]


def make_baseline_install(path: Path) -> Install:
    environment = make_environment()
    if path.is_dir():
        return Install(sys.executable, environment | {"PYTHONPATH": str(path.resolve())})
    environment.pop("PYTHONPATH", None)  # It may point to the current version.
    return Install(str(path.absolute()), environment)  # Not resolved: a venv's python is a symlink.


def describe_installs(installs: Sequence[Install], baseline_path: Path) -> str:
    """Exits unless the baseline is imported from ``baseline_path`` and uses the same backend."""
    with start_workers(installs) as workers:
        (directory, backend), (baseline_directory, baseline_backend) = (
            worker.call("describe_install") for worker in workers
        )
    if baseline_path.is_dir() and Path(baseline_directory).parent != baseline_path.resolve():
        sys.exit(f"the baseline imports {baseline_directory}, not exactknn from {baseline_path}")
    if backend != baseline_backend:
        sys.exit(f"the backend is {backend}, but the baseline's is {baseline_backend}")
    return f"Current: {directory}. Baseline: {baseline_directory}. Backend: {backend}."


def time_pair(
    workers: Sequence[WorkerProcess], case: BenchmarkCase, call_count: int, baseline_first: bool
) -> Sample:
    measurements = {}
    for worker in reversed(workers) if baseline_first else workers:
        time.sleep(PAUSE_SECONDS)
        if call_count > 1 and not case.cold:  # Refills the caches that the other process evicted.
            worker.call("time_calls", call_count // 4 + 1)
        measurements[worker] = worker.call("time_calls", call_count)
    current, baseline = (measurements[worker] for worker in workers)
    if current.result != baseline.result:
        sys.exit(f"{case}: the answer differs from the baseline's")
    return Sample(current.seconds, baseline.seconds, current.seconds / baseline.seconds)


def compute_medians(samples: Sequence[Sample]) -> Sample:
    return Sample(*map(median, zip(*samples, strict=True)))


def time_case(workers: Sequence[WorkerProcess], case: BenchmarkCase, round_index: int) -> Sample:
    for worker in workers:
        worker.send("prepare_case", case)
    for worker in workers:
        worker.receive()
    orders = (index % 2 == 1 for index in itertools.count(round_index))

    # The first pair is the warm-up, or the only sample of a call that takes the whole budget. A
    # first build is never a sample: its time varies fivefold with the cost of its page faults.
    sample = time_pair(workers, case, 1, next(orders))
    if sample.current + sample.baseline > CASE_SECONDS and case.operation != "build":
        return sample
    deadline, samples = time.monotonic() + CASE_SECONDS, []
    has_setup = case.cold or case.operation in ("first_query", "optimize")
    while len(samples) < MAX_PAIRS_PER_CASE and (len(samples) < 2 or time.monotonic() < deadline):
        call_count = int(SAMPLE_SECONDS / max(sample.current, sample.baseline))
        call_count = 1 if has_setup else min(max(call_count, 1), MAX_CALLS_PER_SAMPLE)
        samples.append(sample := time_pair(workers, case, call_count, next(orders)))
    return compute_medians(samples)


def run_rounds(
    installs: Sequence[Install], cases: Sequence[BenchmarkCase], budget_seconds: float
) -> list[list[Sample]]:
    """Each round's sample of each case, from the round count nearest to ``budget_seconds``.

    The count is even, so that each version runs first equally often.
    """
    rounds, start, elapsed = [], time.monotonic(), 0.0
    while (
        len(rounds) < MIN_ROUNDS
        or len(rounds) % 2
        or elapsed + elapsed / len(rounds) < budget_seconds
    ):
        with start_workers(installs) as workers:
            rounds.append([time_case(workers, case, len(rounds)) for case in cases])
        elapsed = time.monotonic() - start
        print(f"round {len(rounds)} ended at {elapsed:.0f} s", file=sys.stderr, flush=True)
    return rounds


def format_report(cases: Sequence[BenchmarkCase], rounds: Sequence[Sequence[Sample]]) -> str:
    rows, median_ratios = [], []
    for case, samples in zip(cases, zip(*rounds, strict=True), strict=True):
        current, baseline, ratio = compute_medians(samples)
        ratios = [sample.ratio for sample in samples]
        low, high = min(ratios), max(ratios)
        verdict = "**slower**" if low > TOLERANCE else "faster" if high < 1 / TOLERANCE else ""
        times = map(format_duration, (current, baseline))
        rows.append([str(case), *times, f"{ratio:.3f}", f"{low:.2f} to {high:.2f}", verdict])
        median_ratios.append(ratio)
    header = ["case", "current", "baseline", "current / baseline", "range", "in every round"]
    return (
        f"{format_table(header, rows)}\n\n{len(rounds)} rounds, with equal answers. "
        f"Geometric mean of the ratios: {geometric_mean(median_ratios):.3f}."
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.regression", description=__doc__)
    add = parser.add_argument
    add("baseline", type=Path, help="a directory that contains exactknn/, or a Python interpreter")
    default_data = [data.source for data in HEADLINE_DATA]
    add("--data", nargs="*", choices=DATA_BY_NAME, default=default_data, help="the data sets")
    add("--k", nargs="+", type=int, default=[10, 100], help="the k of the searches (10 100)")
    add("--match", metavar="REGEX", default="", help="select cases by name: 'xlmr.*optimized'")
    add("--seconds", type=float, default=240, help=f"the duration (240), or {MIN_ROUNDS} rounds")
    add("--quick", action="store_true", help="test the harness at small sizes")
    args = parser.parse_args()
    if not args.baseline.exists():
        parser.error(f"the baseline {args.baseline} does not exist")
    return args


def main() -> None:
    args = parse_arguments()
    cases = [case for case in list_cases(args.data, args.k) if re.search(args.match, str(case))]
    if not cases:
        sys.exit(f"no case matches {args.match!r}")
    if args.quick:
        # An edit case keeps its rows, since each edit needs an id of its own.
        cases = [
            case if case.operation in EDIT_OPERATIONS else case.reduce_size() for case in cases
        ]
    installs = Install(sys.executable, make_environment()), make_baseline_install(args.baseline)
    description = describe_installs(installs, args.baseline)
    for case in cases:
        arrays.load_mapped(case.data)  # Fills the cache, which the workers only read.
    rounds = run_rounds(installs, cases, 0 if args.quick else args.seconds)
    note = " Reduced sizes: these times are not meaningful." * args.quick
    print(f"{format_report(cases, rounds)}\n\n{machine.describe()}. {description}{note}")


if __name__ == "__main__":
    main()
