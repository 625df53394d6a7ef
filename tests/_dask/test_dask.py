"""exactknn.dask on a cluster of two worker processes on loopback."""

import os
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import CancelledError

import numpy as np
import pytest
import scanner_checks

from exactknn import MISSING, ById, NearestNeighbor
from exactknn._api.searcher import PADDING_RANK

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
psutil = pytest.importorskip("psutil")

from exactknn._dask import operations  # noqa: E402
from exactknn._dask.shard import Shard  # noqa: E402
from exactknn._storage.maintenance import MaintenanceScheduler  # noqa: E402
from exactknn.dask import ShardedNearestNeighbor  # noqa: E402

RNG = np.random.default_rng(0)
ITEMS = RNG.integers(-2, 3, (600, 4)).astype(np.float32)  # Many ties, also across shards.
ITEMS[[5, 400]] = 0
QUERIES = RNG.normal(size=(7, 4))
CHUNKS = ((250, 0, 3, 147, 200), (3, 1))
LOOPBACK_OPTIONS = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def shared_client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(shared_client):
    shared_client.wait_for_workers(2, timeout=60)
    return shared_client


@pytest.fixture
def in_process_client():
    """A worker in this process, so that its warnings are captured and its code can be patched."""
    with distributed.Client(
        processes=False, n_workers=1, set_as_default=False, **LOOPBACK_OPTIONS
    ) as client:
        yield client


def build_sharded_index(client, measure="l2", items=ITEMS, **options):
    return ShardedNearestNeighbor(da.from_array(items, CHUNKS), measure, client=client, **options)


def assert_results_equal(actual, expected):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array, strict=True)


def get_shard_workers(client, index):
    return {
        key: tuple(workers) for key, workers in client.who_has(list(index._cluster.spans)).items()
    }


def get_shard_worker_pid(client, index):
    worker = next(iter(get_shard_workers(client, index).values()))[0]
    return client.run(os.getpid, workers=[worker])[worker]


@pytest.mark.parametrize("measure", ["cosine", "dot", "l2"])
def test_results_are_bit_identical_to_single_index(client, measure):
    index, reference = build_sharded_index(client, measure), NearestNeighbor(ITEMS, measure)
    initial_workers = get_shard_workers(client, index)
    best = reference.search(QUERIES, 20).ids
    for options in (
        {},
        {"k": 0},
        {"k": None},
        {"k": 300, "allow": np.arange(600) % 3 == 2},
        {"allow": [599, 400, 250, 5, 5, 10**12, -1]},
        {"allow": []},
        {"exclude": best},
        {"k": None, "exclude": [row[:n] for n, row in enumerate(best)], "allow": range(100, 500)},
    ):
        assert_results_equal(index.search(QUERIES, **options), reference.search(QUERIES, **options))
    assert_results_equal(
        index.search(QUERIES[0], exclude=best[0]), reference.search(QUERIES[0], exclude=best[0])
    )
    assert_results_equal(index.search(QUERIES[:0]), reference.search(QUERIES[:0]))
    assert index.find_nearest_neighbors(QUERIES[0], 2, allow=[251]).tolist() == [251, MISSING]
    assert get_shard_workers(client, index) == initial_workers


@pytest.mark.filterwarnings("ignore:NaN or inf in")
@pytest.mark.parametrize(("seed", "measure"), list(enumerate(["cosine", "dot", "l2"])))
def test_sharded_scanner_matches_oracle(in_process_client, seed, measure):
    problem = scanner_checks.make_problem(200, 5, 6, measure, custom_ids=seed != 1, seed=seed)
    array = da.from_array(problem.vectors, ((70, 2, 128), 5))
    index = ShardedNearestNeighbor(array, measure, ids=problem.custom_ids, client=in_process_client)
    combinations = scanner_checks.FILTER_COMBINATIONS[seed::7]
    scanner_checks.check_top_k(index._rows.scanner, problem, combinations)
    scanner_checks.check_threshold_search(index._rows.scanner, problem, combinations)
    scanner_checks.check_ranks(
        index._rows.scanner, problem, [{"exclude"}, {scanner_checks.ALLOW_FORMS[1 + seed]}]
    )
    scanner_checks.check_scores(index._rows.scanner, problem)


