"""The search examples, on small generated inputs."""

import importlib
import io
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    """Runs an example's main() in an empty directory, and returns its captured output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)

    def run_example(command):
        monkeypatch.setattr(sys, "argv", command.split())
        importlib.import_module(sys.argv[0]).main()
        return capsys.readouterr()

    return run_example


def count_letters(texts, **options):
    """A fake for MiniLM's encode, so that the tests need no download."""
    if isinstance(texts, str):
        return np.array([texts.count(letter) for letter in "abé"], np.float32)
    return np.array([count_letters(text) for text in texts])


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ("aaa\n\nbbb\nééa\n".encode(), ""),
        ("aaa \r\n\t\r\nbbb\r\nééa".encode("utf-8-sig"), ""),
        ("aaa\r\rbbb\rééa\r".encode("utf-16"), "--encoding utf-16"),
    ],
)
def test_semantic_search_answers_with_line_numbers(run_example, monkeypatch, data, options):
    monkeypatch.setattr("corpus.load_model", lambda: SimpleNamespace(encode=count_letters))
    monkeypatch.setattr(sys, "stdin", io.StringIO("a\n\né\n"))
    Path("lines.txt").write_bytes(data)
    output = run_example(f"semantic_search lines.txt -k 1 {options}").out
    assert output == "1.000  line 1: aaa\n\n0.894  line 4: ééa\n\n"


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"caf\xe9", "pass --encoding"), (b"\n \n", "no text"), (b"one", "there are 1 texts")],
)
def test_invalid_text_files_exit_with_the_cause(run_example, data, message):
    Path("lines.txt").write_bytes(data)
    np.save("vectors.npy", np.eye(2))
    with pytest.raises(SystemExit, match=message):
        run_example("deduplicate lines.txt --vectors vectors.npy")


def test_deduplicate_keeps_lines_that_are_only_transitively_similar(run_example):
    Path("lines.txt").write_text("first\nnear first\nnear the second\nduplicate of first\nfar\n")
    angles = np.array([0, 0.3, 0.6, 0, 2])
    np.save("vectors.npy", np.column_stack([np.cos(angles), np.sin(angles)]))
    out, err = run_example("deduplicate lines.txt --vectors vectors.npy")
    assert out == "first\nnear the second\nfar\n"
    assert "dropped 2 of 5" in err


def test_deduplicate_handles_more_duplicate_pairs_than_the_result_limit(run_example):
    Path("lines.txt").write_text("same\n" * 11_000)
    np.save("vectors.npy", np.ones((11_000, 2)))
    assert run_example("deduplicate lines.txt --vectors vectors.npy").out == "same\n"


def write_ratings(films_by_user):
    """A wheel in which each user has rated the listed films, in the order of their numbers."""
    tables = {
        "inter": [
            f"{user}\t{film}\t5\t{film}" for user in films_by_user for film in films_by_user[user]
        ],
        "user": [f"{user}\t30\tF\twriter\t00000" for user in films_by_user],
        "item": [f"{n}\tFilm{n}\t1990\t{'War' if n % 2 else 'Drama'}" for n in range(1, 7)],
    }
    with zipfile.ZipFile("data.whl", "w") as wheel:
        for name, rows in tables.items():
            path = f"recbole/dataset_example/ml-100k/ml-100k.{name}"
            wheel.writestr(path, "\n".join(["header", *rows]))


def test_evaluate_ranks_the_last_film_among_the_unseen(run_example):
    write_ratings({1: [1, 2], 2: [1, 2, 3], 3: [4, 5, 6]})
    # By popularity and then by id, the held-out films come first, third and fourth.
    popularity, svd = run_example("evaluate data.whl").out.splitlines()[1:]
    assert popularity.split() == ["popularity", "1.000", "1.000", f"{(1 + 1 / 3 + 1 / 4) / 3:.3f}"]
    assert svd.split()[:3] == ["SVD", "1.000", "1.000"]


def test_recommender_shows_only_unseen_films_of_the_genre(run_example):
    write_ratings({1: [1, 2], 2: [1, 2, 3], 3: [4, 5, 6]})
    _, recommended, similar = run_example("recommender data.whl --genre War").out.split("\n\n")
    assert sorted(line.split()[1] for line in recommended.splitlines()[1:]) == ["Film3", "Film5"]
    assert similar.splitlines()[:2] == [
        "Like Film2, the last film that they rated:",
        " 1.000  Film1 (1990)",
    ]
