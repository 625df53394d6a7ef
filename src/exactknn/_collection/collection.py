"""The public `Collection`. A write changes only the database; a read first updates the replica."""

import os
import threading
import weakref
from collections.abc import Iterator, Mapping
from functools import partial
from sqlite3 import Cursor
from typing import Any, Self

import numpy as np

from exactknn._collection.database import open_database
from exactknn._collection.errors import make_unknown_key_error
from exactknn._collection.hits import make_hits, make_page_cursors
from exactknn._collection.inputs import (
    convert_for_storage,
    parse_keys,
    parse_upsert_keys,
    parse_vectors,
)
from exactknn._collection.metadata import encode_metadata
from exactknn._collection.replica import Replica
from exactknn._collection.results import Item
from exactknn._collection.schema import Header, create_tables
from exactknn._collection.synchronizer import Synchronizer
from exactknn._collection.where import check_field_name, parse_where
from exactknn._collection.writing import remove_items, upsert_items
from exactknn._index import NearestNeighbor
from exactknn._inputs.vectors import as_real_array

# A filter that matches fewer than one slot in this many is passed to the index as ids, so that
# the index does not have to scan the mask.
_SPARSE_FILTER_RATIO = 256


class Collection:
    """Vectors with string keys and JSON metadata, stored in one SQLite file and searched exactly.

    A write is atomic, and durable once it returns. Any threads and processes on one machine may
    use the file, and each read sees every write that returned before it began.

    Parameters
    ----------
    path : path-like, optional
        The file, which is created if it does not exist. By default the collection is in memory.
    measure : {"cosine", "dot", "l2"}, optional
        By default the file's measure, or "cosine" for a new collection.
    dtype : optional
        The storage dtype. By default float32, or float64 if the first upsert is an array of
        float64 or of integers wider than 8 bits.
    threads, backend : optional
        As for `NearestNeighbor`.
    timeout : float
        The seconds that a write waits for other writers before it raises ``TimeoutError``.
        A read and a commit wait for each other as long, but at least 5 seconds.

    Examples
    --------
    >>> with Collection(measure="l2") as docs:
    ...     docs.upsert(["a", "b"], [[0, 0], [3, 4]], [{"year": 2019}, {"year": 2024}])
    ...     docs.search([0, 0], where={"year": {"$gte": 2020}})
    [Hit(key='b', score=5.0, metadata={'year': 2024}, order=2)]
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        measure: str | None = None,
        *,
        dtype: Any = None,
        threads: int | None = None,
        backend: str | None = None,
        timeout: float = 60.0,
    ) -> None:
        if not timeout >= 0:
            raise ValueError(f"timeout must be at least 0 seconds, got {timeout}")
        self._create_index = partial(NearestNeighbor, copy=False, threads=threads, backend=backend)
        # An empty index validates the settings before the file is created.
        empty_index = self._create_index(
            np.empty((0, 1)), "cosine" if measure is None else measure, dtype=dtype, copy=True
        )
        self._dtype = "" if dtype is None else str(empty_index.dtype)
        self._database = database = open_database(path, timeout)
        self._synchronizer = Synchronizer(
            database,
            self._create_index,
            "" if measure is None else empty_index.measure,
            self._dtype,
        )
        # An in-memory database must stay usable by other exit handlers.
        weakref.finalize(self, database.finalize).atexit = database.path is not None
        try:
            if not self._synchronizer.load_replica():
                header = Header(empty_index.measure, self._dtype)
                database.write(lambda cursor: create_tables(cursor, header))
                self._synchronizer.load_replica()
        except BaseException:
            database.close()
            raise

    def upsert(self, keys: Any, vectors: Any, metadata: Any = None) -> None:
        """Store items. An existing key gets the new vector, and all its metadata is replaced.

        Parameters
        ----------
        keys : str, or sequence of n distinct str
        vectors : array-like of shape (d,) or (n, d)
        metadata : dict, or sequence of n dicts, optional
        """
        key_list = parse_upsert_keys(keys)
        json_texts = encode_metadata(metadata, key_list)
        matrix, default_dtype = parse_vectors(vectors, len(key_list))

        def write_items(cursor: Cursor) -> None:
            header = self._synchronizer.read_header(cursor)
            if not key_list:
                return
            if not header.dim:
                dtype = header.dtype or self._dtype or default_dtype
                header = header._replace(dim=matrix.shape[1], dtype=dtype)
            converted = convert_for_storage(matrix, key_list, header.dim, header.dtype)
            upsert_items(cursor, header, key_list, json_texts, converted)

        self._database.write(write_items)

    def remove(self, keys: Any = None, *, where: Any = None, missing_ok: bool = False) -> int:
        """Remove the items that have ``keys``, or those that match ``where``. Return how many.

        An unknown key raises ``KeyError`` and nothing is removed, unless ``missing_ok`` is true.
        """
        if (keys is None) == (where is None):
            raise TypeError("remove takes either keys or where")
        if isinstance(keys, Mapping):
            raise TypeError("keys must be strings, got a mapping; pass a filter as where=")
        key_list, predicate = [] if keys is None else parse_keys(keys), parse_where(where)
        if keys is None and predicate is None:
            raise ValueError("an empty where would remove every item; for that, pass keys()")

        def remove_selected(cursor: Cursor) -> int:
            selected_keys = key_list
            if predicate is not None:
                selected_keys = self._synchronizer.read_replica_in_write(
                    cursor, lambda replica: replica.select_keys(predicate)
                )
            header = self._synchronizer.read_header(cursor)
            return remove_items(cursor, header, selected_keys, missing_ok)

        return self._database.write(remove_selected)

    def search(
        self,
        queries: Any,
        k: int | None = 10,
        *,
        where: Any = None,
        distinct: str | None = None,
        threshold: Any = None,
        after: Any = None,
    ) -> Any:
        """Find the best ``k`` items that match ``where``. Ties go to the key stored first.

        Parameters
        ----------
        queries : array-like of shape (d,) or (m, d)
        k : int or None
            None ranks every item.
        where : dict, optional
            A filter on the metadata, in MongoDB's query language.
        distinct : str, optional
            A field. Of the items that share a value of it, only the best is returned.
        threshold : float, or one for each query, optional
            The worst score that may be returned.
        after : optional
            The result of this search for the previous page.

        Returns
        -------
        list of Hit
            Best first. A batch of queries gives a list of such lists.
        """
        queries, predicate = as_real_array(queries, "queries"), parse_where(where)
        if distinct is not None:
            check_field_name(distinct, "distinct")
        scan_lock, options = threading.Lock(), {"threshold": threshold}

        def start_scan(replica: Replica) -> Replica:
            if predicate is not None:
                mask = predicate(replica.get_column)
                is_sparse = np.count_nonzero(mask) * _SPARSE_FILTER_RATIO < len(mask)
                options["allow"] = mask.nonzero()[0] if is_sparse else mask
            if distinct is not None:
                options["distinct"] = replica.get_column(distinct, True).get_labels()
            replica.active_scans[scan_lock] = threading.get_ident()
            return replica

        with scan_lock:  # Other searches can run meanwhile, but this replica is not modified.
            replica = self._synchronizer.read_replica(start_scan)
            try:
                index = replica.index
                if index is None:  # Before the first upsert, a query of any dimension is valid.
                    no_vectors = np.empty((0, max(queries.shape[-1:], default=0) or 1))
                    index = self._create_index(no_vectors, replica.header.measure)
                if after is not None:
                    options["after"] = make_page_cursors(after, queries, replica)
                ids, scores = index.search(queries, k, **options)
                if ids.ndim == 1:
                    return make_hits(replica, ids, scores)
                return [make_hits(replica, *row) for row in zip(ids, scores, strict=True)]
            finally:
                replica.active_scans.pop(scan_lock, None)

    def get(self, keys: Any, *, missing_ok: bool = False) -> Any:
        """Return the `Item` of one key, or a list of items for a sequence of keys.

        An unknown key raises ``KeyError``, or gives None if ``missing_ok`` is true.
        """
        key_list = parse_keys(keys)

        def read_items(replica: Replica) -> dict[str, Item]:
            found_keys = [key for key in key_list if key in replica.slot_by_key]
            if not found_keys or replica.index is None:
                return {}
            slots = [replica.slot_by_key[key] for key in found_keys]
            vectors, metadata = replica.index.get(slots), replica.parse_metadata(slots)
            return {
                item.key: item for item in map(Item, found_keys, vectors, metadata, strict=True)
            }

        items = self._synchronizer.read_replica(read_items)
        for key in key_list:
            if key not in items and not missing_ok:
                raise make_unknown_key_error(key)
        return items.get(keys) if isinstance(keys, str) else [items.get(key) for key in key_list]

    def keys(self, where: Any = None) -> list[str]:
        """List the keys of the items that match ``where``, in the order of first storage."""
        predicate = parse_where(where)
        return self._synchronizer.read_replica(lambda replica: replica.select_keys(predicate))

    def optimize(self) -> None:
        """Optimize the index for faster searches now, as `NearestNeighbor.optimize` does."""
        if (index := self._synchronizer.read_replica(lambda replica: replica.index)) is not None:
            index.optimize()

    def __len__(self) -> int:
        return self._synchronizer.get_header().size

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __contains__(self, key: object) -> bool:
        if not isinstance(key, str):
            return False
        return self._synchronizer.read_replica(lambda replica: key in replica.slot_by_key)

    @property
    def measure(self) -> str:
        """The measure by which items are ranked."""
        return self._synchronizer.get_header().measure

    @property
    def dim(self) -> int | None:
        """The length of each vector, or None before the first upsert."""
        return self._synchronizer.get_header().dim or None

    @property
    def dtype(self) -> Any:
        """The storage dtype, or None until ``dtype=`` or the first upsert sets it."""
        name = self._synchronizer.get_header().dtype or self._dtype or None
        return name if name in (None, "bfloat16") else np.dtype(name)

    def close(self) -> None:
        """Release the file and the memory. Later calls raise ``ValueError``."""
        self._database.close()
        self._synchronizer.drop_replica()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Collection: {self._database.path or 'in memory'}>"

    def __reduce__(self) -> Any:
        raise TypeError("a Collection cannot be pickled or copied; open its file again instead")
