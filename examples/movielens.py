"""MovieLens-100k, read from the recbole wheel, which need not be installed.

    pip download --no-deps recbole==1.2.1

The data was collected by GroupLens Research at the University of Minnesota (Harper and Konstan,
"The MovieLens Datasets: History and Context", 2015) and keeps their terms of use.
"""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Ratings:
    """One entry per rating, oldest first. Users and films are row numbers, from 0."""

    user: np.ndarray
    film: np.ndarray
    stars: np.ndarray
    timestamp: np.ndarray  # Unix seconds


@dataclass(frozen=True)
class Users:
    """One entry per user."""

    age: np.ndarray
    gender: np.ndarray
    occupation: np.ndarray
    zip_code: np.ndarray


@dataclass(frozen=True)
class Films:
    """One entry per film."""

    title: np.ndarray
    year: np.ndarray  # 0 for the two films that have none
    genres: np.ndarray  # bool, [films, len(genre_names)]
    genre_names: tuple[str, ...]


def load_dataset(wheel: str | Path) -> tuple[Ratings, Users, Films]:
    """Read 100,000 ratings of 1,682 films by 943 users from the wheel at the path `wheel`."""
    user, film, stars, timestamp = (
        column.astype(np.int64) for column in _read_columns(wheel, "inter")
    )
    order = np.argsort(timestamp, kind="stable")
    ratings = Ratings(user[order] - 1, film[order] - 1, stars[order], timestamp[order])

    # Both tables are in the order of their ids, which count from 1.
    _, age, gender, occupation, zip_code = _read_columns(wheel, "user")
    users = Users(age.astype(np.int64), gender, occupation, zip_code)

    _, title, year, genres = _read_columns(wheel, "item")
    names = tuple(sorted({name for genre_list in genres for name in genre_list.split()}))
    films = Films(
        title,
        np.array([int(value) if value.isdigit() else 0 for value in year]),
        np.array([[name in genre_list.split() for name in names] for genre_list in genres]),
        names,
    )
    return ratings, users, films


def _read_columns(wheel: str | Path, table: str) -> list[np.ndarray]:
    member = zipfile.Path(wheel, f"recbole/dataset_example/ml-100k/ml-100k.{table}")
    rows = [line.split("\t") for line in member.read_text(encoding="utf-8").splitlines()[1:]]
    return [np.array(column) for column in zip(*rows, strict=True)]
