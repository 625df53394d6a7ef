"""What searches return. Pickles of results name this module."""

from typing import NamedTuple

from exactknn._types import Array, Ids, Scores


class Neighbors(NamedTuple):
    """The best items of each query, best first: ``[k]`` for one query, ``[m, k]`` for a batch."""

    ids: Ids
    scores: Scores


class Matches(NamedTuple):
    """Items within a threshold. Query ``r`` owns ``ids[offsets[r]:offsets[r + 1]]``, best first."""

    offsets: Ids
    ids: Ids
    scores: Scores


class Pairs(NamedTuple):
    """Pairs of ids within a threshold, with ``i < j``, sorted by ``(i, j)``."""

    i: Ids
    j: Ids
    scores: Scores


def filter_matches(matches: Matches, is_kept: Array) -> Matches:
    """The matches in the mask ``is_kept``."""
    (dropped,) = (~is_kept).nonzero()
    if not len(dropped):
        return matches
    offsets = matches.offsets - dropped.searchsorted(matches.offsets)
    return Matches(offsets, matches.ids[is_kept], matches.scores[is_kept])
