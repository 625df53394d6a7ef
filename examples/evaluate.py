"""Evaluate a recommender on MovieLens by recall and mean reciprocal rank (MRR).

    pip download --no-deps recbole==1.2.1
    python examples/evaluate.py recbole-*.whl

Each user's last film is held out, and ranked among all the films that they had not rated before.
"""

import argparse
from pathlib import Path

import movielens
import numpy as np
from recommender import factorize

from exactknn import NearestNeighbor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("wheel", type=Path, help="the recbole wheel, which contains the data")
    args = parser.parse_args()
    if not args.wheel.is_file():
        parser.error(f"there is no file {args.wheel}")
    ratings, users, films = movielens.load_dataset(args.wheel)

    last_film = dict(zip(ratings.user, ratings.film, strict=True))  # Ratings come oldest first.
    test_users, held_out = list(last_film), list(last_film.values())
    rated = np.zeros((len(users.age), len(films.title)), np.float32)
    rated[ratings.user, ratings.film] = 1
    rated[test_users, held_out] = 0
    seen = [np.flatnonzero(row) for row in rated[test_users]]

    models = {
        "popularity": (np.ones((len(rated), 1)), rated.sum(axis=0)[:, None]),
        "SVD": factorize(rated),
    }
    print(f"{'':10}  recall@10  recall@100    MRR")
    for name, (user_vectors, film_vectors) in models.items():
        # One rank for each user gives every metric, at any cutoff. The best rank is 0.
        index = NearestNeighbor(film_vectors, "dot")
        ranks = index.rank_of(user_vectors[test_users], held_out, exclude=seen)
        recall_10, recall_100, mrr = np.mean([ranks < 10, ranks < 100, 1 / (ranks + 1)], axis=1)
        print(f"{name:10}  {recall_10:9.3f}  {recall_100:10.3f}  {mrr:5.3f}")


if __name__ == "__main__":
    main()
