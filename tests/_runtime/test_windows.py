"""Windows-only behaviour: open files, access control lists, and Ctrl-C from a console."""

import ctypes
import os
import signal
import stat
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from oracle import assert_same
from support import call_at_line, core_and_numba, make_gaussian, run_isolated

from exactknn import Collection, NearestNeighbor
from exactknn._cli import main, search

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")

ITEMS = make_gaussian(50, 4)


@pytest.fixture
def path(tmp_path):
    NearestNeighbor(ITEMS, ids=np.arange(50)[::-1]).save(tmp_path / "index")
    return tmp_path / "index"


def assert_save_is_rejected(index, path):
    original_bytes = path.read_bytes()
    with pytest.raises(PermissionError, match=r"index: .* open, mapped or read-only"):
        index.save(path)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], original_bytes)


def test_a_mapped_file_is_not_replaced_until_its_index_is_deleted(path):
    mapped, other = NearestNeighbor.load(path, mmap=True), NearestNeighbor([[1]])
    expected = mapped.search(ITEMS)
    assert_save_is_rejected(mapped, path)
    assert_save_is_rejected(other, path)
    assert_same(mapped.search(ITEMS), expected)
    del mapped
    other.save(path)
    assert len(NearestNeighbor.load(path)) == 1


@core_and_numba
def test_adding_to_a_mapped_index_unmaps_the_file(path, backend):
    mapped = NearestNeighbor.load(path, mmap=True, backend=backend)
    mapped.search(ITEMS)
    mapped.add(ITEMS[0])
    mapped.save(path)
    assert len(NearestNeighbor.load(path)) == 51


def test_a_file_that_is_opened_during_a_save_is_not_replaced(path):
    readers = []
    with call_at_line(1, lambda: readers.append(path.open("rb")), "dtypes.py"):
        assert_save_is_rejected(NearestNeighbor([[1]]), path)
    readers[0].close()


def test_a_read_only_file_is_not_replaced(path):
    path.chmod(stat.S_IREAD)
    assert_save_is_rejected(NearestNeighbor([[1]]), path)


def test_the_command_line_rejects_an_open_output_before_it_searches(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(search, "_search")
    np.save("items.npy", ITEMS)
    with open("out.csv", "wb"):
        assert main(["search", "items.npy", "items.npy", "-o", "out.csv"]) == 1
    assert "out.csv: Windows does not replace a file that is open" in capsys.readouterr().err


def test_a_device_is_not_a_file():
    with pytest.raises(ValueError, match="not a regular file"):
        NearestNeighbor([[1]]).save("NUL")


def get_access_control_list(path):
    descriptor, size = ctypes.create_string_buffer(4096), ctypes.c_uint32()
    assert ctypes.windll.advapi32.GetFileSecurityW(
        str(path), 4, descriptor, 4096, ctypes.byref(size)
    )
    return descriptor.raw[int.from_bytes(descriptor[16:20], "little") : size.value]


def test_a_save_keeps_the_access_control_list(path):
    advapi32, private, inherited = (
        ctypes.windll.advapi32,
        ctypes.c_void_p(),
        get_access_control_list(path),
    )
    parse = advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert parse("D:P(A;;FA;;;WD)", 1, ctypes.byref(private), None)
    assert advapi32.SetFileSecurityW(str(path), 4, private)
    custom = get_access_control_list(path)
    NearestNeighbor([[1]]).save(path)
    assert get_access_control_list(path) == custom != inherited


def test_extended_length_paths_are_accepted(tmp_path):
    directory = Path(rf"\\?\{tmp_path}")
    NearestNeighbor(ITEMS).save(directory / "index")
    with Collection(directory / "docs.db") as docs:
        docs.upsert("a", [1])
    assert len(NearestNeighbor.load(tmp_path / "index")) == 50
    assert len(Collection(tmp_path / "docs.db")) == 1


def send_ctrl_c_during_a_search(backend, runner_pid):
    def send_event():
        send_times.append(time.monotonic())
        kernel32.GenerateConsoleCtrlEvent(signal.CTRL_C_EVENT, 0)

    kernel32, items, send_times = ctypes.windll.kernel32, make_gaussian(400_000, 64), []
    # The event goes to every process on the console, so the test runner must not be on it.
    console_pids = (ctypes.c_uint32 * 64)()
    assert 0 < kernel32.GetConsoleProcessList(console_pids, 64) <= 64
    assert runner_pid not in console_pids
    kernel32.SetConsoleCtrlHandler(None, False)  # The test runner may be ignoring Ctrl-C.
    index = NearestNeighbor(items, backend=backend, threads=2)
    expected = index.search(items[:16])
    threading.Timer(0.2, send_event).start()
    with pytest.raises(KeyboardInterrupt):
        index.search(items)
    assert time.monotonic() - send_times[0] < 5
    assert_same(index.search(items[:16]), expected)


@core_and_numba
def test_ctrl_c_from_a_console_stops_a_search(backend):
    run_isolated(
        send_ctrl_c_during_a_search, backend, os.getpid(), flags=subprocess.CREATE_NO_WINDOW
    )
