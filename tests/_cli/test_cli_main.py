"""The entry point: basic commands, error reporting and exit statuses."""

import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cli_support import (
    GAUSSIAN_ITEMS,
    GAUSSIAN_QUERIES,
    run_cli,
)

import exactknn
from exactknn import NearestNeighbor
from exactknn._cli import compare, outputs

pytestmark = pytest.mark.usefixtures("gaussian_files")


def test_info(backend, capsys, monkeypatch):
    monkeypatch.setenv("EXACTKNN_BACKEND", backend)
    monkeypatch.setenv("EXACTKNN_NUM_THREADS", "3")
    assert run_cli("info") == 0
    assert capsys.readouterr().out.splitlines() == [
        f"version:   {exactknn.__version__}",
        f"backend:   {backend}",
        f"available: {', '.join(exactknn.available_backends())}",
        "threads:   3",
    ]


@pytest.mark.parametrize(
    "stored_items",
    [GAUSSIAN_ITEMS, np.asfortranarray(GAUSSIAN_ITEMS), GAUSSIAN_ITEMS.astype(">f4")],
)
def test_search_prints_csv_that_parses_to_the_exact_scores(stored_items, capsys):
    np.save("items.npy", stored_items)
    assert run_cli("search items.npy queries.npy -k 3 --measure l2") == 0
    out, err = capsys.readouterr()
    table = np.genfromtxt(io.StringIO(out), delimiter=",", names=True)
    ids, scores = NearestNeighbor(GAUSSIAN_ITEMS, "l2").search(GAUSSIAN_QUERIES, 3)
    assert table.tolist() == [(q, r + 1, ids[q, r], scores[q, r]) for q, r in np.ndindex(4, 3)]
    assert err == ""
    assert run_cli("search items.npy queries.npy -k 3 --measure l2 -o out.csv") == 0
    assert Path("out.csv").read_text() == out


def test_search_of_a_saved_index_keeps_its_ids_and_measure():
    index = NearestNeighbor(GAUSSIAN_ITEMS, "dot", ids=np.arange(300) + 2**40)
    index.save("saved")
    np.save("one.npy", GAUSSIAN_QUERIES[0])
    assert run_cli("search saved one.npy -o out.npz") == 0
    with np.load("out.npz") as results:
        for name, expected in index.search(GAUSSIAN_QUERIES[:1])._asdict().items():
            np.testing.assert_array_equal(results[name], expected, strict=True)


def test_search_shows_progress_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert run_cli("search items.npy queries.npy -o out.csv") == 0
    assert "4/4" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (
            "search absent.npy queries.npy",
            "absent.npy: No such file" if os.name == "posix" else "error: absent.npy: ",
        ),
        ("search text.csv queries.npy", "text.csv is not an exactknn index"),
        ("search text.csv queries.npy", "must end in .npy, .fvecs, .bvecs or .parquet"),
        ("search cut.npy queries.npy", "truncated in row 299 of 300"),
        ("search . queries.npy", ". is not a regular file"),
        ("search items.npy text.csv", "text.csv is not a complete .npy file"),
        ("search empty.npy queries.npy", "empty.npy is not a complete .npy file"),
        ("search cut.npy queries.npy", "cut.npy is not a complete .npy file"),
        ("search objects.npy queries.npy", "objects.npy is not a complete .npy file of numbers"),
        ("search flat.npy queries.npy", "flat.npy must be a matrix"),
        ("search items.npy flat.npy", "flat.npy has vectors of length 5, but items.npy has 8"),
        ("search items.npy nan.npy -o old.csv", "NaN or inf in row 0 of queries"),
        ("search items.npy queries.npy -k -1", "k must be at least 0"),
        ("search items.npy queries.npy --backend gpu", "got 'gpu'"),
        ("search items.npy queries.npy -o out.txt", "must end in .csv, .npz, .parquet or .ivecs"),
        ("search items.npy queries.npy -o no/out.csv", "there is no directory"),
        ("search items.npy queries.npy -o link.csv", "would overwrite the input queries.npy"),
        ("search saved.npz queries.npy -o saved.npz", "would overwrite the input"),
        ("search saved.npz queries.npy --measure l2", "saved with measure dot"),
        ("compare nan.npy", "no finite, non-zero row"),
        ("compare items.npy -k 0", "k must be at least 1"),
    ],
)
def test_invalid_input_prints_one_error_line_and_changes_no_file(command, cause, capsys):
    Path("text.csv").write_text("1,2,3\n" * 40)
    Path("old.csv").write_text("earlier results")
    Path("empty.npy").touch()
    Path("cut.npy").write_bytes(Path("items.npy").read_bytes()[:-4])
    link = os.symlink if os.name == "posix" else os.link  # Windows restricts symbolic links.
    link("queries.npy", "link.csv")
    np.save("objects.npy", np.array([[1, None]]))
    np.save("flat.npy", np.ones(5))
    np.save("nan.npy", np.full((1, 8), np.nan, np.float32))
    NearestNeighbor(GAUSSIAN_ITEMS, "dot").save("saved.npz")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert run_cli(command) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_usage_error_prints_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        run_cli("search items.npy")
    (line,) = capsys.readouterr().err.splitlines()
    assert "required: queries" in line


def test_interrupted_write_preserves_the_existing_file(monkeypatch):
    def interrupt(file, results):
        file.write(b"query,")
        raise KeyboardInterrupt

    monkeypatch.setitem(outputs._WRITERS, ".csv", interrupt)
    Path("out.csv").write_text("earlier")
    assert run_cli("search items.npy queries.npy -o out.csv") == 130
    assert Path("out.csv").read_text() == "earlier"
    assert len(list(Path().iterdir())) == 3


def test_broken_pipe_exits_with_141_and_no_error():
    command = [sys.executable, "-m", "exactknn", "search", "items.npy", "items.npy", "-k", "300"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"query,rank,id,score\n"
        process.stdout.close()
        assert b"Error" not in process.stderr.read()
    assert process.returncode == 141


def test_cp1252_stdout_causes_no_error_and_csv_keeps_lf_line_ends(monkeypatch):
    """Python's standard output has these settings on Windows, when it is redirected."""
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n"))
    monkeypatch.setattr(compare, "_MIN_TIMING_SECONDS", 0)
    np.save("東.npy", GAUSSIAN_ITEMS)
    assert run_cli("search 東.npy queries.npy") == 0
    assert b"\r" not in sys.stdout.buffer.getvalue()
    assert run_cli("compare 東.npy") == 0
    assert rb"\u6771.npy" in sys.stdout.buffer.getvalue()
