import numpy as np
import pytest

pytest.register_assert_rewrite("cli_support")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def gaussian_files(working_directory):
    """Writes items.npy and queries.npy with no tied scores."""
    from cli_support import GAUSSIAN_ITEMS, GAUSSIAN_QUERIES

    np.save("items.npy", GAUSSIAN_ITEMS)
    np.save("queries.npy", GAUSSIAN_QUERIES)


@pytest.fixture
def tied_files(working_directory, monkeypatch):
    """Writes items.npy and queries.npy with many ties, and makes a block 23 of their rows."""
    from cli_support import ITEMS, QUERIES

    monkeypatch.setattr("exactknn._cli.search._MAX_BLOCK_BYTES", 16 * 23)
    np.save("items.npy", ITEMS)
    np.save("queries.npy", QUERIES)
