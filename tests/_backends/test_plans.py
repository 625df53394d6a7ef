"""Runs every screen with every row source, reduction and thread split, by overriding the plan.

Each test checks the results against the oracle, and that the combinations that it names ran in
one search, not only each of their parts in some search.
"""

import dataclasses
import functools
import itertools
from typing import NamedTuple

import numpy as np
import pytest
import scanner_checks
from scanner_checks import FILTER_COMBINATIONS, make_items, make_problem

from exactknn._backends.choice import choose_backend
from exactknn._numeric.metrics import MEASURES

pytest.importorskip("exactknn._core", exc_type=ImportError)

from exactknn._core import (
    AllowStrategy,
    CodeSource,
    LayoutOverrides,
    PlanOverrides,
    ReductionKind,
    RowOrder,
    RowSourceKind,
    ScreenId,
    ThreadSplit,
    list_instruction_sets,
)

ROW_COUNT = 460
TAIL_ROW_COUNT = 150  # The rows that are added after the layout is built.
BACKENDS = list_instruction_sets()
PLAIN_CODE_SCREENS = {ScreenId.INT4, ScreenId.INT7, ScreenId.INT8}
ALL_SCREENS = [
    (name, screen) for name in BACKENDS for screen in choose_backend(name)._list_screens()
]
STORED_ORDER_SCREENS = [
    (name, screen)
    for name, screen in ALL_SCREENS
    if screen not in (ScreenId.LEVELS4, ScreenId.LEVELS8)
]
MANY_LEVELS = LayoutOverrides(always_builds=True, maximizes_level_count=True)
LEADING_AXES = LayoutOverrides(always_builds=True, encodes_all_axes=False)


class Combination(NamedTuple):
    """The parts of a plan that ran together in one search."""

    screen: ScreenId
    source: RowSourceKind
    reduction: ReductionKind
    thread_split: ThreadSplit
    allow: AllowStrategy
    allow_is_per_query: bool
    code_source: CodeSource


def take_combinations(scanner):
    """The combinations that have run on ``scanner`` since the last call."""
    return {
        Combination(
            screen,
            source,
            executed.plan.reduction,
            executed.plan.thread_split,
            executed.plan.allow,
            executed.plan.allow_is_per_query,
            executed.plan.code_source,
        )
        for executed in scanner._take_executed_plans()
        for source, screen in executed.scans
    }


@functools.lru_cache(1)
def create_problem(seed, dim):
    """A batch of unique queries. Even seeds give rows with many ties, and tombstones."""
    has_ties = seed % 2 == 0
    problem = make_problem(
        ROW_COUNT,
        dim,
        14,
        MEASURES[seed % len(MEASURES)],
        custom_ids=seed % 4 < 2,
        tombstones=has_ties,
        ties=has_ties,
        seed=seed,
    )
    if has_ties:
        return problem
    # Decaying variances, and two distant clusters, let the levels and the tree prune rows.
    deviations, cluster_offset = 0.8 ** np.arange(dim), 500 * (seed % 4 == 1)
    vectors = problem.vectors * deviations + cluster_offset * (np.arange(ROW_COUNT) % 2)[:, None]
    vectors[7] *= 1e20  # Too large for the layout to bound.
    return dataclasses.replace(
        problem, vectors=np.float32(vectors), queries=problem.queries * deviations
    )


def derive_seed(*parameters):
    """Distributes the measures and the kinds of data over the test cases."""
    return sum(map(ord, "".join(map(str, parameters)))) % 12


def create_items_with_layout(backend_name, problem, layout_overrides):
    items = make_items(backend_name, problem)
    leading_items = items._replace(vectors=items.vectors[:-TAIL_ROW_COUNT])
    scanner = choose_backend(backend_name).create_scanner(leading_items, threads=2)
    layout = scanner._with_test_hooks(layout=layout_overrides).build_layout(2, None)
    if (tail_codes := layout.create_tail_codes(items.codes)) is not None:
        tail_codes.store(items.vectors[-TAIL_ROW_COUNT:], items.vectors, layout.row_count, 1)
    return items._replace(layout=layout, codes=tail_codes or items.codes)


