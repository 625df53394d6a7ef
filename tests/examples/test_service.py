"""The example service, with two uvicorn workers on the loopback interface."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from exactknn import Collection

httpx = pytest.importorskip("httpx")
psutil = pytest.importorskip("psutil")
pytest.importorskip("fastapi")
pytest.importorskip("uvicorn")


@contextlib.contextmanager
def start_service(path):
    """Starts two workers and yields a client of each. Afterwards, kills them with SIGKILL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:  # Requests queue until it is up.
        url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        options = f"--fd {fd} --workers 2 --timeout-keep-alive 600 --timeout-worker-healthcheck 600"
        server = subprocess.Popen(
            [sys.executable, "-m", "uvicorn", "service:app", "--no-access-log", *options.split()],
            cwd=Path(__file__).parents[2] / "examples",
            env={**os.environ, "COLLECTION": str(path)},
            pass_fds=[fd],
            start_new_session=True,
        )

    def connect_client(stack):
        """A client that keeps one connection, and the worker at the other end of it."""
        client = stack.enter_context(httpx.Client(base_url=url, timeout=120, trust_env=False))
        stream = client.get("/nothing").extensions["network_stream"]
        for worker in psutil.Process(server.pid).children():
            if stream.get_extra_info("client_addr") in [c.raddr for c in worker.net_connections()]:
                return client, worker
        raise AssertionError("no worker holds the connection")

    try:
        with contextlib.ExitStack() as stack:
            first_client, first_worker = connect_client(stack)
            first_worker.suspend()  # The other worker then accepts the next connection.
            second_client, second_worker = connect_client(stack)
            first_worker.resume()
            assert first_worker.pid != second_worker.pid
            yield first_client, second_client
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.mark.skipif(sys.platform != "linux", reason="inspects and signals the workers")
def test_workers_share_every_acknowledged_edit_and_a_kill_loses_none(tmp_path):
    def put_item(client, key, vector, **metadata):
        return client.put(f"/items/{key}", json={"vector": vector, "metadata": metadata})

    def search_keys(client, **options):
        hits = client.post("/search", json={"vector": [1, 0], "k": 100, **options}).json()
        return [hit["key"] for hit in hits]

    def assert_writes_are_visible(writer, reader, numbers):
        for n in numbers:
            assert put_item(writer, f"doc/{n}", [1, n], odd=n % 2 == 1).status_code == 204
            assert f"doc/{n}" in search_keys(reader)

    with start_service(tmp_path / "docs.db") as (first, second):
        assert search_keys(first) == []
        assert_writes_are_visible(first, second, range(5))
        assert_writes_are_visible(second, first, range(5, 10))
        with ThreadPoolExecutor(2) as pool:
            status_codes = pool.map(
                lambda client, start: {
                    put_item(client, f"doc/{n}", [1, n]).status_code
                    for n in range(start, start + 10)
                },
                (first, second),
                (10, 20),
            )
            assert list(status_codes) == [{204}, {204}]
        assert first.delete("/items/doc/0").status_code == 204
        assert second.delete("/items/doc/0").status_code == 204
        for invalid in ([1, 2, 3], [0, 0], [1e300, 1], [1e-60, 0], "text"):
            assert put_item(first, "doc/1", invalid).status_code == 422
        for invalid in ({"where": {"odd": {"$like": 1}}}, {"filter": {"odd": True}}):
            assert first.post("/search", json={"vector": [1, 0], **invalid}).status_code == 422
        assert search_keys(second, where={"odd": False}) == ["doc/2", "doc/4", "doc/6", "doc/8"]
        assert search_keys(second, distinct="odd", k=3) == ["doc/1", "doc/2", "doc/10"]
    with Collection(tmp_path / "docs.db") as docs:
        assert [hit.key for hit in docs.search([1, 0], None)] == [f"doc/{n}" for n in range(1, 30)]
