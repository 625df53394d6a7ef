"""Times a case within a time budget, in the implementation's fastest configuration."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from bench import arrays, machine
from bench.cases import BenchmarkCase
from bench.implementations import Implementation
from bench.results import Record
from bench.timing import time_call

BUDGET_SECONDS = 0.3  # The total duration of a case's timed calls.
ELIMINATION_RATIO = 3  # A peer whose probe is this many times slower than the best is not timed.
SINGLE_CALL_SECONDS = 0.5  # A call that takes longer is timed only once.


@dataclass
class CaseTimer:
    benchmark: Any  # pytest-benchmark's fixture.
    implementation: Implementation
    case: BenchmarkCase
    best_peer_seconds: float  # Infinite if this implementation must not be eliminated.
    budget_seconds: float
    record: Record = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.items, self.queries = arrays.load_resident(self.case.data)
        self._setup = machine.evict_caches if self.case.cold else None  # Untimed, before each call.
        self._setup_seconds = 0.0

    def _time_probe(self, call: Callable[[Any], Any], argument: Any) -> float:
        if self._setup:
            self._setup_seconds = time_call(self._setup).seconds
        return time_call(call, argument).seconds

    def _configure(self, method: str, threads: int) -> None:
        self.implementation.configure(method, threads)
        self.record["configuration"] = f"{method} x{threads}".strip()

    def _select_configuration(
        self, call: Callable[[Any], Any], probe_inputs: Sequence[Any], scale: float
    ) -> float:
        """Applies the fastest configuration, and returns its estimated seconds for a full call."""
        best_times, arguments, budget = {}, itertools.cycle(probe_inputs), self.budget_seconds
        for configuration in self.implementation.list_configurations(self.case):
            self._configure(*configuration)
            # The first call includes page faults and thread start-up, so repeat it unless slow.
            times = [self._time_probe(call, next(arguments))]
            best_so_far = min([self.best_peer_seconds / scale, *best_times.values()])
            if times[0] < min(max(budget, ELIMINATION_RATIO * best_so_far), 4 * budget):
                times.append(self._time_probe(call, next(arguments)))
            while sum(times[1:] or times) + self._setup_seconds * len(times) < budget / 10:
                times.append(self._time_probe(call, next(arguments)))
            best_times[configuration] = min(times)
        fastest = min(best_times, key=best_times.get)
        self._configure(*fastest)
        return best_times[fastest] * scale

    def time_repeatedly(
        self,
        call: Callable[[Any], Any],
        inputs: Sequence[Any] = (None,),
        probe_inputs: Sequence[Any] = (),
        scale: float = 1,
        single_call_seconds: float = SINGLE_CALL_SECONDS,
    ) -> Any:
        """Records the median time over rotating ``inputs``, and returns the result for the first.

        ``probe_inputs`` are ``scale`` times smaller than ``inputs``, and select the configuration.
        Returns None if the probe eliminates the implementation.
        """
        estimate = self._select_configuration(call, probe_inputs or inputs, scale)
        if estimate > max(ELIMINATION_RATIO * self.best_peer_seconds, self.budget_seconds / 10):
            self.record |= {"seconds": estimate, "eliminated": True}
            return None
        rounds = min(round(self.budget_seconds / (estimate + self._setup_seconds)), 20_000)
        rounds = 1 if estimate > single_call_seconds else max(rounds, 9 if self._setup else 3)
        # The rotation ends on inputs[0], since only the last call's result is returned.
        arguments = iter([inputs[offset % len(inputs)] for offset in range(1 - rounds, 1)])
        return self._time_rounds(lambda: call(next(arguments)), rounds)

    def time_once(self, call: Callable[[], Any]) -> Any:
        """Records one call that is too slow to probe, or that modifies the index."""
        self._configure(*self.implementation.list_configurations(self.case)[0])
        return self._time_rounds(call, 1)

    def _time_rounds(self, call: Callable[[], Any], rounds: int) -> Any:
        result = self.benchmark.pedantic(call, setup=self._setup, rounds=rounds)
        self.record |= {"seconds": self.benchmark.stats["median"], "rounds": rounds}
        return result
