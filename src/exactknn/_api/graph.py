"""The searches whose queries are the stored items."""

from typing import Any

import numpy as np

from exactknn._api.duplicates import find_duplicate_rows
from exactknn._api.engine import Engine
from exactknn._api.filters import create_row_mask, resolve_shared_allow
from exactknn._api.options import ResolvedOptions, SearchOptions, resolve_options
from exactknn._api.paging import search_distinct_page
from exactknn._api.results import Neighbors, Pairs
from exactknn._api.status import create_result_limit_error
from exactknn._backends.protocol import RESULT_LIMIT_EXCEEDED, RaggedArray
from exactknn._inputs.bounds import check_threshold
from exactknn._inputs.ids import as_ids, is_single_id
from exactknn._limits import MAX_RESULTS, check_count, check_result_width
from exactknn._runtime.progress import show_progress
from exactknn._types import Ids


def search_neighbors(
    engine: Engine, ids: Any, k: int | None, options: SearchOptions, progress: bool
) -> Neighbors:
    """The neighbours of ``ids``, or with None of every item."""
    snapshot = engine.store.snapshot
    row_table = snapshot.row_table
    if ids is None:
        rows = row_table.list_rows_in_insertion_order()
    else:
        rows = row_table.require_rows(as_ids(ids, "ids"))
    width = check_result_width(k, max(snapshot.item_count - 1, 0), len(rows))
    spec = resolve_options(row_table, engine.metric, len(rows), width, options)
    with show_progress(progress, len(rows), "item") as progress_callback:
        scanner = engine.scheduler.record_search(snapshot, len(rows), spec.filter.allow, width)
        if spec.is_distinct_page:
            neighbor_ids, scores, _ = search_distinct_page(
                scanner,
                row_table,
                lambda batch: snapshot.vectors.take(rows[batch], axis=0),
                width,
                _add_exclusions(spec, row_table.get_ids(rows)),
                progress_callback,
            )
        else:
            filter = spec.create_page_filter()
            neighbor_ids, scores = scanner.search_neighbors(rows, width, filter, progress_callback)
    if is_single_id(ids):
        return Neighbors(neighbor_ids[0], scores[0])
    return Neighbors(neighbor_ids, scores)


def _add_exclusions(spec: ResolvedOptions, ids: Ids) -> ResolvedOptions:
    """``spec``, in which query q also excludes ``ids[q]``."""
    exclude = RaggedArray(np.arange(len(ids) + 1, dtype=np.int64), ids)
    if (existing := spec.filter.exclude) is not None:
        values = np.insert(existing.values, existing.offsets[:-1], ids)
        exclude = RaggedArray(existing.offsets + exclude.offsets, values)
    return spec._replace(filter=spec.filter._replace(exclude=exclude))


def find_pairs(
    engine: Engine, threshold: Any, allow: Any, max_results: Any, progress: bool
) -> Pairs:
    snapshot, threshold = engine.store.snapshot, check_threshold(threshold)
    max_results = check_count(max_results, "max_results", 0, MAX_RESULTS)
    allowed = resolve_shared_allow(snapshot.row_table, allow)
    with show_progress(progress, snapshot.item_count, "item") as progress_callback:
        scanner = engine.scheduler.record_pair_search(snapshot, allowed)
        *pairs, status_flags = scanner.find_pairs(
            threshold, max_results, allowed, progress_callback
        )
    if status_flags & RESULT_LIMIT_EXCEEDED:
        suggestion = ", or find groups of duplicates of any size with components()"
        raise create_result_limit_error(max_results, suggestion)
    return Pairs._make(pairs)


def find_components(engine: Engine, threshold: Any, allow: Any, progress: bool) -> Ids:
    snapshot, threshold = engine.store.snapshot, check_threshold(threshold)
    row_table = snapshot.row_table
    allowed = resolve_shared_allow(row_table, allow)
    mask, live_rows = create_row_mask(row_table, allowed), row_table.list_live_rows()
    with show_progress(progress, snapshot.item_count, "item") as progress_callback:
        duplicates, originals = find_duplicate_rows(snapshot, live_rows[mask[live_rows]], threshold)
        if len(duplicates):
            mask[duplicates] = False
            allowed = mask
        scanner = engine.scheduler.record_pair_search(snapshot, allowed)
        component_ids = scanner.find_components(threshold, allowed, progress_callback)
    component_ids[duplicates] = component_ids[originals]
    return component_ids[row_table.list_rows_in_insertion_order()]
