"""Helpers that several tests of `Collection` share."""

import multiprocessing
import os
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from exactknn import Collection

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
VERSION1_PATH = DATA_DIRECTORY / "version1.db"
PROCESS_CONTEXT = multiprocessing.get_context("fork" if hasattr(os, "fork") else "spawn")


def start_process(function, *arguments):
    process = PROCESS_CONTEXT.Process(target=function, args=arguments)
    process.start()
    return process


def run_process(function, *arguments):
    process = start_process(function, *arguments)
    process.join()
    assert process.exitcode == 0


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def execute_sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def make_keys(prefix, count):
    return [f"{prefix}{number}" for number in range(count)]


def upsert_keys(docs, keys):
    """Each vector takes 2 KiB, so a few items span several pages."""
    docs.upsert(keys, np.ones((len(keys), 512), np.float32))


def write_keys(path, keys):
    with Collection(path) as docs:
        upsert_keys(docs, keys)
    return keys


def read_keys(path):
    with Collection(path) as docs:
        return docs.keys()


def list_items(docs):
    return [(item.key, item.vector.tolist(), item.metadata) for item in docs.get(docs.keys())]


def call_before_statement(monkeypatch, prefix, callback):
    """Calls ``callback`` once, as SQLite starts the next statement that begins with ``prefix``.

    It applies to connections that are opened from now on.
    """
    real_connect, pending = sqlite3.connect, [callback]

    def trace(statement):
        if statement.startswith(prefix) and pending:
            pending.pop()()

    def connect(*arguments, **options):
        connection = real_connect(*arguments, **options)
        connection.set_trace_callback(trace)
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect)


# os.replace gives the path a new inode. The others overwrite the existing one.
REPLACE_FUNCTIONS = [os.replace, shutil.copy, shutil.copy2]
