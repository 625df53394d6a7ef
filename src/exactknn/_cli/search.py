"""``exactknn search``. Items are searched a block at a time, so they need not fit in memory."""

import itertools
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from exactknn._api.results import Neighbors
from exactknn._cli import outputs
from exactknn._cli.block_search import BlockSearcher
from exactknn._cli.outputs.results import RankingOutput
from exactknn._cli.sources import open_files
from exactknn._cli.sources.base import Block, Columns, VectorFile
from exactknn._limits import check_count, check_result_width
from exactknn._numeric.metrics import get_metric
from exactknn._numeric.ranking import Ranking
from exactknn._runtime.progress import show_progress
from exactknn._runtime.threads import choose_threads
from exactknn._types import Array

# Each block has a fixed cost for preparing the queries and merging their results. To amortize it, a
# block is _BLOCK_RATIO times the size of those, within these limits. A small block is searched
# while it is still in the CPU cache.
_BLOCK_RATIO = 16
_MIN_BLOCK_BYTES = 2**23
_MAX_BLOCK_BYTES = 2**25


def run_search(
    items: Path, queries: Path, output: Path | None, k: int, columns: Columns, **settings: Any
) -> None:
    check_count(k, "k")
    outputs.check_output(output, (items, queries), outputs.RANKING_SUFFIXES)
    source, query_source = open_files((items, queries), columns, settings["threads"])
    outputs.check_labels(output, source)
    if query_source.dim != source.dim:
        raise ValueError(
            f"{queries} has vectors of length {query_source.dim}, but {items} has {source.dim}"
        )
    settings["measure"] = source.resolve_measure(settings["measure"])
    width = check_result_width(k, source.row_count, query_source.row_count)
    ids, scores = _search(source, query_source.read_all(), width, settings)
    query_labels = None
    if query_source.id_column:
        query_labels = query_source.get_labels(np.arange(query_source.row_count))
    outputs.write_results(output, RankingOutput(source.get_labels(ids), scores, query_labels))


def _search(source: VectorFile, queries: Array, k: int, settings: dict[str, Any]) -> Neighbors:
    progress, metric = sys.stderr.isatty(), get_metric(settings["measure"])
    best = Ranking.create_empty()
    searcher = BlockSearcher(source.name)
    preferred_bytes = _BLOCK_RATIO * (queries.nbytes + 16 * k * len(queries))
    block_bytes = min(max(preferred_bytes, _MIN_BLOCK_BYTES), _MAX_BLOCK_BYTES)
    blocks = source.iter_blocks(block_bytes // (source.dim * source.dtype.itemsize))
    if choose_threads(settings["threads"]) > 1:
        blocks = _read_ahead(blocks)
    first_block = next(blocks)
    is_single_block = len(first_block.vectors) == source.row_count  # Then knn reports the progress.
    knn_options = settings | {"progress": progress and is_single_block}
    show_block_progress = progress and not is_single_block
    with show_progress(show_block_progress, source.row_count, "item") as progress_callback:
        for block in itertools.chain([first_block], blocks):
            # Once every query has k results, its k-th score is a pruning threshold for the rest.
            is_full = 0 < len(best.ids) == k * len(queries)
            thresholds = best.scores[k - 1 :: k] if is_full else None
            if thresholds is not None and np.isnan(thresholds).any():
                thresholds = None
            block_best = searcher.search_block(
                block, queries, k, threshold=thresholds, **knn_options
            )
            best = best.merge(block_best, metric, k)
            if progress_callback:
                progress_callback((block.start + len(block.vectors)) / source.row_count)
    searcher.emit_warnings()
    return Neighbors(*best.to_matrices(len(queries), k))


def _read_ahead(blocks: Iterator[Block]) -> Iterator[Block]:
    """Reads the next block on a background thread while the caller searches the current one."""
    with ThreadPoolExecutor(1) as reader:
        block = next(blocks, None)
        while block is not None:
            next_block = reader.submit(next, blocks, None)
            yield block
            block = next_block.result()
