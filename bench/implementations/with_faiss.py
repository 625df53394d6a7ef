"""Faiss's exact indexes: flat, Panorama after PCA, and flat with 8- or 16-bit storage."""

import threading
from contextlib import contextmanager

import faiss
import numpy as np

from bench.cases import EDIT_OPERATIONS
from bench.implementations.base import (
    Implementation,
    describe_blas,
    select_first_per_label,
    select_smallest,
)


class FaissImplementation(Implementation):
    package = "faiss-cpu"

    def __init__(self, items, case):
        super().__init__(items, case)
        self.metric = faiss.METRIC_L2 if self.measure == "l2" else faiss.METRIC_INNER_PRODUCT

    def describe_kernel(self):
        return f"{faiss.SIMDConfig.get_level_name()}, {describe_blas('faiss')}"


class Flat(FaissImplementation):
    def __init__(self, items, case):
        super().__init__(items, case)
        self.items = self._prepare_items(items)
        self.index = self._create_empty_index(case)
        if case.operation in EDIT_OPERATIONS:  # Without an id map, a removal renumbers the rows.
            self.index = faiss.IndexIDMap(self.index)
            self.index.add_with_ids(self.items, np.arange(len(items)))
        else:
            self.index.add(self.items)
        if self.measure == "l2" and isinstance(self.index, faiss.IndexFlatL2):
            self.index.sync_l2norms()

    def _prepare_items(self, items):
        """Normalizes for cosine with Faiss's own function, since some operations time it."""
        if self.measure == "cosine":
            items = items.copy()
            faiss.normalize_L2(items)
        return items

    def _create_empty_index(self, case):
        index_class = faiss.IndexFlatL2 if self.measure == "l2" else faiss.IndexFlatIP
        return index_class(self.items.shape[1])

    def list_methods(self, case):
        """BLAS with two block sizes, and the direct loop where it can be faster."""
        if case.operation == "serve":
            return ["direct"]
        if case.operation in EDIT_OPERATIONS or case.id_count:
            return [""]
        # Large blocks suit small batches. A small probe of a large batch would select them wrongly.
        methods = ["blas 1024", "blas 8192"] if 0 < case.batch_size <= 128 else ["blas 1024"]
        if case.batch_size and (case.batch_size <= 16 or self.items.shape[1] < 64):
            methods.append("direct")
        if case.allow_fraction:
            methods = [f"gather {method}" for method in methods]
            if case.batch_size == 1 or case.allow_fraction < 0.01:
                methods.append("selector direct")
        return methods

    def configure(self, method, threads):
        super().configure(method, threads)
        faiss.omp_set_num_threads(threads)
        faiss.cvar.distance_compute_blas_threshold = 0 if "blas" in method else 2**31 - 1
        if "blas" in method:
            faiss.cvar.distance_compute_blas_database_bs = int(method.split()[-1])

    def search(self, queries, k, allow=None, exclude=None):
        if exclude is not None:  # A selector for each query would prevent batching: over-fetch.
            ids = self.index.search(queries, k + exclude.shape[1])[1]
            is_excluded = np.zeros(self.index.ntotal, bool)
            for row, excluded_ids in zip(ids, exclude, strict=True):
                is_excluded[excluded_ids] = True
                row[:k] = row[~is_excluded[row]][:k]
                is_excluded[excluded_ids] = False
            return ids[:, :k]
        if allow is None:
            return self.index.search(queries, k)[1]
        if self.method.startswith("gather"):
            rows = np.flatnonzero(allow)
            return rows[faiss.knn(queries, self.items.take(rows, axis=0), k, self.metric)[1]]
        bitmap = np.packbits(allow, bitorder="little")
        selector = faiss.IDSelectorBitmap(bitmap)
        return self.index.search(queries, k, params=faiss.SearchParameters(sel=selector))[1]

    def search_without_index(self, items, case, queries):
        return faiss.knn(queries, self._prepare_items(items), case.k, self.metric)[1]

    def search_threshold(self, queries, threshold):
        """The results are not sorted, which favours Faiss."""
        radius = threshold**2 if self.measure == "l2" else threshold
        offsets, _, ids = self.index.range_search(self.normalize_if_cosine(queries), radius)
        return offsets, ids

    def compute_graph(self, k):
        # Batches of 1000 queries keep the block of scores in the cache.
        batches = np.array_split(self.items, max(len(self.items) // 1000, 1))
        ids = np.concatenate([self.index.search(batch, k + 1)[1] for batch in batches])
        is_self = ids == np.arange(len(ids))[:, None]
        return np.take_along_axis(ids, is_self.argsort(axis=1, kind="stable")[:, :k], axis=1)

    def search_distinct(self, queries, labels, k):
        """Over-fetches enough for labels of ten items."""
        rows = self.search(queries, 10 * k)
        return np.array([select_first_per_label(ids, labels)[:k] for ids in rows])

    def _compute_subset_distances(self, queries, ids):
        distances, pointer = np.empty(ids.shape, np.float32), faiss.swig_ptr
        self.index.compute_distance_subset(
            len(ids), pointer(queries), ids.shape[1], pointer(distances), pointer(ids)
        )
        return distances

    def compute_scores(self, queries, ids):
        distances = self._compute_subset_distances(self.normalize_if_cosine(queries), ids)
        return np.sqrt(distances) if self.measure == "l2" else distances

    def search_candidates(self, queries, ids, k):
        distances = self._compute_subset_distances(queries, ids)
        costs = distances if self.measure == "l2" else -distances
        return np.take_along_axis(ids, select_smallest(costs, k), 1)

    def add(self, vectors, ids):
        self.index.add_with_ids(vectors, ids)

    def remove(self, ids):
        self.index.remove_ids(faiss.IDSelectorRange(int(ids[0]), int(ids[0]) + 1))

    def upsert(self, vectors, ids):
        self.remove(ids)
        self.add(vectors, ids)

    def make_thread_safe(self):
        return LockedIndex(self.index)


class LockedIndex:
    """A Faiss index behind a reader-writer lock that does not starve its one writer."""

    def __init__(self, index):
        self.index, self.condition = index, threading.Condition()
        self.reader_count, self.is_writing = 0, False

    @contextmanager
    def _acquire_read_lock(self):
        with self.condition:
            self.condition.wait_for(lambda: not self.is_writing)
            self.reader_count += 1
        yield
        with self.condition:
            self.reader_count -= 1
            self.condition.notify_all()

    def search(self, queries, k):
        faiss.omp_set_num_threads(1)  # The setting is per thread, and the readers use every core.
        with self._acquire_read_lock():
            return self.index.search(queries, k)[1]

    def add(self, vectors):
        with self.condition:
            self.is_writing = True
            self.condition.wait_for(lambda: not self.reader_count)
            self.index.add(vectors)
            self.is_writing = False
            self.condition.notify_all()


class Panorama(Flat):
    """Prunes on leading dimensions, so the items are rotated onto their principal axes."""

    probe_batch_size = 32

    def _create_empty_index(self, case):
        dim, use_l2 = (
            self.items.shape[1],
            self.measure != "dot",
        )  # On unit rows, l2 ranks as cosine.
        sample = self.items[:: max(len(self.items) // 20_000, 1)]
        mean = sample.mean(0) * use_l2
        axes = np.linalg.eigh((sample - mean).T @ (sample - mean))[1].T[::-1]
        rotation = faiss.LinearTransform(dim, dim, True)
        faiss.copy_array_to_vector(axes.ravel(), rotation.A)
        faiss.copy_array_to_vector(-axes @ mean, rotation.b)
        rotation.is_trained = True
        index_class = faiss.IndexFlatL2Panorama if use_l2 else faiss.IndexFlatIPPanorama
        return faiss.IndexPreTransform(rotation, index_class(dim, 16 if dim > 512 else 8))

    def list_methods(self, case):
        return [""]

    def search(self, queries, k):
        return self.index.search(self.normalize_if_cosine(queries), k)[1]


class ScalarQuantizer(Flat):
    """``IndexScalarQuantizer``, in the modes that store the case's dtype without loss."""

    probe_batch_size = 16

    def _create_empty_index(self, case):
        quantizer_type = {
            "float16": faiss.ScalarQuantizer.QT_fp16,
            "bfloat16": faiss.ScalarQuantizer.QT_bf16,
            "int8": faiss.ScalarQuantizer.QT_8bit_direct_signed,
            "uint8": faiss.ScalarQuantizer.QT_8bit_direct,
        }[case.data.dtype]
        return faiss.IndexScalarQuantizer(self.items.shape[1], quantizer_type, self.metric)

    def list_methods(self, case):
        return [""]
