"""An optimized index saves its layout and codes, and loads without deriving them again."""

import gc
import io
import itertools
import mmap
import pickle
import warnings
import weakref
from pathlib import Path

import numpy as np
import oracle
import pytest
import xxhash
from oracle import assert_same
from safetensors.numpy import load_file
from support import call_at_line, force_layout, get_scanner, linux_only, make_gaussian

from exactknn import NearestNeighbor, available_backends
from exactknn._storage import derived, snapshot
from exactknn._storage.file_header import read_header
from exactknn._storage.index_file import load_contents, save_contents

CORE_BACKENDS = [name for name in available_backends() if name != "numba"]
SAMPLE_PATH = Path(__file__).parents[1] / "data" / "version2-derived.safetensors"
SAMPLE_SIGNATURE = b"exactknn layout 1 nibble l2 64 16 16 16 64 64\n"

# In this dimension the tests encode only the leading axes, as the builder does for many more rows.
PARTIAL_DIM = 96

needs_core = pytest.mark.skipif(not CORE_BACKENDS, reason="Numba has no layout")
both_load_modes = pytest.mark.parametrize("use_mmap", [False, True], ids=["read", "mmap"])
# No plain codes and no levels; plain codes alone; levels that replace the codes; both.
every_layout_kind = pytest.mark.parametrize("dim", [3, 15, 64, PARTIAL_DIM])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "index.safetensors"


def make_items(row_count, dim, seed=0):
    return make_gaussian(row_count, dim, seed=seed) / np.float32(1 + np.arange(dim)) ** 1.5


def create_optimized_index(dim=64, measure="l2", row_count=4100, **options):
    index = NearestNeighbor(make_items(row_count, dim), measure, **options)
    if dim == PARTIAL_DIM:
        from exactknn._core import LayoutOverrides

        scanner = get_scanner(index)._with_test_hooks(
            layout=LayoutOverrides(encodes_all_axes=False)
        )
        layout = scanner.build_layout(2, None)
        index._search_engine.store.publish_layout(index._snapshot.vectors, layout)
    else:
        index.optimize()
    assert get_layout(index) is not None
    return index


def get_layout(index):
    return index._snapshot.layout


def save_to_bytes(index):
    index.save(file := io.BytesIO())
    return file.getvalue()


def assert_exact(index):
    items, queries = index.get(index.ids), make_items(9, index.dim, seed=1)
    queries[-1] = items[-1]
    expected = oracle.search(items, queries, 10, index.measure, ids=index.ids)
    assert_same(index.search(queries), expected)
    assert_same(index.search(queries[0]), [field[0] for field in expected])


def rewrite_parts(path, transform):
    """Replaces the derived parts of a file, and gives it a matching checksum."""
    contents = load_contents(path, False, 1, None)
    parts = transform([part.tobytes() for part in contents.derived_parts])
    parts = [np.frombuffer(part, np.uint8) for part in parts]
    save_contents(path, contents._replace(derived_parts=parts), None)


@needs_core
@both_load_modes
@every_layout_kind
def test_a_load_derives_nothing_and_gives_the_same_plan(path, monkeypatch, measure, dim, use_mmap):
    index = create_optimized_index(dim, measure, ids=np.arange(4100)[::-1])
    index.add(make_items(200, dim, seed=2))
    index.save(path)
    monkeypatch.delattr(snapshot, "store_vectors")
    loaded = NearestNeighbor.load(path, mmap=use_mmap)
    plans = []
    for each in (index, loaded):
        scanner = get_scanner(each)._with_test_hooks()
        scanner.search_top_k(make_items(50, dim), 10, None, None)
        plans.append(repr(scanner._take_executed_plans()))
    assert plans[0] == plans[1]
    assert get_layout(loaded).row_count == 4100
    assert loaded.nbytes - loaded._snapshot.row_table.nbytes == (
        index.nbytes - index._snapshot.row_table.nbytes
    )
    assert_exact(loaded)
    assert save_to_bytes(loaded) == path.read_bytes()


@pytest.mark.parametrize("writer", CORE_BACKENDS)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int8"])
def test_a_file_from_any_instruction_set_is_exact_on_any_backend(path, writer, backend, dtype):
    items = np.clip(np.rint(make_items(333, 37) * 40), -127, 127)
    force_layout(NearestNeighbor(items, "dot", dtype=dtype, backend=writer)).save(path)
    for use_mmap in (False, True):
        loaded = NearestNeighbor.load(path, mmap=use_mmap, backend=backend)
        assert (get_layout(loaded) is None) == (backend == "numba")
        assert_exact(force_layout(loaded))  # It keeps the loaded layout, and forces its use.


