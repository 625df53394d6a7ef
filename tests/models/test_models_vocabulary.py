import numpy as np
import pytest

pytest.importorskip("torch")

from exactknn.models import Vocabulary, tokenize


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("", []),
        (" ?! \n", []),
        ("The CAT's 2nd life.", ["the", "cat", "s", "2nd", "life"]),
        ("cafe\N{COMBINING ACUTE ACCENT} Straße", ["café", "strasse"]),
        ("Привет, мир", ["привет", "мир"]),
        ("مرحبا بالعالم", ["مرحبا", "بالعالم"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("안녕 세상", ["안녕", "세상"]),
        ("東京でiPhone", ["東", "京", "で", "iphone"]),
        ("กินดี", ["กิ", "น", "ดี"]),
        ("good👍👍", ["good", "👍", "👍"]),
    ],
)
def test_tokenize(text, tokens):
    assert tokenize(text) == tokens


def test_rare_and_unseen_words_share_row_zero():
    vocabulary = Vocabulary.build(["b a b", "c a b"], min_count=2)
    assert vocabulary.words == ("b", "a")
    assert len(vocabulary) == 3
    assert "a" in vocabulary
    assert "c" not in vocabulary
    assert vocabulary.rows(["A c b z", ""]) == [[2, 0, 1, 0], []]


def test_pretokenized_text_is_used_unchanged():
    vocabulary = Vocabulary.build([["New York", "C++"]])
    assert vocabulary.rows([("New York", "new york", "C++")]) == [[2, 0, 1]]


def test_texts_from_any_iterable():
    vocabulary = Vocabulary.build(text for text in ["a", "b"])
    assert vocabulary.rows(np.array(["b a", "a"])) == [[2, 1], [1]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Vocabulary.build("one text"), TypeError, "wrap it in a list"),
        (lambda: Vocabulary.build(["a", np.nan]), TypeError, r"texts\[1\] must be .* got nan"),
        (lambda: Vocabulary.build([b"bytes"]), TypeError, r"texts\[0\]"),
        (lambda: Vocabulary.build(["a b"], min_count=2), ValueError, "min_count=2"),
        (lambda: Vocabulary([]), ValueError, "at least one word"),
        (lambda: Vocabulary("word"), TypeError, "got one string"),
        (lambda: Vocabulary(["a", 1]), TypeError, "got 1"),
        (lambda: Vocabulary(["a", "a"]), ValueError, "'a' 2 times"),
    ],
)
def test_invalid_input_is_rejected(call, error, message):
    with pytest.raises(error, match=message):
        call()
