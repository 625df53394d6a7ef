"""``exactknn info``."""

from exactknn import __version__
from exactknn._backends.choice import available_backends, choose_backend
from exactknn._runtime.threads import choose_threads


def run_info() -> None:
    backend, threads = choose_backend(None).name, choose_threads(None)
    print(f"version:   {__version__}")
    print(f"backend:   {backend}")
    print(f"available: {', '.join(available_backends())}")
    print(f"threads:   {threads}")