def check_all_reductions(backend_name, items, problem, **overrides):
    """Checks every kind of search under ``overrides``. Returns the combinations that ran."""
    default_scanner = choose_backend(backend_name).create_scanner(items, threads=3)
    scanner = default_scanner._with_test_hooks(PlanOverrides(**overrides))
    filters = [set(), {"thresholds"}, {"labels"}, *FILTER_COMBINATIONS[problem.seed % 23 :: 23]]
    for allow in ("mask", "per_query_rows"):
        filters += [{allow}, {allow, "thresholds"}, {allow, "labels"}]
    for check in scanner_checks.FILTERED_CHECKS:
        check(scanner, problem, filters)
    scanner_checks.check_pairs(scanner, problem, degrees=[2])
    scanner_checks.check_components(scanner, problem, degrees=[0.6])
    combinations = take_combinations(scanner)
    for reduction in (ReductionKind.TOP_K, ReductionKind.SYMMETRIC):
        scanner = default_scanner._with_test_hooks(PlanOverrides(reduction=reduction, **overrides))
        scanner_checks.check_neighbors(scanner, problem, [set()], all_rows=True)
        combinations |= take_combinations(scanner)
    return combinations


def list_expected_searches(allow):
    """Yields (reduction, allow, allow_is_per_query) for the searches of check_all_reductions.

    The symmetric reduction is not included, because it has conditions of its own.
    """
    shared_forms = [(AllowStrategy.UNRESTRICTED, False), (allow, False)]
    for name in ("TOP_K", "DISTINCT", "THRESHOLD", "RANK"):
        for form in (*shared_forms, (allow, True)):
            yield ReductionKind[name], *form
    for name, form in itertools.product(("PAIRS", "COMPONENTS"), shared_forms):
        yield ReductionKind[name], *form


@pytest.mark.parametrize("thread_split", ThreadSplit)
@pytest.mark.parametrize(
    ("allow", "has_codes"),
    [(AllowStrategy.MASK, True), (AllowStrategy.GATHER, True), (AllowStrategy.GATHER, False)],
    ids=["mask", "gather", "gather without codes"],
)
@pytest.mark.parametrize(("backend_name", "screen"), STORED_ORDER_SCREENS)
def test_screen_runs_with_each_reduction_in_stored_order(
    backend_name, screen, allow, has_codes, thread_split
):
    problem = create_problem(derive_seed(backend_name, screen, allow, has_codes, thread_split), 37)
    executed = check_all_reductions(
        backend_name,
        make_items(backend_name, problem, has_codes),
        problem,
        screen=screen,
        allow=allow,
        thread_split=thread_split,
        encodes_upfront=not has_codes,
    )

    def expect(reduction, strategy, is_per_query):
        if has_codes and strategy != AllowStrategy.GATHER:
            code_source = CodeSource.STORED
        elif not has_codes and screen in PLAIN_CODE_SCREENS and not is_per_query:
            code_source = CodeSource.ENCODED_UPFRONT
        else:
            code_source = CodeSource.UNAVAILABLE
        source = RowSourceKind.SEQUENTIAL
        return Combination(
            screen, source, reduction, thread_split, strategy, is_per_query, code_source
        )

    expected = {expect(*search) for search in list_expected_searches(allow)}
    if has_codes:
        expected.add(expect(ReductionKind.SYMMETRIC, AllowStrategy.UNRESTRICTED, False))
    assert executed == expected


