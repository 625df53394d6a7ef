"""The fallback backend: a float32 screen and the same float64 score, compiled by Numba.

A search passes through these modules, from the top:

    scanner      The backend protocol. It splits the queries into batches, and for each one
                 combines a row source and a row filter with a reduction.
    row_filter   Which rows a batch reads (a row_source), and which pairs of query and row it skips.
    scan         Splits the rows into chunks, which the workers of the pool pass to the kernels.
    kernels      Bounds the score of each pair, and rescores the pairs that the bound cannot prune.
    reductions   Turn the resulting candidates into the k best, ranks, components and so on.

Everything below the scanner uses signed scores, of which the highest is best under every metric.
A query's pruning threshold is the lowest signed score that can still affect its result.
"""

from exactknn._backends.numba.scanner import Backend

__all__ = ["Backend"]
