"""The named data sets, which are built once and stored in the cache."""

import functools
import gzip
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.cache import CACHE_DIRECTORY, write_atomically

WORDNET_DIRECTORY = Path("/usr/share/wordnet")  # Debian: wordnet-base
FASHION_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")  # Debian: dataset-fashion-mnist
HELD_OUT_COUNT = 1000
MINILM_SAMPLE_SIZE = 50_000  # Glosses, including those that are held out.


class Dataset(NamedTuple):
    items: np.ndarray
    queries: np.ndarray


def read_wordnet_glosses() -> list[str]:
    """The gloss of every WordNet synset: its definition and example sentences."""
    return [
        line.partition(" | ")[2].strip()
        for part_of_speech in ("noun", "verb", "adj", "adv")
        for line in (WORDNET_DIRECTORY / f"data.{part_of_speech}").read_text().splitlines()
        if not line.startswith(" ")  # The licence header is indented.
    ]


def _embed_glosses(sample_size: int | None = None) -> np.ndarray:
    """MiniLM embeddings of all glosses, or of a random sample, in WordNet's order."""
    from sentence_transformers import SentenceTransformer

    glosses = read_wordnet_glosses()
    rows = np.sort(np.random.default_rng(0).permutation(len(glosses))[:sample_size])
    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    return model.encode([glosses[row] for row in rows], batch_size=128, show_progress_bar=True)


def read_fashion_images() -> np.ndarray:
    """The 60,000 training images, then the 10,000 test images."""
    paths = (FASHION_DIRECTORY / f"{split}-images-idx3-ubyte.gz" for split in ("train", "t10k"))
    pixels = b"".join(gzip.decompress(path.read_bytes())[16:] for path in paths)
    return np.frombuffer(pixels, np.uint8).reshape(-1, 784)


def read_fashion_training_labels() -> np.ndarray:
    compressed = (FASHION_DIRECTORY / "train-labels-idx1-ubyte.gz").read_bytes()
    return np.frombuffer(gzip.decompress(compressed)[8:], np.uint8)


def _download_xlmr_tokens() -> np.ndarray:
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    path = hf_hub_download("FacebookAI/xlm-roberta-base", "model.safetensors")
    with safe_open(path, "np") as tensors:
        return tensors.get_tensor("roberta.embeddings.word_embeddings.weight")


def _generate_gaussian() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((1_000_000 + HELD_OUT_COUNT, 128), np.float32)


BUILDERS: dict[str, Callable[[], np.ndarray]] = {
    "minilm": _embed_glosses,
    "minilm_sample": functools.partial(_embed_glosses, MINILM_SAMPLE_SIZE),
    "fashion": read_fashion_images,
    "xlmr": _download_xlmr_tokens,
    "gaussian": _generate_gaussian,
}


def load_dataset(name: str) -> Dataset:
    """Float32 items in their source's order, and random rows held out of them as queries."""
    path = CACHE_DIRECTORY / f"{name}.npy"
    if not path.exists():
        with write_atomically(path) as temporary_path:
            np.save(temporary_path, BUILDERS[name]().astype(np.float32))
    vectors = np.asarray(np.load(path, mmap_mode="r"))
    held_out = np.random.default_rng(1).choice(len(vectors), HELD_OUT_COUNT, replace=False)
    return Dataset(np.delete(vectors, held_out, axis=0), vectors[held_out])