@pytest.mark.parametrize(
    ("source", "thread_split"),
    [
        (RowSourceKind.TREE, ThreadSplit.QUERIES),
        (RowSourceKind.TREE, ThreadSplit.ITEMS),
        (RowSourceKind.UNPRUNED_TREE, ThreadSplit.QUERIES),
    ],
)
@pytest.mark.parametrize(("backend_name", "screen"), ALL_SCREENS)
def test_screen_runs_with_each_reduction_on_a_layout(backend_name, screen, source, thread_split):
    problem = create_problem(derive_seed(backend_name, screen, source, thread_split), 37)
    executed = check_all_reductions(
        backend_name,
        create_items_with_layout(backend_name, problem, MANY_LEVELS),
        problem,
        screen=screen,
        row_order=RowOrder.LAYOUT,
        layout_source=source,
        allow=AllowStrategy.MASK,
        thread_split=thread_split,
    )
    # Only the rows after the layout use the stored codes.
    expected = {
        Combination(screen, source, reduction, thread_split, *form, CodeSource.STORED)
        for reduction, *form in list_expected_searches(AllowStrategy.MASK)
    }
    # A symmetric search cannot skip blocks.
    symmetric = (RowSourceKind.UNPRUNED_TREE, ReductionKind.SYMMETRIC, thread_split)
    expected.add(
        Combination(screen, *symmetric, AllowStrategy.UNRESTRICTED, False, CodeSource.STORED)
    )
    tree_sources = (RowSourceKind.TREE, RowSourceKind.UNPRUNED_TREE)
    assert {ran for ran in executed if ran.source in tree_sources} == expected


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    ("dim", "layout_overrides", "screen", "source"),
    [
        (3, LayoutOverrides(always_builds=True), ScreenId.FLOAT32, RowSourceKind.TREE),
        (50, MANY_LEVELS, ScreenId.LEVELS4, RowSourceKind.TREE),
        (300, LEADING_AXES, ScreenId.LEVELS8, RowSourceKind.UNPRUNED_TREE),
    ],
    ids=["unrotated", "all axes", "leading axes"],
)
def test_each_kind_of_layout_supports_each_measure(seed, dim, layout_overrides, screen, source):
    problem = create_problem(seed, dim)
    items = create_items_with_layout(BACKENDS[0], problem, layout_overrides)
    assert (items.layout.create_tail_codes(items.codes) is not None) == (dim == 50)
    overrides = PlanOverrides(row_order=RowOrder.LAYOUT, screen=screen, layout_source=source)
    scanner = (
        choose_backend(BACKENDS[0]).create_scanner(items, threads=2)._with_test_hooks(overrides)
    )
    for check in scanner_checks.FILTERED_CHECKS:
        check(scanner, problem, [set(), {"thresholds"}, {"cursors"}])
        executed_plans = scanner._take_executed_plans()
        assert executed_plans
        assert all((source, screen) in executed.scans for executed in executed_plans)


@pytest.mark.parametrize("backend_name", BACKENDS)
def test_scan_escalates_when_a_screen_prunes_too_few_rows(backend_name):
    problem = make_problem(6000, 24, 8, "l2", ties=False)
    cluster_offsets = 1e6 * np.sign(problem.vectors[:, :1])
    problem = dataclasses.replace(
        problem, vectors=problem.vectors + cluster_offsets, queries=problem.queries + 1e6
    )
    scanner = choose_backend(backend_name).create_scanner(
        make_items(backend_name, problem), threads=1
    )
    scanner = scanner._with_test_hooks(PlanOverrides(screen=ScreenId.INT4, allows_escalation=True))
    scanner_checks.check_top_k(scanner, problem, [set()])
    (executed,) = scanner._take_executed_plans()
    screens = [screen for _, screen in executed.scans]
    assert screens[:3] == [ScreenId.INT4, ScreenId.INT8, ScreenId.FLOAT32]


def test_executed_plan_prints_its_decisions():
    problem = make_problem(200, 8, 3, "dot", ties=False)
    scanner = choose_backend(BACKENDS[0]).create_scanner(
        make_items(BACKENDS[0], problem), threads=2
    )
    overrides = PlanOverrides(screen=ScreenId.FLOAT32, thread_split=ThreadSplit.ITEMS)
    scanner = scanner._with_test_hooks(overrides)
    scanner.search_top_k(problem.queries, 5, None, None)
    summary, stage, scan = repr(*scanner._take_executed_plans()).splitlines()
    assert summary.startswith(
        "reduction=top_k row_order=stored allow=unrestricted code_source=unavailable "
        "thread_split=items thread_count=2 "
    )
    assert stage.startswith("  positions [0, 200): source=sequential screen=float32 cost=")
    assert scan == "  executed: source=sequential screen=float32"
