"""The CPU and its caches, this process's memory, and each implementation's environment."""

import ctypes
import functools
import os
import platform
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

PROJECT_DIRECTORY = Path(__file__).parent.parent
CORES = len(os.sched_getaffinity(0))
_CPU_INFO = Path("/proc/cpuinfo").read_text()


def _parse_field(text: str, name: str) -> str:
    match = re.search(rf"^{name}\s*:\s*(.*)$", text, re.MULTILINE)
    return match[1] if match else "?"


def describe() -> str:
    name, family, model = (
        _parse_field(_CPU_INFO, field) for field in ("model name", "cpu family", "model")
    )
    python = platform.python_version()
    return f"{name} (family {family}, model {model}), {CORES} cores, Python {python}"


def make_environment(implementation: str = "", suite: str = "") -> dict[str, str]:
    """The caller's environment, without the variables that slow a library or change its kernels."""
    prefixes = ("OPENBLAS_", "MKL_", "OMP_", "NPY_", "FAISS_", "ATEN_", "ONEDNN_", "PYTEST_")
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(prefixes)
    }
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    has_avx512 = "avx512f" in _parse_field(_CPU_INFO, "flags").split()
    if has_avx512 and implementation in ("faiss", "panorama", "faiss_sq", "hnsw", "ivf"):
        environment["OPENBLAS_CORETYPE"] = "SkylakeX"  # Faiss's OpenBLAS predates newer CPUs.
    if suite == "avx2":
        environment |= {
            "EXACTKNN_BACKEND": "avx2",
            "OPENBLAS_CORETYPE": "Haswell",
            "FAISS_SIMD_LEVEL": "AVX2",
            "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
            "ATEN_CPU_CAPABILITY": "avx2",
            "MKL_ENABLE_INSTRUCTIONS": "AVX2",
            "ONEDNN_MAX_CPU_ISA": "AVX2",
        }
    return environment


@functools.cache
def _get_eviction_resources() -> tuple[ThreadPoolExecutor, np.ndarray]:
    size_files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    cache_bytes = max(1024 * int(path.read_text().strip("K\n")) for path in size_files)
    return ThreadPoolExecutor(CORES), np.ones(4 * cache_bytes // 8)


def evict_caches() -> None:
    """Reads four times the last-level cache on every core, as a service's other work would."""
    pool, buffer = _get_eviction_resources()

    def read_buffer(core: int) -> None:
        os.sched_setaffinity(0, {core})  # On Linux this moves only the calling thread.
        buffer.max()

    list(pool.map(read_buffer, os.sched_getaffinity(0)))


def get_resident_bytes(field: str = "VmRSS") -> int:
    """This process's resident memory, or with ``VmHWM`` its peak since `reset_peak_memory`."""
    return 1024 * int(_parse_field(Path("/proc/self/status").read_text(), field).split()[0])


def reset_peak_memory() -> None:
    ctypes.CDLL(None).malloc_trim(0)  # Reuse of freed memory would not raise the peak.
    Path("/proc/self/clear_refs").write_text("5")
