"""Layouts across compactions: they are kept, and their axes and codes reused while those fit."""

import numpy as np
import oracle
import pytest
from background_support import count_inline_compactions, get_snapshot, make_embeddings
from oracle import assert_same
from support import get_scanner, make_gaussian

from exactknn import NearestNeighbor, available_backends
from exactknn._storage import maintenance

CORE_BACKENDS = [name for name in available_backends() if name != "numba"]
pytestmark = pytest.mark.skipif(not CORE_BACKENDS, reason="Numba has no layout")

ROW_COUNT = 12_000
ITEMS, QUERIES = make_embeddings(ROW_COUNT), make_embeddings(20, seed=1)


def build_optimized(items, *arguments, **options):
    index = NearestNeighbor(items, *arguments, **options)
    index.optimize()
    assert get_snapshot(index).layout is not None
    return index


def assert_layout_gives_exact_answers(index, queries):
    from exactknn._core import PlanOverrides, RowOrder

    ids = index.ids
    expected = oracle.search(index.get(ids), queries, 10, index.measure, ids=ids)
    scanner = get_scanner(index)._with_test_hooks(PlanOverrides(row_order=RowOrder.LAYOUT))
    assert_same(scanner.search_top_k(queries, 10, None, None)[:2], expected)
    for row in range(3):  # A single query reads only the coarse codes.
        found = scanner.search_top_k(queries[row], 10, None, None)[:2]
        assert_same(found, [field[row] for field in expected])


@pytest.mark.parametrize("backend", CORE_BACKENDS)
@pytest.mark.parametrize("dim", [3, 70, 600])
def test_compaction_keeps_the_layout(backend, tasks, measure, rng, dim):
    items, new_items = make_embeddings(ROW_COUNT, dim), make_embeddings(1200, dim, seed=2)
    items[:200] = items[0]
    items[200:203] *= np.float32([[0], [1e30], [1e-30]])
    index = build_optimized(items, measure, backend=backend)
    index.remove(np.arange(300, 3300, 7))
    index.upsert(new_items[:1000], rng.permutation(np.arange(4000, ROW_COUNT))[:1000])
    item_count = len(index)
    tasks.run_until("publish")
    index.add(new_items[1000:])
    tasks.run_to_end()
    assert (get_snapshot(index).layout.row_count, count_inline_compactions(index)) == (
        item_count,
        0,
    )
    assert_layout_gives_exact_answers(index, np.concatenate([new_items[::20], items[3::200]]))


def is_layout_reused(items, previous):
    """A forced number of levels changes the size of a layout only if it is built from scratch."""
    from exactknn._core import LayoutOverrides

    overrides = LayoutOverrides(always_builds=True, maximizes_level_count=True)
    scanner = get_scanner(NearestNeighbor(items, "l2"))._with_test_hooks(layout=overrides)
    layout = scanner.build_layout(1, None, previous, np.full(len(items), -1))
    return layout.nbytes != scanner.build_layout(1, None).nbytes


@pytest.mark.parametrize(
    ("items", "is_reused"),
    [
        (make_embeddings(ROW_COUNT, seed=3), True),
        (make_embeddings(20_000, seed=3), True),
        (make_embeddings(30_000, seed=3), False),
        (ITEMS[:5000], False),
        (ITEMS + 1, False),
        (ITEMS * 3, False),
        (np.concatenate([ITEMS[:9000], ITEMS[9000:, ::-1]]), False),
    ],
    ids=["resampled", "grown", "doubled", "halved", "shifted", "scaled", "partly rotated"],
)
def test_axes_are_reused_unless_the_rows_have_drifted(items, is_reused):
    previous = get_snapshot(build_optimized(ITEMS, "l2")).layout
    assert is_layout_reused(items, previous) == is_reused


def test_gradual_growth_adds_up():
    items = make_embeddings(30_000)
    first = get_snapshot(build_optimized(items[:ROW_COUNT], "l2")).layout
    second = get_scanner(NearestNeighbor(items[:20_000], "l2")).build_layout(1, None, first)
    assert not is_layout_reused(items, second)


def test_mismatched_previous_layout_is_rejected():
    previous = get_snapshot(build_optimized(ITEMS, "l2")).layout
    with pytest.raises(ValueError, match="dim or measure"):
        get_scanner(NearestNeighbor(ITEMS, "dot")).build_layout(1, None, previous)
    with pytest.raises(ValueError, match=r"previous_rows\.size \(5\)"):
        get_scanner(NearestNeighbor(ITEMS, "l2")).build_layout(1, None, previous, np.arange(5))


@pytest.mark.parametrize("step", ["copy", "replay", "publish"])
def test_optimize_during_a_compaction_keeps_its_layout(tasks, step):
    index = NearestNeighbor(ITEMS)
    index.remove(range(1000))
    tasks.run_until(step)
    index.upsert(QUERIES, range(5000, 5020))
    index.optimize()
    tasks.run_to_end()
    assert ROW_COUNT - 1000 <= get_snapshot(index).layout.row_count < ROW_COUNT
    assert_layout_gives_exact_answers(index, QUERIES)


@pytest.mark.parametrize("compaction_count", [1, 2])
def test_compactions_during_optimize_do_not_discard_its_layout(
    tasks, monkeypatch, compaction_count
):
    index, publish_layout = NearestNeighbor(ITEMS), maintenance.MaintenanceScheduler._publish_layout
    expected_row_count = ROW_COUNT - 1000 * compaction_count

    def compact_and_publish(*arguments):
        if len(index) > expected_row_count:
            index.remove(index.ids[:1000])
            tasks.run_to_end()
        return publish_layout(*arguments)

    monkeypatch.setattr(maintenance.MaintenanceScheduler, "_publish_layout", compact_and_publish)
    index.optimize()
    assert get_snapshot(index).layout.row_count == expected_row_count


def test_few_long_rows_are_declined_without_a_build():
    index = NearestNeighbor(make_gaussian(2100, 4096) / np.sqrt(np.float32(1 + np.arange(4096))))
    assert get_scanner(index).estimate_amortization(1) == 0
    index.optimize()
    assert get_snapshot(index).layout is None


@pytest.mark.parametrize("items", [ITEMS, make_gaussian(4000, 64)], ids=["built", "declined"])
def test_optimize_has_nothing_to_do_after_one_add(monkeypatch, items):
    index, layouts = NearestNeighbor(items), []
    index.optimize()
    monkeypatch.setattr(
        maintenance.MaintenanceScheduler, "_publish_layout", lambda *call: not layouts.append(call)
    )
    index.add(items[0])
    index.optimize()
    assert not layouts
    index.add(items[: len(items) // 6])
    index.optimize()
    assert len(layouts) == 1
