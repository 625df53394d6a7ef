"""Chooses the backend. Neither the extension nor Numba is imported before it is needed."""

import functools
import importlib.util
import os
from types import ModuleType

from exactknn._backends.advice import describe_core_installation
from exactknn._backends.protocol import Backend
from exactknn._errors import emit_warning
from exactknn._runtime.fork import import_lazily


@functools.cache
def _import_core() -> ModuleType | ImportError:
    try:
        return import_lazily("exactknn._core")
    except ImportError as error:
        return error


@functools.cache
def available_backends() -> tuple[str, ...]:
    """The backends that can run here, best first.

    Examples
    --------
    >>> set(available_backends()) <= {"avx512", "avxvnni", "avx2", "neon", "portable", "numba"}
    True
    """
    core = _import_core()
    names = () if isinstance(core, ImportError) else tuple(core.list_instruction_sets())
    return (*names, "numba") if importlib.util.find_spec("numba") else names


def _is_core_required() -> bool:
    """Reads the variable as the build does, by the rule of scikit-build-core."""
    value = os.environ.get("EXACTKNN_REQUIRE_CORE", "").lower()
    return value.lstrip("0") not in ("", "n", "no", "off", "f", "false")


def _check_fallback(error: ImportError) -> None:
    """The build's own check is not enough: an installer may reuse a wheel that has no core."""
    if _is_core_required():
        reason = "EXACTKNN_REQUIRE_CORE is set"
    elif not available_backends():
        reason = "neither is Numba, its slower fallback"
    else:
        return
    raise ModuleNotFoundError(
        f"exactknn's C++ core is not available ({error}), and {reason}. "
        f"{describe_core_installation()}",
        name="exactknn._core",
    ) from error


@functools.cache
def _get_default_name() -> str:
    if isinstance(core := _import_core(), ImportError):
        emit_warning(
            f"exactknn's C++ core is not available ({core}), so it runs on the Numba backend: the "
            f"same answers, several times slower. {describe_core_installation()}"
        )
    return available_backends()[0]


@functools.cache
def _load_backend(name: str) -> Backend:
    core = _import_core()
    module = (
        import_lazily("exactknn._backends.numba")
        if name == "numba" or isinstance(core, ImportError)
        else core
    )
    backend: Backend = module.Backend(name)
    return backend


def choose_backend(name: str | None) -> Backend:
    if isinstance(core := _import_core(), ImportError):
        _check_fallback(core)
    origin = "backend"
    if name is None:
        origin = "EXACTKNN_BACKEND"
        name = os.environ.get(origin) or _get_default_name()
    if name not in available_backends():
        hint = ", which needs: pip install numba" if name == "numba" else ""
        raise ValueError(
            f"{origin} must be one of {', '.join(available_backends())} here, got {name!r}{hint}"
        )
    return _load_backend(name)
