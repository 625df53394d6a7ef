"""WordNet 3.0 (Princeton University), read from Debian's ``wordnet-base`` package."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

DEFAULT_DIRECTORY = Path("/usr/share/wordnet")


@dataclass(frozen=True)
class Synset:
    """One meaning, shared by a set of synonyms."""

    words: list[str]
    definition: str
    examples: list[str]
    hypernyms: list[int]  # Keys of the more general synsets, in the same part of speech.


def read_synsets(directory: Path, part_of_speech: str) -> dict[int, Synset]:
    """Read the synsets of one part of speech: noun, verb, adj or adv."""
    result = {}
    for line in _read_lines(directory / f"data.{part_of_speech}"):
        header, _, gloss = line.partition(" | ")
        fields = header.split()
        words = fields[4 : 4 + 2 * int(fields[3], 16) : 2]
        result[int(fields[0])] = Synset(
            words=[word.partition("(")[0].replace("_", " ") for word in words],
            definition=gloss.partition('"')[0].strip(" ;:"),
            examples=re.findall(r'"([^"]+)"', gloss),
            hypernyms=[int(key) for key in re.findall(r" @i? (\d{8})", header)],
        )
    return result


def read_noun_senses(directory: Path) -> dict[str, list[int]]:
    """Map each noun to the keys of its synsets, the most common sense first."""
    rows = (line.split() for line in _read_lines(directory / "index.noun"))
    return {row[0]: [int(key) for key in row[-int(row[2]) :]] for row in rows}


def _read_lines(path: Path) -> Iterator[str]:
    # The licence header is indented.
    return (line for line in path.read_text("utf-8").splitlines() if not line.startswith(" "))
