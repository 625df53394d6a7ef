"""Masks and labels: a bare array needs row-number ids, and ``ById`` serves every other case."""

import copy
import io
import pickle
from pathlib import Path

import numpy as np
import oracle
import pytest
from oracle import assert_same
from support import make_gaussian

from exactknn import MISSING, ById, NearestNeighbor
from exactknn._storage.row_table import RowTable

pd = pytest.importorskip("pandas")

DATA = Path(__file__).parents[1] / "data"
LINE = np.arange(12.0)[:, None]
SHUFFLED = np.random.default_rng(0).permutation(12)
NOT_ROW_NUMBERS = r"not row numbers.*ById\(.*ids=ids\).*ById\("


def get_allowed_ids(index, allow):
    ids = index.search(np.zeros(index.dim), None, allow=allow).ids
    return sorted(ids[ids != MISSING].tolist())


def save_and_load(index):
    file = io.BytesIO()
    index.save(file)
    return NearestNeighbor.load(io.BytesIO(file.getvalue()))


each_round_trip = pytest.mark.parametrize(
    "round_trip",
    [lambda index: index, save_and_load, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))],
    ids=["same", "file", "deepcopy", "pickle"],
)
each_edit_path = pytest.mark.parametrize("row_count", [12, 240], ids=["compacting", "in place"])


def test_removal_does_not_expose_another_tenant(build):
    frame = pd.DataFrame({"id": [3, 2, 1, 0], "tenant": list("aabb"), "doc": [5, 5, 6, 7]})
    index = build(LINE[:4], "l2", ids=frame.id)
    index.remove([2])
    with pytest.raises(ValueError, match=NOT_ROW_NUMBERS):
        index.search([0], allow=frame.tenant == "a")
    with pytest.raises(ValueError, match=NOT_ROW_NUMBERS):
        index.search([0], distinct=frame.doc)
    assert get_allowed_ids(index, frame.id[frame.tenant == "a"]) == [3]
    assert get_allowed_ids(index, ById(frame.tenant == "a", ids=frame.id)) == [3]
    assert index.search([0], distinct=ById(frame.doc, ids=frame.id)).ids.tolist() == [3, 1, 0]


@each_round_trip
@pytest.mark.parametrize(
    "ids",
    [SHUFFLED, SHUFFLED[:7], np.arange(1, 13), np.arange(12) * 2],
    ids=["shuffled", "partly indexed", "from 1", "ascending with gaps"],
)
@pytest.mark.parametrize("length", [7, 12, 13, 100])
def test_custom_ids_reject_a_bare_array_of_any_length(round_trip, ids, length):
    index, mask = (
        round_trip(NearestNeighbor(LINE[: len(ids)], "l2", ids=ids)),
        np.ones(length, bool),
    )
    for call in (
        lambda: index.search([0], allow=mask),
        lambda: index.search([0], allow=mask.tolist()),
        lambda: index.search([0], distinct=np.arange(length)),
        lambda: index.search_threshold([0], 5, allow=pd.Series(mask)),
        lambda: index.neighbors_of(allow=mask),
        lambda: index.rank_of([0], ids[0], allow=mask),
        lambda: index.pairs(1, allow=mask),
        lambda: index.components(1, allow=mask),
    ):
        with pytest.raises(ValueError, match=NOT_ROW_NUMBERS):
            call()
    assert get_allowed_ids(index, ById(mask)) == sorted(ids[ids < length])


@each_round_trip
@each_edit_path
@pytest.mark.parametrize("explicit", [False, True], ids=["automatic", "given in order"])
def test_row_numbers_survive_removals_upserts_and_appends(round_trip, row_count, explicit):
    ids = np.arange(row_count) if explicit else None
    index = NearestNeighbor(make_gaussian(row_count, 1), "l2", ids=ids)
    index.remove([1, row_count - 1])
    index.upsert([[1], [2], [3]], [6, row_count, 0])
    index = round_trip(index)
    index.add([[4]], [row_count + 1] if explicit else None)
    mask = np.arange(row_count + 2) % 5 == 1
    assert get_allowed_ids(index, mask) == [id for id in index.ids if id % 5 == 1]


