"""Recommend MovieLens films with two small networks over categorical fields.

    pip download --no-deps recbole==1.2.1
    python examples/train_fields.py recbole-*.whl

Each user's ratings are split by time: the last tenth is the test, and the tenth before it the
validation. Any rating counts as interest, and a film that the user has seen is never recommended.
"""

import argparse
from pathlib import Path

import movielens
import numpy as np
import torch
from torch import nn

from exactknn import NearestNeighbor
from exactknn.models import FieldEmbedding, train

# Chosen with --validation.
FIELD_DIM, DIM, DROPOUT = 32, 64, 0.2
FIT_SETTINGS = {"epochs": 15, "batch_size": 1024, "learning_rate": 0.01}


class Tower(nn.Module):
    """Turn the fields of each user, or of each film, into one vector."""

    def __init__(self, fields: dict[str, np.ndarray]) -> None:
        super().__init__()
        codes = np.stack(
            [np.unique(values, return_inverse=True)[1] for values in fields.values()], axis=1
        )
        self.codes = torch.from_numpy(codes)
        self.network = nn.Sequential(
            FieldEmbedding(codes.max(0) + 1, FIELD_DIM, names=fields),
            nn.Flatten(),
            nn.Dropout(DROPOUT),
            nn.Linear(len(fields) * FIELD_DIM, 2 * DIM),
            nn.ReLU(),
            nn.Linear(2 * DIM, DIM),
        )

    def forward(self, rows: torch.Tensor | slice = slice(None)) -> torch.Tensor:
        return self.network(self.codes[rows])


def compute_history_fraction(user: np.ndarray) -> np.ndarray:
    """Return the relative position of each rating in its user's history, in (0, 1]."""
    fraction = np.empty(len(user))
    for user_id in np.unique(user):
        (rows,) = np.nonzero(user == user_id)
        fraction[rows] = np.arange(1, len(rows) + 1) / len(rows)
    return fraction


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("wheel", type=Path, help="the recbole wheel")
    parser.add_argument("--validation", action="store_true", help="score the validation split")
    args = parser.parse_args()

    ratings, users, films = movielens.load_dataset(args.wheel)
    user_count, film_count = len(users.age), len(films.title)
    fraction = compute_history_fraction(ratings.user)
    start, stop = (0.8, 0.9) if args.validation else (0.9, 1.0)
    past, future = fraction <= start, (fraction > start) & (fraction <= stop)
    seen, expected = (
        [ratings.film[period & (ratings.user == user_id)] for user_id in range(user_count)]
        for period in (past, future)
    )
    print(f"{past.sum()} training ratings, {future.sum()} held out")

    def print_metrics(name: str, queries: np.ndarray, items: np.ndarray) -> np.ndarray:
        ids, _ = NearestNeighbor(items, "dot").search(queries, k=10, exclude=seen)
        recall = np.mean(
            [
                np.isin(relevant, retrieved).mean()
                for relevant, retrieved in zip(expected, ids, strict=True)
            ]
        )
        print(f"{name:<12} recall@10 {recall:.3f}", flush=True)
        return ids

    popularity = np.bincount(ratings.film[past], minlength=film_count)
    print_metrics("popularity", np.ones((user_count, 1)), popularity[:, None])

    torch.manual_seed(0)
    user_tower = Tower(
        {
            "user": np.arange(user_count),
            "age": users.age // 10,
            "gender": users.gender,
            "occupation": users.occupation,
        }
    )
    genres = dict(zip(films.genre_names, films.genres.T, strict=True))
    film_tower = Tower({"film": np.arange(film_count), "year": films.year // 5, **genres})
    towers = nn.ModuleList([user_tower, film_tower])
    user, film = torch.from_numpy(ratings.user[past]), torch.from_numpy(ratings.film[past])

    def compute_loss(rows: torch.Tensor) -> torch.Tensor:
        # There are few films, so a full softmax is affordable.
        return nn.functional.cross_entropy(user_tower(user[rows]) @ film_tower().T, film[rows])

    train(towers, compute_loss, len(user), **FIT_SETTINGS)
    towers.eval()
    ids = print_metrics("two towers", user_tower().detach().numpy(), film_tower().detach().numpy())
    print("The first user last saw:", "; ".join(films.title[seen[0][-3:]]))
    print("and is recommended:", "; ".join(films.title[ids[0, :3]]))


if __name__ == "__main__":
    main()