def test_custom_ids_with_every_option_and_method(client):
    ids, labels = RNG.permutation(2000)[:600], np.arange(2000) % 37
    index = build_sharded_index(client, ids=da.from_array(ids, 100))
    reference = NearestNeighbor(ITEMS, "l2", ids=ids)
    best = reference.search(QUERIES, 40)
    filters = {"allow": ById(labels % 5 > 0), "exclude": best.ids[:, ::3]}
    score_range = {"threshold": best.scores[:, -1], "skip_better_than": best.scores[:, 5]}
    for options in (
        {"distinct": ById(labels)},
        score_range,
        {"distinct": ById(labels[ids], ids=ids), **filters, **score_range},
    ):
        page = None
        for _ in range(3):
            expected = reference.search(QUERIES, 14, after=page, **options)
            page = index.search(QUERIES, 14, after=page, **options)
            assert_results_equal(page, expected)
    for queries, targets in ((QUERIES, np.c_[best.ids[:, 9], ids[:7]]), (QUERIES[0], ids[-1])):
        for call in (
            lambda index, queries, targets: index.search_threshold(queries, 1.9, **filters),
            lambda index, queries, targets: [index.score(queries, targets)],
            lambda index, queries, targets: [index.rank_of(queries, targets, **filters)],
        ):
            filters["exclude"] = best.ids[:, ::3] if queries.ndim == 2 else best.ids[0]
            assert_results_equal(call(index, queries, targets), call(reference, queries, targets))
    assert_results_equal([index.ids], [ids])
    with pytest.raises(ValueError, match="max_results=599"):
        index.search_threshold(QUERIES[0], np.inf, max_results=599)
    with pytest.raises(KeyError, match="id 2000"):
        index.rank_of(QUERIES[0], [2000])


def test_duplicate_ids_and_ambiguous_masks_are_rejected(client):
    with pytest.raises(ValueError, match="got 0 more than once"):
        build_sharded_index(client, ids=np.arange(600) % 599)
    with pytest.raises(ValueError, match=r"ambiguous.*allow=ids\[mask\]"):
        build_sharded_index(client, ids=np.arange(600)[::-1]).search(
            QUERIES, allow=np.arange(600) < 9
        )


def test_rank_of_with_blocks_of_different_dtypes(client):
    array = da.from_array(ITEMS, (300, 4)).map_blocks(
        lambda block, block_id: block.astype(("int8", "float16")[block_id[0]]), dtype="int8"
    )
    ranks = ShardedNearestNeighbor(array, "l2", client=client).rank_of(QUERIES[0], range(600))
    assert_results_equal(
        [ranks.argsort()], [NearestNeighbor(ITEMS, "l2").search(QUERIES[0], None).ids]
    )


def test_optimize_runs_on_every_shard(in_process_client, monkeypatch):
    sizes, index = [], build_sharded_index(in_process_client)
    assert index.optimize() is None
    assert_results_equal(index.search(QUERIES), NearestNeighbor(ITEMS, "l2").search(QUERIES))
    monkeypatch.setattr(
        MaintenanceScheduler,
        "optimize",
        lambda self, _: sizes.append(self._store.snapshot.item_count),
    )
    index.optimize()
    assert sorted(sizes) == [3, 147, 200, 250]