@each_round_trip
@each_edit_path
@pytest.mark.parametrize("new_ids", [[0], [1000], "swapped"], ids=["re-added", "gap", "swapped"])
def test_id_out_of_sequence_permanently_ends_row_number_ids(round_trip, row_count, new_ids):
    index = NearestNeighbor(make_gaussian(row_count, 1), "l2")
    index.remove(0)
    new_ids = [row_count + 1, row_count] if new_ids == "swapped" else new_ids
    index.upsert(LINE[: len(new_ids)], new_ids)
    index.remove(new_ids)
    with pytest.raises(ValueError, match=NOT_ROW_NUMBERS):
        get_allowed_ids(round_trip(index), np.ones(2000, bool))


def test_in_version_1_only_ascending_ids_are_row_numbers():
    for index in (
        NearestNeighbor.load(DATA / "version1-ascending.safetensors"),
        pickle.loads((DATA / "version1-ascending.pickle").read_bytes()),
    ):
        assert get_allowed_ids(index, np.array([True, True, False, True])) == [0, 3]
    for index in (
        NearestNeighbor.load(DATA / "version1.safetensors"),
        pickle.loads((DATA / "version1-protocol5.pickle").read_bytes()),
    ):
        with pytest.raises(ValueError, match=NOT_ROW_NUMBERS):
            get_allowed_ids(index, np.ones(10, bool))


@pytest.mark.parametrize("removed", [[], [3]])
@pytest.mark.parametrize("dtype", [bool, "boolean", "bool[pyarrow]"])
def test_series_whose_labels_contradict_its_positions_is_rejected(removed, dtype):
    if dtype == "bool[pyarrow]":
        pytest.importorskip("pyarrow")
    index = NearestNeighbor(LINE, "l2")
    index.remove(removed)
    mask = pd.Series(SHUFFLED % 5 == 1, SHUFFLED, dtype)
    with pytest.raises(ValueError, match=r"labels.*allow=ids\[mask\]"):
        get_allowed_ids(index, mask)
    with pytest.raises(ValueError, match=r"labels.*ids=series.index"):
        ById(mask)
    for allow in (mask.sort_index(), ById(mask.sort_index()), ById(mask, ids=mask.index)):
        assert get_allowed_ids(index, allow) == [1, 6, 11]
    for labels in (SHUFFLED + 1, SHUFFLED.astype(str)):  # These are not the stored ids.
        series = pd.Series(np.arange(12) % 5 == 1, labels, dtype)
        assert get_allowed_ids(index, series) == [1, 6, 11]


@pytest.mark.parametrize("dtype", ["uint8", "float64", "Int64", "category", object])
def test_series_labels_of_any_dtype_are_compared_with_the_ids(dtype):
    mask = pd.Series(SHUFFLED % 5 == 1, pd.Index(SHUFFLED, dtype))
    with pytest.raises(ValueError, match="labels"):
        get_allowed_ids(NearestNeighbor(LINE, "l2"), mask)


