import pytest

pytest.register_assert_rewrite("faiss_support")


@pytest.fixture
def real_faiss():
    faiss = pytest.importorskip("faiss")
    thread_count = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)  # OpenMP barriers are very slow on an oversubscribed machine.
    yield faiss
    faiss.omp_set_num_threads(thread_count)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
