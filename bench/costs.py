"""Measures the constants of cpp/plan/screen_costs.cpp: ``python -m bench.costs [BACKEND]``.

Each screen runs on Gaussian rows, on one thread, with a threshold that leaves no candidates. The
cost of one row is then fitted as ``value * dim + row + query_count * (product * dim + pair)``.
"""

import itertools
import sys
import timeit

import numpy as np

from bench import machine
from exactknn._backends.choice import choose_backend
from exactknn._backends.protocol import Filter, Items
from exactknn._core import PlanOverrides, ScreenId

COST_UNIT = 0.03e-9  # Seconds: about the time that one core takes to read a byte from memory.
VALUE_COUNT = 2**26  # Of the items, so that their codes do not fit the cache.
DIMS, QUERY_COUNTS = (32, 128, 512), (1, 8, 48, 240)
TERMS = ("value", "row", "product", "pair")


def create_scanner(backend, dim: int):
    items = np.random.default_rng(0).standard_normal((VALUE_COUNT // dim, dim), np.float32)
    codes = backend.create_codes(items[:256], "dot", len(items))
    codes.store(items, items, 0, machine.CORES)
    return backend.create_scanner(Items(items, "dot", codes), threads=1), items


def measure_row_cost(scanner, items: np.ndarray, query_count: int) -> float:
    unreachable = Filter(thresholds=np.full(query_count, 1e6))
    times = timeit.repeat(
        lambda: scanner.search_threshold(items[:query_count], 0, unreachable, None),
        number=1,
        repeat=3,
    )
    return min(times) / len(items) / COST_UNIT


def main() -> None:
    backend = choose_backend(sys.argv[1] if len(sys.argv) > 1 else None)
    # The levels are priced by the constants of int8 and int4, whose tiles they use.
    level_screens = (ScreenId.LEVELS4, ScreenId.LEVELS8)
    costs = {screen: [] for screen in backend._list_screens() if screen not in level_screens}
    for dim in DIMS:
        scanner, items = create_scanner(backend, dim)
        for screen, query_count in itertools.product(costs, QUERY_COUNTS):
            overridden = scanner._with_test_hooks(PlanOverrides(screen=screen))
            costs[screen].append(measure_row_cost(overridden, items, query_count))
    terms = np.array([(d, 1, m * d, m) for d, m in itertools.product(DIMS, QUERY_COUNTS)], float)
    print(f"{machine.describe()}, {backend.name}. In units of {COST_UNIT * 1e9:g} ns:\n")
    print(f"| screen | {' | '.join(TERMS)} |\n|---{'|---' * len(TERMS)}|")
    for screen, measured in costs.items():
        # Dividing by each measurement minimizes the relative error.
        fitted = np.linalg.lstsq(terms / np.array(measured)[:, None], np.ones(len(terms)))[0]
        print(f"| {screen.name.lower()} | {' | '.join(f'{value:.3g}' for value in fitted)} |")


if __name__ == "__main__":
    main()
