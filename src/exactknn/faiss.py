"""A drop-in replacement for Faiss's flat indexes: ``import exactknn.faiss as faiss``.

It offers `IndexFlat`, `IndexFlatL2`, `IndexFlatIP`, `IndexIDMap`, `IndexIDMap2`, `knn`,
`normalize_L2`, `read_index` and `write_index`, with Faiss's conventions and file format. It does
not need Faiss.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from exactknn._api.knn import knn as _exact_knn
from exactknn._faiss import conventions as _conventions
from exactknn._faiss.base import Index
from exactknn._faiss.conventions import METRIC_INNER_PRODUCT, METRIC_L2
from exactknn._faiss.file import read_index, write_index
from exactknn._faiss.flat import IndexFlat, IndexFlatIP, IndexFlatL2
from exactknn._faiss.id_map import IndexIDMap, IndexIDMap2
from exactknn._runtime.float_mode import use_ieee_arithmetic
from exactknn._types import Array, Ids

__all__ = [
    "METRIC_INNER_PRODUCT",
    "METRIC_L2",
    "Index",
    "IndexFlat",
    "IndexFlatIP",
    "IndexFlatL2",
    "IndexIDMap",
    "IndexIDMap2",
    "knn",
    "normalize_L2",
    "read_index",
    "write_index",
]


def knn(
    xq: Any, xb: Any, k: int, metric: int = METRIC_L2, metric_arg: float = 0.0
) -> tuple[Array, Ids]:
    """Search ``xb`` for each row of ``xq``, without building an index.

    Parameters
    ----------
    xq : array-like of shape (m, d)
    xb : array-like of shape (n, d)
    k : int
    metric : {METRIC_L2, METRIC_INNER_PRODUCT}
    metric_arg : float
        Ignored, as it is in Faiss for these metrics.

    Returns
    -------
    D, I : ndarray of shape (m, k)
        As from `IndexFlat.search`.

    Examples
    --------
    >>> knn([[0, 0]], [[3, 4], [1, 0]], 2)
    (array([[ 1., 25.]], dtype=float32), array([[1, 0]]))
    """
    measure, items = _conventions.get_measure(metric), _conventions.as_float32(xb, "xb")
    queries = _conventions.as_float32(xq, "xq", items.shape[1])
    k = _conventions.check_k(k, len(queries))
    return _conventions.to_faiss_results(_exact_knn(items, queries, k, measure), k, metric)


@use_ieee_arithmetic()
def normalize_L2(x: Array) -> None:
    """Scale each row of a float32 matrix to length 1, in place. All-zero rows stay as they are.

    Examples
    --------
    >>> x = np.array([[3, 4], [0, 0]], np.float32)
    >>> normalize_L2(x)
    >>> x
    array([[0.6, 0.8],
           [0. , 0. ]], dtype=float32)
    """
    if not isinstance(x, np.ndarray) or x.dtype != np.float32 or x.ndim != 2:
        actual = f"{x.ndim}-D {x.dtype}" if isinstance(x, np.ndarray) else type(x).__name__
        raise TypeError(f"x must be a 2-D float32 array, which is modified in place, got {actual}")
    # In float64, the square of a float32 neither overflows nor underflows.
    norms = np.sqrt(np.einsum("ij,ij->i", x, x, dtype=np.float64))
    x /= np.where(norms > 0, norms, 1)[:, None]


if not TYPE_CHECKING:  # Hidden from type checkers, which would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        raise AttributeError(_conventions.format_unsupported(name))
