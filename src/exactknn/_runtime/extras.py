"""The modules that load on first use, and the extras that some of them need."""

from collections.abc import Iterator
from contextlib import contextmanager

from exactknn._runtime.fork import import_lazily

_LAZY_MODULES = ("dask", "faiss", "langchain", "models", "sklearn")
_COLLECTION_NAMES = ("Collection", "Hit", "Item")  # Importing them loads sqlite3.


def get_lazy_attribute(name: str) -> object:
    """The package's ``__getattr__``."""
    if name in _COLLECTION_NAMES:
        return getattr(import_lazily("exactknn._collection"), name)
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'exactknn' has no attribute {name!r}")
    return import_lazily(f"exactknn.{name}")


@contextmanager
def require_extra(extra: str, feature: str | None = None) -> Iterator[None]:
    """Wraps the imports of an optional dependency, so that a failure says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        feature = feature or f"exactknn.{extra}"
        raise ModuleNotFoundError(
            f"{feature} needs {error.name}: pip install 'exactknn[{extra}]'", name=error.name
        ) from error
