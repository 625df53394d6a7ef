"""The implementations by name. Each library is imported only in the process that times it."""

from importlib import import_module

from bench.implementations.base import Implementation

CLASS_PATHS = {
    "exactknn": "with_exactknn.Exactknn",
    "numba": "with_exactknn.Numba",
    "dask": "with_exactknn.Sharded",
    "faiss": "with_faiss.Flat",
    "numpy": "with_numpy.Matmul",
    "torch": "with_torch.Torch",
    "panorama": "with_faiss.Panorama",
    "faiss_sq": "with_faiss.ScalarQuantizer",
    "usearch": "with_usearch.USearch",
    "sklearn": "with_sklearn.BruteForce",
    "hnsw": "approximate.HNSW",
    "ivf": "approximate.IVF",
    "pykdtree": "trees.Pykdtree",
    "scipy": "trees.SciPy",
    "reference": "with_numpy.Reference",
}


def import_implementation(name: str) -> type[Implementation]:
    module_name, _, class_name = CLASS_PATHS[name].partition(".")
    return getattr(import_module(f"{__name__}.{module_name}"), class_name)