def test_spilled_shards_are_loaded_sequentially_outside_event_loop(monkeypatch):
    restore, restored_indexes, observations = Shard.__init__, weakref.WeakSet(), []

    def record_restore(self, *state):
        restore(self, *state)
        restored_indexes.add(self)
        observations.append(
            (len(restored_indexes), "Dask-Default-Threads" in threading.current_thread().name)
        )

    # With this memory target, the worker spills every shard.
    memory = {"target": 1e-12, "spill": False, "pause": False}
    with (
        dask.config.set({f"distributed.worker.memory.{key}": memory[key] for key in memory}),
        distributed.Client(
            processes=False, n_workers=1, set_as_default=False, **LOOPBACK_OPTIONS
        ) as client,
    ):
        index = build_sharded_index(client)
        monkeypatch.setattr(Shard, "__init__", record_restore)
        assert_results_equal(index.search(QUERIES), NearestNeighbor(ITEMS, "l2").search(QUERIES))
    assert observations == [(1, True)] * 4


def test_long_search_on_responsive_worker_does_not_time_out(in_process_client, monkeypatch):
    index, answer = (
        build_sharded_index(in_process_client, timeout=0),
        operations.ShardSearch.search_shard,
    )

    def answer_slowly(self, shard, shard_argument):
        time.sleep(3 if shard.start == 0 else 0)
        return answer(self, shard, shard_argument)

    answer_slowly.__name__ = "search_shard"  # A bound method is pickled by its name.
    monkeypatch.setattr(operations.ShardSearch, "search_shard", answer_slowly)
    assert_results_equal(index.search(QUERIES), NearestNeighbor(ITEMS, "l2").search(QUERIES))


def test_suspended_worker_times_out_until_resumed(client):
    index = build_sharded_index(client, timeout=0)
    pid = get_shard_worker_pid(client, index)
    psutil.Process(pid).suspend()
    try:
        for call in (lambda: index.search(QUERIES), lambda: build_sharded_index(client, timeout=0)):
            with pytest.raises(TimeoutError, match=r"worker .* has not responded for 2 s"):
                call()
    finally:
        psutil.Process(pid).resume()
    assert_results_equal(index.search(QUERIES), NearestNeighbor(ITEMS, "l2").search(QUERIES))


def test_shard_rebuilt_from_changed_source_raises(in_process_client, tmp_path):
    np.save(tmp_path / "items.npy", ITEMS)
    block = da.from_delayed(dask.delayed(np.load)(tmp_path / "items.npy"), ITEMS.shape, ITEMS.dtype)
    index = ShardedNearestNeighbor(block, client=in_process_client)
    np.save(tmp_path / "items.npy", ITEMS[::-1])
    (worker,) = in_process_client.cluster.workers.values()
    in_process_client.cluster.scale(2)
    in_process_client.wait_for_workers(2)
    in_process_client.sync(worker.close)
    with pytest.raises(RuntimeError, match="gave other values"):
        index.search(QUERIES)


def test_blocks_are_computed_on_workers_and_distributed(client):
    client_pid = os.getpid()

    def compute_block(values):
        assert os.getpid() != client_pid
        return values[:, None]

    items = da.arange(400.0, chunks=50).map_blocks(
        compute_block, new_axis=1, chunks=(50, 1), meta=np.empty((0, 0))
    )
    with ShardedNearestNeighbor(items, "l2", client=client) as index:
        assert index.find_nearest_neighbors([49.75], 3).tolist() == [50, 49, 51]
        assert len(set(get_shard_workers(client, index).values())) == 2
    with pytest.raises(ValueError, match="index is closed"):
        index.search([0])


def test_unknown_chunk_sizes_and_empty_array(client):
    items = da.from_array(ITEMS, (200, 4))
    index = ShardedNearestNeighbor(items[items[:, 0] > 0], "dot", client=client)
    expected = NearestNeighbor(ITEMS[ITEMS[:, 0] > 0], "dot").search(QUERIES)
    assert_results_equal(index.search(QUERIES), expected)
    empty = ShardedNearestNeighbor(items[:0], client=client)
    assert empty.search(QUERIES).ids.shape == (7, 0)
    assert empty.search_threshold(QUERIES, 0).offsets.tolist() == [0] * 8
    assert empty.rank_of(QUERIES[0], MISSING) == PADDING_RANK


