"""Converts between the index's results, which hold slots, and the hits that a caller sees."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np

from exactknn._api.results import Neighbors
from exactknn._collection.replica import Replica
from exactknn._collection.results import Hit
from exactknn._numeric.metrics import get_metric
from exactknn._types import MISSING, Array


def make_hits(replica: Replica, ids: Array, scores: Array) -> list[Hit]:
    """The hits of one query, without the padding of a short result."""
    slots = ids.tolist()
    if slots and slots[-1] == MISSING:
        del slots[slots.index(MISSING) :]
        scores = scores[: len(slots)]
    keys, orders = map(replica.keys.__getitem__, slots), map(replica.ids.__getitem__, slots)
    return list(map(Hit, keys, scores.tolist(), replica.parse_metadata(slots), orders, strict=True))


def make_page_cursors(after: Any, queries: Array, replica: Replica) -> Neighbors:
    """The index's ``after`` argument for the previous page, even if its last item was removed."""
    pages = after if queries.ndim == 2 and isinstance(after, Sequence) else [after]
    ids, scores = np.full((len(pages), 1), MISSING), np.full((len(pages), 1), np.nan)
    for row, page in enumerate(pages):
        if not isinstance(page, Sequence) or not all(isinstance(hit, Hit) for hit in page):
            raise TypeError("after must be the previous page: a list of hits for each query")
        if page:
            ids[row], scores[row] = _locate_hit(page[-1], replica)
    return Neighbors(ids, scores) if queries.ndim == 2 else Neighbors(ids[0], scores[0])


def _locate_hit(hit: Hit, replica: Replica) -> tuple[int, float]:
    """A slot and a score that rank before exactly the items that ``hit`` ranks before."""
    if preceding_slot_count := bisect_right(replica.ids, hit.order):
        return preceding_slot_count - 1, hit.score
    # The hit wins a tie against every slot, and there is no slot -1. The equivalent position is
    # after the last slot at the next better score.
    best = get_metric(replica.header.measure).best_score
    return len(replica.ids), -best if math.isnan(hit.score) else math.nextafter(hit.score, best)