@needs_core
@both_load_modes
@every_layout_kind
def test_edits_after_a_load_leave_the_file_unchanged(path, dim, use_mmap):
    create_optimized_index(dim).save(path)
    saved = path.read_bytes()
    index = NearestNeighbor.load(path, mmap=use_mmap)
    layout, buffer = get_layout(index), index._snapshot.vectors
    index.remove(index.find_nearest_neighbors(make_items(9, dim, seed=1)[0]))
    assert get_layout(index) is layout
    assert_exact(index)
    index.add(make_items(150, dim, seed=1))
    index.upsert(make_items(3, dim, seed=3), [0, 5, 4099])
    if not use_mmap:
        assert (get_layout(index) is layout, index._snapshot.vectors is buffer) == (True, True)
    assert_exact(index)
    index.optimize()
    assert_exact(index)
    assert path.read_bytes() == saved


@needs_core
@every_layout_kind
def test_a_mapped_index_with_a_tail_can_be_optimized_and_saved(path, dim):
    index = create_optimized_index(dim)
    index.add(make_items(300, dim, seed=2))
    index.save(path)
    mapped = NearestNeighbor.load(path, mmap=True)
    mapped.optimize()
    loaded = NearestNeighbor.load(io.BytesIO(save_to_bytes(mapped)))
    loaded.add(make_items(200, dim, seed=1))
    assert get_layout(loaded).row_count == get_layout(mapped).row_count
    assert_exact(mapped)
    assert_exact(loaded)


@needs_core
@every_layout_kind
@pytest.mark.parametrize("edit", ["remove", "upsert"])
def test_a_save_after_removals_builds_a_layout_of_the_live_rows(path, dim, edit):
    index = create_optimized_index(dim)
    index.add(make_items(70, dim, seed=2))
    if edit == "remove":
        index.remove([0, 17, 4101])
    else:
        index.upsert(make_items(3, dim, seed=1), [0, 17, 4101])
    snapshot_before = index._snapshot
    index.save(path)
    loaded = NearestNeighbor.load(path, mmap=True)
    assert index._snapshot is snapshot_before
    assert get_layout(loaded).row_count == len(index)
    assert_same([loaded.ids, loaded.get(loaded.ids)], [index.ids, index.get(index.ids)])
    assert_exact(loaded)


@needs_core
def test_a_new_layout_of_the_leading_axes_is_saved_with_the_plain_codes(path):
    index = create_optimized_index(512, row_count=12_000)
    index.remove(0)
    index.save(path)
    assert all(len(part) for part in load_contents(path, True, 1, None).derived_parts)
    assert_exact(NearestNeighbor.load(path))


@needs_core
def test_a_save_without_memory_for_a_new_layout_still_saves_the_items(path, monkeypatch):
    def fail_allocation(*arguments):
        raise MemoryError

    index = create_optimized_index()
    index.remove(3)
    monkeypatch.setattr(derived, "build_buffers", fail_allocation)
    index.save(path)
    loaded = NearestNeighbor.load(path)
    assert get_layout(loaded) is None
    assert_same([loaded.ids, loaded.get(loaded.ids)], [index.ids, index.get(index.ids)])


@needs_core
def test_only_the_file_of_an_optimized_index_holds_derived_data(path):
    items = make_items(4100, 64)
    index = NearestNeighbor(items)
    index.save(path)
    pickled = pickle.dumps(index)
    assert list(load_file(path)) == ["ids", "vectors"]
    index.optimize()
    index.save(path)
    tensors = load_file(path)
    assert set(tensors) == {"ids", "vectors", *(f"derived.{index}" for index in range(4))}
    assert_same([tensors["vectors"]], [items])
    assert pickle.dumps(index) == pickled


@needs_core
@linux_only
@pytest.mark.parametrize("dim", [15, 64, PARTIAL_DIM])
def test_a_mapped_index_reads_its_codes_from_the_mapping_and_releases_it(path, dim):
    create_optimized_index(dim).save(path)
    index = NearestNeighbor.load(path, mmap=True)
    mapping = index._snapshot.vectors
    while not isinstance(mapping, mmap.mmap):
        mapping = mapping.base
    get_mapping, mapped_bytes = weakref.ref(mapping), np.frombuffer(mapping, np.uint8)
    parts = get_layout(index).serialize(index._snapshot.codes, len(index))
    is_shared = [np.shares_memory(part, mapped_bytes) for part in parts[1:] if len(part)]
    assert is_shared == [True] * {15: 2, 64: 1, PARTIAL_DIM: 3}[dim]
    copies = [part.copy() for part in parts]
    del index, mapping, mapped_bytes
    gc.collect()
    assert_same(parts, copies)  # They keep the layout alive, which keeps the mapping.
    del parts
    gc.collect()
    assert get_mapping() is None


@needs_core
def test_file_objects_end_just_after_the_derived_section(backend):
    file = io.BytesIO(save_to_bytes(create_optimized_index()) + b"more")
    assert_exact(NearestNeighbor.load(file, backend=backend))
    assert file.read() == b"more"