def test_non_finite_and_zero_input_is_reported_on_client(client):
    items = ITEMS.copy()
    items[[7, 590], 0] = np.nan
    with pytest.warns(RuntimeWarning, match="rows 7, 590 of dask_array"):
        index = build_sharded_index(client, "cosine", items)
    assert index.find_nearest_neighbors(QUERIES[0], 3, allow=[590, 7, 300]).tolist() == [
        300,
        7,
        590,
    ]
    with pytest.warns(RuntimeWarning, match="all zeros in row 0"):
        assert index.find_nearest_neighbors(np.zeros(4), 300).tolist() == list(range(300))
    with pytest.raises(ValueError, match="NaN or inf in row 1"):
        index.search([[1, 1, 1, 1], [np.inf, 0, 0, 0]])


def test_messages_give_global_row_numbers_once(in_process_client):
    items = ITEMS.copy()
    items[590, 0] = np.nan
    large_integers = ITEMS.astype(np.int64)
    large_integers[590, 0] = 2**53 + 1
    with pytest.warns(RuntimeWarning) as records:
        build_sharded_index(in_process_client, items=items)
    assert [str(warning.message)[:35] for warning in records] == [
        "NaN or inf in row 590 of dask_array"
    ]
    with pytest.raises(ValueError, match="row 590 of dask_array"):
        build_sharded_index(in_process_client, items=large_integers)


def test_invalid_input_raises_descriptive_errors(client):
    with pytest.raises(TypeError, match="got ndarray"):
        ShardedNearestNeighbor(ITEMS, client=client)
    with pytest.raises(ValueError, match="matrix"):
        ShardedNearestNeighbor(da.ones(3), client=client)
    with pytest.raises(TypeError, match="complex"):
        build_sharded_index(client, items=ITEMS * 1j)
    with pytest.raises(ValueError, match="chunks say"):
        ShardedNearestNeighbor(da.ones((4, 2)).map_blocks(lambda block: block[1:]), client=client)
    with pytest.raises(ValueError, match="holds id 599"):
        build_sharded_index(client).search(QUERIES, allow=np.ones(599, bool))


def test_search_recovers_when_worker_is_killed(client):
    index, zero_timeout_index = build_sharded_index(client), build_sharded_index(client, timeout=0)
    expected = NearestNeighbor(ITEMS, "l2").search(QUERIES, None)
    pid = get_shard_worker_pid(client, zero_timeout_index)
    psutil.Process(pid).suspend()  # So that the search is pending at the kill.
    kill_timer = threading.Timer(0.3, psutil.Process(pid).kill)
    kill_timer.start()
    with pytest.raises(TimeoutError, match="not rebuilt"):
        zero_timeout_index.search(QUERIES)
    kill_timer.join()
    assert_results_equal(index.search(QUERIES, None), expected)


def test_shards_that_cannot_be_rebuilt_raise(client):
    block = da.from_delayed(client.scatter(ITEMS), ITEMS.shape, ITEMS.dtype)
    index = ShardedNearestNeighbor(block, "l2", client=client, timeout=20)
    for pid in client.run(os.getpid).values():
        psutil.Process(pid).kill()
    time.sleep(0.2)
    with pytest.raises(CancelledError):
        index.search(QUERIES)


def make_arguments(first_computation, transform=lambda block: block):
    """Constructor arguments for which the cluster runs ``first_computation`` first."""
    items = da.from_array(ITEMS, (200, 4)).map_blocks(transform, meta=ITEMS[:0])
    return {
        "shards": {"dask_array": items},
        "chunk_sizes": {"dask_array": items[items[:, 0] > 0]},
        "ids": {
            "dask_array": items,
            "ids": da.arange(600, chunks=200) + 0 * items[:, 0].astype(int),
        },
    }[first_computation]


FIRST_COMPUTATIONS = ["shards", "chunk_sizes", "ids"]


@pytest.fixture
def client_without_workers():
    with distributed.Client(
        processes=False, n_workers=0, set_as_default=False, **LOOPBACK_OPTIONS
    ) as client:
        yield client


