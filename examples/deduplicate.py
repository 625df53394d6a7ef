"""Print a text file without the near-duplicates of earlier lines.

    pip install sentence-transformers
    python examples/deduplicate.py glosses.txt > distinct.txt

Each dropped line is reported on standard error, with the kept line that it duplicates.
"""

import sys

import corpus

from exactknn import NearestNeighbor


def main() -> None:
    parser = corpus.create_parser(__doc__)
    parser.add_argument("--threshold", type=float, default=0.95, help="cosine (default: 0.95)")
    args = parser.parse_args()
    texts, vectors = corpus.load_texts(args)
    index = NearestNeighbor(vectors, "cosine", ids=list(texts))  # Ids are line numbers.
    components = {}
    component_ids = index.components(args.threshold, progress=sys.stderr.isatty())
    for line, component_id in zip(texts, component_ids.tolist(), strict=True):
        components.setdefault(component_id, []).append(line)

    # Connectivity is transitive, so two lines of one component can be dissimilar. A line is
    # therefore dropped only if it reaches the threshold against a line that is kept.
    dropped = set()
    for remaining in components.values():
        while len(remaining) > 1:
            kept, *remaining = remaining
            _, duplicates, scores = index.search_threshold(
                index.get(kept), args.threshold, allow=remaining
            )
            for line, score in zip(duplicates.tolist(), scores, strict=True):
                dropped.add(line)
                print(f"{score:.3f}  {texts[line]!r} duplicates {texts[kept]!r}", file=sys.stderr)
            remaining = [line for line in remaining if line not in dropped]

    sys.stdout.reconfigure(encoding="utf-8")  # The output must not depend on the locale.
    sys.stdout.writelines(f"{text}\n" for line, text in texts.items() if line not in dropped)
    print(f"dropped {len(dropped):,} of {len(texts):,}", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except ValueError as error:
        sys.exit(str(error))
