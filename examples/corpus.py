"""A file of text lines and their MiniLM vectors, for the examples that search text."""

import argparse
import functools
import sys
from pathlib import Path

import numpy as np

MODEL_NAME = "sentence-transformers/all-MiniLM-L6-v2"


def create_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", type=Path, help="one text on each line; blank lines are skipped")
    parser.add_argument("--encoding", default="utf-8-sig", help="of the file (default: UTF-8)")
    parser.add_argument("--vectors", type=Path, help="a .npy file with a row for each text")
    return parser


def load_texts(args: argparse.Namespace) -> tuple[dict[int, str], np.ndarray]:
    """The texts by line number, and a vector for each. Exits on invalid input."""
    try:
        lines = args.file.read_text(encoding=args.encoding).split("\n")
        vectors = np.lib.format.open_memmap(args.vectors, mode="r") if args.vectors else None
    except UnicodeError as error:
        sys.exit(f"{args.file}: {error}; pass --encoding, such as cp1252 or utf-16")
    except (OSError, LookupError) as error:
        sys.exit(str(error))
    except ValueError as error:
        sys.exit(f"{args.vectors} is not a .npy file of vectors: {error}")
    texts = {line_number: line.strip() for line_number, line in enumerate(lines, 1) if line.strip()}
    if not texts:
        sys.exit(f"{args.file} contains no text")
    if vectors is None:
        vectors = load_model().encode(list(texts.values()), show_progress_bar=sys.stderr.isatty())
    elif vectors.ndim != 2 or len(vectors) != len(texts):
        sys.exit(f"{args.vectors} has shape {vectors.shape}, but there are {len(texts)} texts")
    return texts, vectors


@functools.cache
def load_model():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(MODEL_NAME, device="cpu")