@pytest.mark.timeout(60)
@pytest.mark.parametrize("timeout", [0, 0.2])
@pytest.mark.parametrize("first_computation", FIRST_COMPUTATIONS)
def test_constructor_times_out_without_workers(client_without_workers, first_computation, timeout):
    arguments = make_arguments(first_computation)
    with pytest.raises(TimeoutError, match=f"no running worker after timeout={timeout} s"):
        ShardedNearestNeighbor(**arguments, client=client_without_workers, timeout=timeout)


@pytest.mark.timeout(60)
@pytest.mark.parametrize("first_computation", FIRST_COMPUTATIONS)
def test_constructor_times_out_when_last_worker_closes(in_process_client, first_computation):
    def close_worker(block):
        worker = distributed.get_worker()
        worker.loop.add_callback(worker.close, executor_wait=False)
        while worker.status.name == "running":
            time.sleep(0.01)
        return block

    arguments = make_arguments(first_computation, close_worker)
    with pytest.raises(TimeoutError, match="no running worker"):
        ShardedNearestNeighbor(**arguments, client=in_process_client, timeout=0)


@pytest.mark.timeout(60)
def test_constructor_waits_for_first_worker(client_without_workers):
    timer = threading.Timer(0.3, client_without_workers.cluster.scale, [1])
    timer.start()
    arguments = make_arguments("ids")
    index = ShardedNearestNeighbor(**arguments, client=client_without_workers, timeout=np.inf)
    timer.join()
    assert_results_equal(index.search(QUERIES), NearestNeighbor(ITEMS).search(QUERIES))


@pytest.mark.parametrize("timeout", [-1, np.nan])
def test_invalid_timeout_is_rejected(in_process_client, timeout):
    with pytest.raises(ValueError, match="timeout must be at least 0"):
        build_sharded_index(in_process_client, timeout=timeout)


SCHEDULER_WITHOUT_PACKAGE = """
import asyncio, sys

sys.modules["exactknn"] = None  # Importing it now raises ModuleNotFoundError.
from distributed import Scheduler

async def serve():
    async with Scheduler(host="127.0.0.1", port=0, dashboard_address="127.0.0.1:0") as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()

asyncio.run(serve())
"""


@pytest.fixture
def separate_scheduler():
    """A client, and its scheduler's process, which cannot import exactknn. It has one worker."""

    async def start_worker(address):
        return await distributed.Worker(address, nthreads=1, **LOOPBACK_OPTIONS)

    command = [sys.executable, "-c", SCHEDULER_WITHOUT_PACKAGE]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().strip()
            with distributed.Client(address, set_as_default=False) as client:
                worker = client.sync(start_worker, address)
                yield client, psutil.Process(process.pid)
                client.sync(worker.close)
        finally:
            process.kill()


@pytest.mark.timeout(120)
def test_scheduler_does_not_need_the_package(separate_scheduler):
    client, _ = separate_scheduler
    ids = np.arange(600)[::-1]
    index = build_sharded_index(client, ids=da.from_array(ids, 100))
    reference = NearestNeighbor(ITEMS, "l2", ids=ids)
    index.optimize()
    for call in (
        lambda index: index.search(QUERIES, allow=range(100, 500)),
        lambda index: index.search_threshold(QUERIES, 1.9),
        lambda index: [index.score(QUERIES[0], [3, 599]), index.rank_of(QUERIES[0], [3, 599])],
    ):
        assert_results_equal(call(index), call(reference))
    with pytest.raises(TypeError, match="complex"):
        build_sharded_index(client, items=ITEMS * 1j)


@pytest.mark.timeout(120)
def test_constructor_times_out_when_scheduler_is_suspended(separate_scheduler):
    client, scheduler_process = separate_scheduler
    scheduler_process.suspend()
    try:
        with pytest.raises(TimeoutError, match="the scheduler has not responded for 2 s"):
            build_sharded_index(client, timeout=0)
    finally:
        scheduler_process.resume()
