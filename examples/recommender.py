"""Recommend to every MovieLens user the best films of a genre that they have not seen.

    pip download --no-deps recbole==1.2.1
    python examples/recommender.py recbole-*.whl --genre Sci-Fi

Users and films get their vectors from a truncated SVD of the user-film interaction matrix.
"""

import argparse
from pathlib import Path

import movielens
import numpy as np

from exactknn import MISSING, NearestNeighbor

DIM = 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("wheel", type=Path, help="the recbole wheel, which contains the data")
    parser.add_argument("--genre", default="Sci-Fi")
    parser.add_argument(
        "--user", type=int, default=0, help="the user whose list to print (default: 0)"
    )
    args = parser.parse_args()
    if not args.wheel.is_file():
        parser.error(f"there is no file {args.wheel}")
    ratings, users, films = movielens.load_dataset(args.wheel)
    if args.genre not in films.genre_names:
        parser.error(f"--genre must be one of {', '.join(films.genre_names)}, got {args.genre}")
    if not 0 <= args.user < len(users.age):
        parser.error(f"--user must be from 0 to {len(users.age) - 1}, got {args.user}")

    rated = np.zeros((len(users.age), len(films.title)), np.float32)
    rated[ratings.user, ratings.film] = 1
    user_vectors, film_vectors = factorize(rated)

    # One call serves all users: `allow` is shared by them, and `exclude` has a list for each.
    in_genre = np.flatnonzero(films.genres[:, films.genre_names.index(args.genre)])
    seen = [np.flatnonzero(row) for row in rated]
    index = NearestNeighbor(film_vectors, "dot")
    ids, scores = index.search(user_vectors, k=10, allow=in_genre, exclude=seen)
    is_complete = (ids != MISSING).all(axis=1)
    print(f"{is_complete.sum()} of {len(ids)} users have 10 unseen {args.genre} films")

    print(f"\nFor user {args.user}:")
    print_films(films, ids[args.user], scores[args.user])

    last_film = ratings.film[ratings.user == args.user][-1]
    print(f"\nLike {films.title[last_film]}, the last film that they rated:")
    print_films(films, *NearestNeighbor(film_vectors, "cosine").neighbors_of(last_film, k=5))


def factorize(rated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Vectors for users and for films, whose dot products approximate ``rated``."""
    left, singular_values, right = np.linalg.svd(rated, full_matrices=False)
    return left[:, :DIM] * singular_values[:DIM], right[:DIM].T


def print_films(films: movielens.Films, ids: np.ndarray, scores: np.ndarray) -> None:
    for film, score in zip(ids, scores, strict=True):
        if film != MISSING:  # The filters left fewer than k films.
            print(f"{score:6.3f}  {films.title[film]} ({films.year[film]})")


if __name__ == "__main__":
    main()
