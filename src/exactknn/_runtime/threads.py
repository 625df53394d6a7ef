"""Chooses the number of threads."""

import functools
import itertools
import math
import os
from collections.abc import Iterator

from exactknn._limits import MAX_THREADS, check_count

# Tests set this, to divide work among more threads than their machine has CPUs.
OVERSUBSCRIBE = False


def _read_text_or_empty(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _iter_cpu_cgroups(root: str, membership_path: str) -> Iterator[str]:
    """The directories of the cgroups that limit this process's CPU time, and of their parents."""
    for line in _read_text_or_empty(membership_path).splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")  # A path may hold colons.
        if not controllers:  # Version 2 has one hierarchy for all controllers.
            mounts = {root}
        elif "cpu" in controllers.split(","):
            mounts = {f"{root}/cpu", f"{root}/{controllers}"}
        else:
            continue
        parts = path.rstrip("/").split("/")
        for mount, depth in itertools.product(mounts, range(len(parts))):
            yield mount + "/".join(parts[: depth + 1])


@functools.cache
def read_cgroup_quota(
    root: str = "/sys/fs/cgroup", membership_path: str = "/proc/self/cgroup"
) -> int:
    """The lowest CPU quota of this process's cgroups and their parents, in whole CPUs."""
    quota = MAX_THREADS
    for directory in _iter_cpu_cgroups(root, membership_path):
        # Version 2 has the quota and the period in the first file, and version 1 in the others.
        names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        words = " ".join(_read_text_or_empty(f"{directory}/{name}") for name in names).split()
        if len(words) == 2 and words[0].isdigit():  # Without a quota, it is "max" or "-1".
            quota = min(quota, math.ceil(int(words[0]) / int(words[1])))
    return quota


def count_usable_cpus() -> int:
    return min(os.process_cpu_count() or 1, read_cgroup_quota())


def choose_threads(threads: int | None) -> int:
    """The thread count that the argument ``threads``, or else the environment, requests."""
    if threads is not None:
        return check_count(threads, "threads", 1, MAX_THREADS)
    if setting := os.environ.get("EXACTKNN_NUM_THREADS", "").strip():
        if not setting.isdecimal():
            raise ValueError(f"EXACTKNN_NUM_THREADS must be a positive integer, got {setting!r}")
        return check_count(int(setting), "EXACTKNN_NUM_THREADS", 1, MAX_THREADS)
    # OpenMP's variable may list one count for each level of nesting. It belongs to other
    # libraries, so an invalid value is ignored.
    openmp = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(count_usable_cpus(), (openmp.isdecimal() and int(openmp)) or MAX_THREADS)


def cap_threads(requested_threads: int) -> int:
    """The thread count that a backend is given. More threads than CPUs would only contend."""
    return requested_threads if OVERSUBSCRIBE else min(requested_threads, count_usable_cpus())
