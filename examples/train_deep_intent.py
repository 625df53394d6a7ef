"""Find the WordNet definition that an example sentence illustrates, with DeepIntent.

    apt-get install wordnet-base
    python examples/train_deep_intent.py

Example sentences serve as queries, and definitions as clicked documents. The split is by
synset, so no held-out definition is seen in training. The defined word is not part of a document.
"""

import argparse
from pathlib import Path

import numpy as np
import wordnet
from sklearn.feature_extraction.text import TfidfVectorizer

from exactknn import NearestNeighbor
from exactknn.models import DeepIntent, Vocabulary, tokenize

# Chosen with --validation.
MODEL_SETTINGS = {"dim": 128, "word_dim": 128, "bidirectional": True, "dropout": 0.2}
FIT_SETTINGS = {"negatives": 255, "epochs": 3, "learning_rate": 0.001, "embedding_rate": 0.05}


def split_synsets(directory: Path) -> list[list[wordnet.Synset]]:
    """Split the synsets that have an example into 80% train, 10% validation and 10% test."""
    synsets = [
        synset
        for part in ("noun", "verb", "adj", "adv")
        for synset in wordnet.read_synsets(directory, part).values()
        if synset.examples
    ]
    order = np.random.default_rng(0).permutation(len(synsets))
    parts = np.split(order, [int(0.8 * len(order)), int(0.9 * len(order))])
    return [[synsets[row] for row in part] for part in parts]


def create_pairs(synsets: list[wordnet.Synset]) -> tuple[list[str], list[str], np.ndarray]:
    """Return the examples, the definitions, and the row of each example's definition."""
    examples = [example for synset in synsets for example in synset.examples]
    expected = np.repeat(np.arange(len(synsets)), [len(synset.examples) for synset in synsets])
    return examples, [synset.definition for synset in synsets], expected


def print_metrics(
    name: str, queries: np.ndarray, documents: np.ndarray, expected: np.ndarray
) -> None:
    """Rank every definition for every example, and print the mean AUC and recall@10."""
    ids, scores = NearestNeighbor(documents, "dot").search(queries, k=len(documents))
    is_expected = ids == expected[:, None]
    expected_scores = scores[is_expected][:, None]
    tie_counts = (scores == expected_scores).sum(1) - 1
    lower_counts = (scores < expected_scores).sum(1) + tie_counts / 2  # A tie counts half.
    auc = lower_counts.mean() / (len(documents) - 1)
    recall = is_expected[:, :10].any(1).mean()
    print(f"{name:<22} AUC {auc:.3f}   recall@10 {recall:.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "--wordnet", type=Path, default=wordnet.DEFAULT_DIRECTORY, help="the database directory"
    )
    parser.add_argument("--validation", action="store_true", help="score the validation split")
    parser.add_argument("--seed", type=int, default=0, help="of the weights and the training")
    args = parser.parse_args()

    training, validation, test = split_synsets(args.wordnet)
    queries, documents, clicks = create_pairs(training)
    clicked = [documents[row] for row in clicks]
    examples, definitions, expected = create_pairs(validation if args.validation else test)
    print(f"{len(queries)} training pairs; {len(examples)} queries, {len(definitions)} definitions")

    tfidf = TfidfVectorizer(analyzer=tokenize, dtype=np.float32)
    tfidf.fit(queries + documents + definitions)
    query_matrix, document_matrix = tfidf.transform(examples), tfidf.transform(definitions)
    # Only words that occur on both sides contribute to a dot product.
    shared = np.intersect1d(query_matrix.indices, document_matrix.indices)
    print_metrics(
        "TF-IDF", query_matrix[:, shared].toarray(), document_matrix[:, shared].toarray(), expected
    )

    def evaluate_model(name: str, model: DeepIntent) -> None:
        vectors = model.encode(examples, side="query"), model.encode(definitions, side="document")
        print_metrics(name, *vectors, expected)

    vocabulary = Vocabulary.build(queries + documents, min_count=2)
    evaluate_model("untrained", DeepIntent(vocabulary, seed=args.seed, **MODEL_SETTINGS))
    for pooling in ("last", "mean", "max", "attention"):
        model = DeepIntent(vocabulary, pooling=pooling, seed=args.seed, **MODEL_SETTINGS)
        model.fit(queries, clicked, seed=args.seed, **FIT_SETTINGS)
        evaluate_model(f"{pooling} pooling", model)

    print("Attention weights:")
    for words in model.attention(examples[:3], side="query"):
        print("  " + " ".join(f"{word}:{weight:.2f}" for word, weight in words))


if __name__ == "__main__":
    main()
