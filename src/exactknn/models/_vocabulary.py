"""Tokenization, and the mapping from tokens to rows of an embedding table."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache

import torch
from torch import Tensor

from exactknn._limits import check_count

#: A string to tokenize, or the caller's own tokens, which are used unchanged.
type Text = str | Sequence[str]

# Prefixes of the Unicode character names of scripts that put no spaces between words.
_UNSPACED_SCRIPTS = (
    "CJK",
    "IDEOGRAPHIC",
    "HIRAGANA",
    "KATAKANA",
    "THAI",
    "LAO",
    "KHMER",
    "MYANMAR",
)
_JOINERS = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"
_TOKEN_PATTERN = re.compile("w[wm]*|sm*")  # Matches the class letters from _classify_character.


@cache
def _classify_character(character: str) -> str:
    """Classify as part of a [w]ord, a [s]ingle token, a [m]ark on either, or a separator.

    The word class of `re` is unsuitable: it splits Hindi and Tamil words at every vowel sign.
    """
    category = unicodedata.category(character)
    if category[0] == "M" or character in _JOINERS:
        return "m"
    if category[0] == "L" and unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS):
        return "s"
    if category[0] in "LN":
        return "w"
    return "s" if category == "So" else " "


def tokenize(text: str) -> list[str]:
    """Split text in any script into case-folded, NFKC-normalised words.

    Punctuation is dropped. An emoji is a token, and so is each character of a script that is
    written without spaces, such as Chinese, Japanese or Thai.

    Examples
    --------
    >>> tokenize("Café in 東京, 2024!")
    ['café', 'in', '東', '京', '2024']
    """
    text = unicodedata.normalize("NFKC", text).casefold()
    classes = "".join(map(_classify_character, text))
    return [text[match.start() : match.end()] for match in _TOKEN_PATTERN.finditer(classes)]


def tokenize_all(texts: Iterable[Text], name: str = "texts") -> list[list[str]]:
    """Return the tokens of each text. `name` is the parameter name for error messages."""
    if isinstance(texts, str):
        raise TypeError(f"{name} must be a list of texts, got one string; wrap it in a list")
    result = []
    for row, text in enumerate(texts):
        if isinstance(text, str):
            text = tokenize(text)
        tokens = list(text) if isinstance(text, Iterable) else [text]
        if not all(isinstance(token, str) for token in tokens):
            raise TypeError(f"{name}[{row}] must be a string or a list of strings, got {text!r}")
        result.append(tokens)
    return result


class Vocabulary:
    """The words that a model knows, and their rows in its tables.

    Row 0 represents every unknown word, so ``len(vocabulary)`` is one more than the word count.

    Parameters
    ----------
    words : iterable of str
        Distinct words, which get rows 1, 2 and so on.

    Examples
    --------
    >>> vocabulary = Vocabulary.build(["The cat", "the dog", ["New York"]])
    >>> vocabulary.words
    ('the', 'New York', 'cat', 'dog')
    >>> vocabulary.rows(["the bird", ""])
    [[1, 0], []]
    """

    UNKNOWN = 0

    def __init__(self, words: Iterable[str]) -> None:
        if isinstance(words, str):
            raise TypeError("words must be a list of strings, got one string")
        self.words = tuple(words)
        if not self.words:
            raise ValueError("a vocabulary needs at least one word, got none")
        for word, count in Counter(self.words).items():
            if not isinstance(word, str):
                raise TypeError(f"words must be strings, got {word!r}")
            if count > 1:
                raise ValueError(f"words must be distinct, got {word!r} {count} times")
        self._rows = {word: row for row, word in enumerate(self.words, start=1)}

    @classmethod
    def build(cls, texts: Iterable[Text], *, min_count: int = 1) -> Vocabulary:
        """Collect the words that occur at least `min_count` times, most frequent first."""
        check_count(min_count, "min_count", 1)
        counts = Counter(token for tokens in tokenize_all(texts) for token in tokens)
        words = [word for word, count in counts.items() if count >= min_count]
        if not words:
            raise ValueError(f"no word occurs at least min_count={min_count} times in the texts")
        return cls(sorted(words, key=lambda word: (-counts[word], word)))

    def rows(self, texts: Iterable[Text]) -> list[list[int]]:
        """Return the row of each token of each text."""
        return [
            [self._rows.get(token, self.UNKNOWN) for token in tokens]
            for tokens in tokenize_all(texts)
        ]

    def __len__(self) -> int:
        return len(self.words) + 1

    def __contains__(self, word: object) -> bool:
        return word in self._rows

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self.words)} words>"


class Ragged:
    """Integer lists of unequal length, concatenated so that storage needs no padding."""

    def __init__(self, lists: Sequence[Sequence[int]]) -> None:
        self.lengths = torch.tensor([len(values) for values in lists], dtype=torch.int64)
        self._starts = self.lengths.cumsum(0) - self.lengths
        # Index 0 is a sentinel, which out-of-range positions read.
        self._values = torch.tensor([0, *(value for values in lists for value in values)])

    def __len__(self) -> int:
        return len(self.lengths)

    def gather(self, rows: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the values at ``[rows, positions]``, 0 if out of range, and the in-range mask."""
        mask = (positions >= 0) & (positions < self.lengths[rows])
        return self._values[(self._starts[rows] + positions + 1) * mask], mask

    def get_padded(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the lists in `rows` as a zero-padded matrix of width >= 1, and its mask."""
        width = max([1, *self.lengths[rows].tolist()])
        return self.gather(rows[:, None], torch.arange(width))
