import pytest
from background_support import SteppedTasks


@pytest.fixture
def tasks(monkeypatch):
    stepped_tasks = SteppedTasks(monkeypatch)
    yield stepped_tasks
    stepped_tasks.run_to_end()
