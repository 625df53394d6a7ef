"""The timed operations for other query types. ``query_type_oracle.py`` has their inputs."""

import numpy as np

from bench.case_timer import CaseTimer
from bench.operations import time_query_batches
from bench.oracle import PAIR_COSINE_THRESHOLD
from bench.query_type_oracle import load_ground_truth


def _time_with_query_arguments(timer: CaseTimer, method, *options, split_result=np.atleast_2d):
    """Times ``method(queries, query_arguments, *options)``, with one argument for each query."""
    query_arguments = load_ground_truth(timer.case)["query_arguments"]
    return time_query_batches(
        timer,
        lambda arguments: method(*arguments, *options),
        lambda batch: (timer.queries[batch], query_arguments[batch]),
        split_result,
    )


def time_rank_of(timer: CaseTimer):
    method = timer.implementation.compute_ranks
    return _time_with_query_arguments(timer, method, split_result=np.atleast_1d)


def time_score(timer: CaseTimer):
    return _time_with_query_arguments(timer, timer.implementation.compute_scores)


def time_candidates(timer: CaseTimer):
    return _time_with_query_arguments(timer, timer.implementation.search_candidates, timer.case.k)


def time_skip_better_than(timer: CaseTimer):
    return _time_with_query_arguments(timer, timer.implementation.search_worse_than, timer.case.k)


def time_distinct(timer: CaseTimer):
    search, k = timer.implementation.search_distinct, timer.case.k
    labels = load_ground_truth(timer.case)["labels"]
    return time_query_batches(timer, lambda queries: search(queries, labels, k))


def time_page(timer: CaseTimer):
    """The page that follows the best ``depth`` items. The earlier pages are not timed."""
    implementation, case = timer.implementation, timer.case
    get_cursor = implementation.prepare_cursors(timer.queries, case.depth, case.k)
    return time_query_batches(
        timer,
        lambda arguments: implementation.search_page(*arguments, case.k),
        lambda batch: (timer.queries[batch], get_cursor(batch)),
    )


def time_components(timer: CaseTimer):
    labels = timer.time_once(lambda: timer.implementation.find_components(PAIR_COSINE_THRESHOLD))
    return [np.flatnonzero(labels == labels[row]) for row in load_ground_truth(timer.case)["rows"]]
