"""``exactknn neighbors`` and ``exactknn duplicates``, which compare the items with each other."""

import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from exactknn._cli import outputs
from exactknn._cli.outputs.results import RankingOutput
from exactknn._cli.sources import open_files
from exactknn._cli.sources.base import Columns
from exactknn._inputs.bounds import check_threshold
from exactknn._limits import MAX_RESULTS, check_count, check_result_width
from exactknn._types import Array


def run_neighbors(
    items: Path, output: Path | None, k: int, columns: Columns, **settings: Any
) -> None:
    check_count(k, "k")
    outputs.check_output(output, [items], outputs.RANKING_SUFFIXES)
    (source,) = open_files([items], columns, settings["threads"])
    outputs.check_labels(output, source)
    check_result_width(k, source.row_count, source.row_count)
    progress = sys.stderr.isatty()
    index = source.build_index(progress=progress, **settings)
    ids, scores = index.neighbors_of(k=k, progress=progress)
    labels = source.get_labels(np.column_stack([index.ids, ids]))
    outputs.write_results(output, RankingOutput(labels[:, 1:], scores, labels[:, 0]))


def run_duplicates(
    items: Path,
    output: Path | None,
    threshold: float,
    groups: bool,
    max_results: int,
    columns: Columns,
    **settings: Any,
) -> None:
    check_threshold(threshold)
    check_count(max_results, "--max-results", 0, MAX_RESULTS)
    outputs.check_output(output, [items], outputs.TABLE_SUFFIXES)
    (source,) = open_files([items], columns, settings["threads"])
    progress = sys.stderr.isatty()
    index = source.build_index(progress=progress, **settings)
    if groups:
        group_ids = index.components(threshold, progress=progress)
        labels, group_labels = source.get_labels(np.stack([index.ids, group_ids]))
        if source.id_column:
            _check_distinct_group_labels(labels[index.ids == group_ids], source.id_column)
        outputs.write_results(output, {"id": labels, "group": group_labels})
    else:
        *pair, scores = index.pairs(threshold, max_results=max_results, progress=progress)
        i, j = source.get_labels(np.stack(pair))
        outputs.write_results(output, {"i": i, "j": j, "score": scores})


def _check_distinct_group_labels(labels: Array, id_column: str) -> None:
    """``labels`` has one entry per group. A repeated one would merge groups in the output."""
    ((label, group_count),) = Counter(labels.tolist()).most_common(1)
    if group_count > 1:
        raise ValueError(
            f"{group_count} different groups would be named {label!r}, which repeats in the column "
            f"{id_column!r}; choose a column of distinct ids, or omit --id-column for row numbers"
        )
