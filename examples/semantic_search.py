"""Answer typed queries with the closest lines of a text file.

    pip install sentence-transformers
    python examples/semantic_search.py glosses.txt

Type one query on each line, and Ctrl-C to stop.
"""

import sys

import corpus

from exactknn import NearestNeighbor


def main() -> None:
    parser = corpus.create_parser(__doc__)
    parser.add_argument("-k", type=int, default=5, help="lines to show (default: 5)")
    args = parser.parse_args()
    texts, vectors = corpus.load_texts(args)
    index = NearestNeighbor(vectors, "cosine", ids=list(texts))  # Ids are line numbers.
    model = corpus.load_model()

    print(f"{len(index):,} lines. Type a query, or Ctrl-C to stop.", file=sys.stderr)
    for query in filter(None, map(str.strip, sys.stdin)):
        for line, score in zip(*index.search(model.encode(query), args.k), strict=True):
            print(f"{score:.3f}  line {line}: {texts[line]}")
        print(flush=True)


if __name__ == "__main__":
    try:
        main()
    except ValueError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