@pytest.mark.parametrize(
    ("labels", "message"),
    [(pd.Series(np.arange(12) // 4, SHUFFLED), "labels of the Series"), (range(11), "holds id 11")],
)
def test_distinct_is_checked_like_a_mask(labels, message):
    with pytest.raises(ValueError, match=message):
        NearestNeighbor(LINE, "l2").search([0], distinct=labels)


@pytest.mark.parametrize("label", [-1, -3, 0, np.uint64(2**64 - 3)])
def test_item_omitted_from_by_id_has_its_own_label(build, label):
    index = build(LINE[:5], "l2", ids=[50, 40, 30, 20, 10])
    labels = ById(np.full(3, label), ids=[20, 99, 40])
    first_page = index.search([0], 2, distinct=labels)
    assert first_page.ids.tolist() == [50, 40]
    assert index.search([0], 3, distinct=labels, after=first_page).ids.tolist() == [30, 10, MISSING]
    assert index.search([0], distinct=ById([], ids=[])).ids.tolist() == [50, 40, 30, 20, 10]


def test_by_id_is_reusable_across_edits_and_indexes():
    values, ids = np.array([True, False, True]), np.array([3, 4, 500])
    mask = ById(values, ids=ids)
    values[:], ids[:] = False, 0
    index, other = (
        NearestNeighbor(make_gaussian(240, 1), "l2"),
        NearestNeighbor([[1]], "l2", ids=[500]),
    )
    assert get_allowed_ids(index, mask) == [3]
    index.upsert([[1], [2]], [500, 3])
    for each_index, expected in [(index, [3, 500]), (other, [500]), (index, [3, 500])]:
        assert get_allowed_ids(each_index, mask) == expected
    assert get_allowed_ids(index, pickle.loads(pickle.dumps(mask))) == [3, 500]
    assert get_allowed_ids(index, ById([])) == []


@pytest.mark.parametrize(
    ("create_options", "error", "message"),
    [
        (lambda: ById([True], ids=[1, 2]), ValueError, "2 ids for 1 values"),
        (lambda: ById([1, 2, 3], ids=[4, 2, 4]), ValueError, "4 more than once"),
        (lambda: ById([[True]]), ValueError, "1-D"),
        (lambda: ById([1, 2], ids={1, 2}), TypeError, "set"),
        (
            lambda: ById(pd.Series([1, 2], [1, 0]), pd.Series([5, 6])),
            ValueError,
            "different labels",
        ),
        (lambda: {"allow": ById([0, 1])}, TypeError, "booleans for allow"),
        (lambda: {"exclude": ById([True])}, TypeError, "exclude takes ids"),
        (lambda: {"distinct": ById([0.5])}, TypeError, "integers"),
    ],
)
def test_invalid_by_id_is_rejected(create_options, error, message):
    with pytest.raises(error, match=message):
        NearestNeighbor(LINE, "l2").search([0], **create_options())


@each_round_trip
@each_edit_path
def test_upserted_item_keeps_its_position_in_ids_and_masks(row_count, round_trip):
    items = make_gaussian(row_count + 1, 1)
    index = NearestNeighbor(items[:row_count], "l2")
    for ids in ([0], [7, row_count, 3], [0]):
        items[ids] += 1
        index.upsert(items[ids], ids)
    index = round_trip(index)
    assert_same([index.ids, index.item_embeddings], [np.arange(row_count + 1), items])
    assert np.allclose(index.squared_item_embedding, items[:, 0] ** 2)
    assert get_allowed_ids(index, index.ids % 5 == 1) == list(range(1, row_count + 1, 5))
    expected = oracle.search(items, items, 3, "l2", exclude=index.ids[:, None])
    assert_same(index.neighbors_of(k=3), expected)


def test_mask_check_does_not_list_row_number_ids(monkeypatch):
    index = NearestNeighbor(make_gaussian(240, 1), "l2")
    monkeypatch.delattr(RowTable, "list_rows_in_insertion_order")
    index.upsert([[1], [2]], [7, 240])
    index.add([3])
    assert get_allowed_ids(index, np.arange(242) == 7) == [7]


def test_mask_must_cover_the_highest_stored_id(build):
    index = build(np.arange(100.0)[:, None], "dot")
    for length in (0, 99):
        with pytest.raises(ValueError, match="holds id 99"):
            index.search([1], allow=np.ones(length, bool))
    index.remove(99)
    assert index.search([1], 1, allow=np.ones(99, bool)).ids.tolist() == [98]


@pytest.fixture
def index():
    return NearestNeighbor([[0], [1], [2], [3]], "l2")


def test_labels_accept_the_full_uint64_range(index):
    labels = np.uint64([2**64 - 1, 2**64 - 1, 2**63, 0])
    assert index.search([0], distinct=labels).ids.tolist() == [0, 2, 3, MISSING]