@needs_core
@both_load_modes
def test_damage_to_the_derived_section_is_rejected(path, use_mmap):
    saved = save_to_bytes(create_optimized_index(15))
    header = read_header(io.BytesIO(saved), "")
    for offset in [*range(len(saved) - sum(header.derived_sizes), len(saved), 1999), -1]:
        flipped = bytearray(saved)
        flipped[offset] ^= 1
        for data, message in ((flipped, "checksum"), (saved[:offset], "truncated")):
            path.unlink(missing_ok=True)
            path.write_bytes(data)
            with pytest.raises(ValueError, match=message):
                NearestNeighbor.load(path, mmap=use_mmap)
            with pytest.raises(ValueError, match=message):
                NearestNeighbor.load(io.BytesIO(data))


def test_every_flipped_byte_of_a_header_with_derived_tensors_is_rejected():
    saved = SAMPLE_PATH.read_bytes()
    for offset in range(8 + int.from_bytes(saved[:8], "little")):
        flipped = bytearray(saved)
        flipped[offset] ^= 1 << offset % 8
        with pytest.raises(ValueError, match=r"damaged|truncated|not an exactknn|newer"):
            NearestNeighbor.load(io.BytesIO(flipped))


@both_load_modes
@pytest.mark.parametrize(
    "transform",
    [
        lambda parts: [parts[0].replace(b"layout ", b"layout 9", 1), *parts[1:]],
        lambda parts: [parts[0].replace(b"nibble", b"trit", 1), *parts[1:]],
        lambda parts: [b"", b"x", b"y" * 100] * 3,
    ],
    ids=["version", "quantizer", "parts"],
)
def test_an_unknown_derived_format_is_ignored_silently(path, backend, transform, use_mmap):
    path.write_bytes(SAMPLE_PATH.read_bytes())
    rewrite_parts(path, transform)
    with warnings.catch_warnings(action="error"):
        index = NearestNeighbor.load(path, mmap=use_mmap, backend=backend)
    assert get_layout(index) is None
    assert_exact(index)


@needs_core
@both_load_modes
@pytest.mark.parametrize("part_index", range(4))
def test_an_invalid_section_under_a_right_checksum_is_ignored(path, part_index, use_mmap):
    create_optimized_index(PARTIAL_DIM).save(path)
    rewrite_parts(
        path, lambda parts: [*parts[:part_index], parts[part_index][:-4], *parts[part_index + 1 :]]
    )
    with pytest.warns(RuntimeWarning, match="saved layout is invalid"):
        index = NearestNeighbor.load(path, mmap=use_mmap)
    assert get_layout(index) is None
    assert_exact(index)


@both_load_modes
def test_the_committed_file_with_a_derived_section_is_exact(backend, use_mmap):
    """It fails if the meaning of the codes changes without a new kSerializationVersion."""
    index = NearestNeighbor.load(SAMPLE_PATH, mmap=use_mmap, backend=backend)
    current = save_to_bytes(force_layout(NearestNeighbor(np.eye(20), "l2", backend=backend)))
    assert SAMPLE_SIGNATURE in SAMPLE_PATH.read_bytes()
    assert (get_layout(index) is not None) == (SAMPLE_SIGNATURE in current)
    items = index.get(index.ids)
    assert (items.shape, xxhash.xxh3_64_hexdigest(items.tobytes())) == (
        (330, 20),
        "478e99fb4563f8d1",
    )
    expected = oracle.search(items, items, 3, "l2")
    assert_same(index.search(items, 3), expected)
    if get_layout(index) is not None:
        from exactknn._core import PlanOverrides, RowOrder, RowSourceKind, ScreenId

        for screen in (ScreenId.LEVELS4, ScreenId.LEVELS8, ScreenId.INT4, ScreenId.INT8):
            overrides = PlanOverrides(
                row_order=RowOrder.LAYOUT, layout_source=RowSourceKind.TREE, screen=screen
            )
            scanner = get_scanner(index)._with_test_hooks(overrides)
            assert_same(scanner.search_top_k(items, 3, None, None)[:2], expected)


@needs_core
def test_a_save_that_is_interrupted_while_it_builds_a_layout_changes_nothing(path):
    def raise_interrupt():
        raise KeyboardInterrupt

    index = create_optimized_index(15)
    index.save(path)
    earlier = path.read_bytes()
    index.remove(0)
    for line in itertools.count(1):
        try:
            with call_at_line(line, raise_interrupt, derived.__file__):
                index.save(path)
            break
        except KeyboardInterrupt:
            assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], earlier)
    assert line > 10
    assert_exact(index)


@needs_core
def test_progress_rises_to_one_in_a_save_that_builds_a_layout(path):
    index, fractions = create_optimized_index(), []
    index.remove(0)
    save_contents(path, *derived.collect_file_contents(index._snapshot, fractions.append))
    assert fractions == sorted(fractions)
    assert (0 < fractions[0] < 0.5, fractions[-1]) == (True, 1)
