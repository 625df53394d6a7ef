"""The helpers whose failure would leave processes running, or let other tests check nothing."""

import subprocess
import time

import pytest
import support
from support import call_at_line, run_isolated


@pytest.mark.timeout(100)
def test_child_deadline_precedes_the_timeout_of_the_test():
    assert 0 < support.child_deadline - time.monotonic() <= 90


def test_run_isolated_times_out_at_the_child_deadline(monkeypatch):
    monkeypatch.setattr(support, "child_deadline", time.monotonic() + 0.2)
    with pytest.raises(subprocess.TimeoutExpired):
        run_isolated(time.sleep, 60)


@pytest.mark.parametrize("name", ["absent.py", "tore.py", "__init__.py"])
def test_call_at_line_rejects_a_name_that_matches_no_file_or_several(name):
    with pytest.raises(AssertionError, match="must match one file"), call_at_line(1, print, name):
        pass
