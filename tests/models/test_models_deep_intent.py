import itertools
import math

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from exactknn.models import DeepIntent, Vocabulary, click_loss  # noqa: E402

VOCABULARY = Vocabulary(["a", "b", "c", "d", "e", "f"])
POOLINGS = pytest.mark.parametrize("pooling", ["last", "mean", "max", "attention"])


def create_model(vocabulary=VOCABULARY, **settings):
    return DeepIntent(vocabulary, 16, word_dim=16, **settings)


def get_initial_loss(model, *data, **settings):
    """One epoch of one batch reports the loss of the weights that it started from."""
    return model.fit(*data, epochs=1, progress=False, **settings)[0]


def test_click_loss_formula():
    clicked = torch.tensor([2.0, 1.0]).log()
    unclicked = torch.tensor([[1.0, 5.0], [2.0, 0.0]]).log()  # The second row has one negative.
    expected = -(math.log(2 / 8) + math.log(1 / 3)) / 2
    assert click_loss(clicked, unclicked).item() == pytest.approx(expected)
    assert click_loss(torch.tensor([0.0]), torch.tensor([[1000.0]])).item() == 1000


def test_encoder_matches_a_reference_gru():
    model = create_model(pooling="last")
    weights = {name: value.numpy() for name, value in model.state_dict().items()}

    def run_gru(rows, suffix):
        def apply_layer(kind, x):
            w, b = (weights[f"query_encoder.rnn.{p}_{kind}_l0{suffix}"] for p in ("weight", "bias"))
            return (w @ x + b).reshape(3, -1)

        h = np.zeros(8)
        for row in rows:
            input_gates, hidden_gates = (
                apply_layer("ih", weights["words.weight"][row]),
                apply_layer("hh", h),
            )
            reset, update = 1 / (1 + np.exp(-(input_gates + hidden_gates)[:2]))
            h = (1 - update) * np.tanh(input_gates[2] + reset * hidden_gates[2]) + update * h
        return h

    expected = np.concatenate([run_gru([3, 0, 1], ""), run_gru([1, 0, 3], "_reverse")])
    np.testing.assert_allclose(model.encode(["c unknown a"], side="query")[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("negatives", "expected_negatives"),
    [
        ([["f", "e"], [], ["d"], ["f"]], ["fe", "", "d", "f"]),
        # Sampling excludes the documents clicked for the same query, and counts "e" once.
        (10, ["f", "f", "df", "de"]),
    ],
)
def test_fit_minimises_the_click_loss(negatives, expected_negatives):
    model, queries, documents = create_model(), ["a", "a", "b", "c"], ["d", "e", "e", "f"]
    model.fit(queries, documents, epochs=3, progress=False)  # The encoders now differ.
    losses = []
    for query, clicked, others in zip(queries, documents, expected_negatives, strict=True):
        vectors = model.encode([clicked, *others], side="document")
        exp_scores = np.exp(vectors @ model.encode([query], side="query")[0])
        losses.append(-np.log(exp_scores[0] / exp_scores.sum()))
    result = get_initial_loss(model, queries, documents, negatives)
    assert result == pytest.approx(np.mean(losses), rel=1e-4)


@pytest.mark.parametrize("count", [1, 3])
def test_the_number_of_sampled_negatives(count):
    model = create_model()
    for parameter in model.parameters():
        parameter.data.zero_()  # All scores tie.
    words = VOCABULARY.words
    assert get_initial_loss(model, words, words, count) == pytest.approx(math.log(count + 1))


@POOLINGS
@pytest.mark.parametrize("bidirectional", [False, True])
def test_padding_does_not_change_the_encoding(pooling, bidirectional):
    model = create_model(pooling=pooling, bidirectional=bidirectional, dropout=0.5)
    texts = ["a b c d e f a b", "", "b", "東京 c", ["f", "a"]]
    batched = model.encode(texts * 60, side="query")  # more than one chunk
    unbatched = np.concatenate([model.encode([text], side="query") for text in texts])
    assert batched.dtype == np.float32
    np.testing.assert_allclose(batched, np.tile(unbatched, (60, 1)), atol=1e-6)
    assert unbatched.any(1).tolist() == [True, False, True, True, True]
    assert model.encode([], side="query").shape == (0, 16)


def create_translation_task():
    """A query names two things and its document names them in another language, among filler."""
    pairs = np.random.default_rng(0).permutation(list(itertools.combinations(range(12), 2)))
    queries = [f"the q{i} q{j} please" for i, j in pairs]
    documents = [f"buy d{i} d{j}" for i, j in pairs]
    return Vocabulary.build(queries + documents), queries, documents


@POOLINGS
def test_learns_to_match_unseen_pairs(pooling):
    vocabulary, queries, documents = create_translation_task()
    model = DeepIntent(vocabulary, 32, word_dim=16, pooling=pooling)

    def compute_accuracy():
        held_out = model.encode(queries[:12], side="query")
        scores = held_out @ model.encode(documents[:12], side="document").T
        return np.mean(scores.argmax(1) == np.arange(12))

    assert compute_accuracy() < 0.35
    model.fit(queries[12:], documents[12:], epochs=60, learning_rate=0.02, progress=False)
    assert compute_accuracy() > 0.8


def test_attention_weights_rebuild_the_vector():
    model = create_model()
    model.query_encoder.pooling.score.weight.data *= 100
    long, empty, short = model.attention(["C, zebra a!", "", ["b"]], side="query")
    words, weights = zip(*long, strict=True)
    assert (words, empty, short) == (("c", "zebra", "a"), [], [("b", 1.0)])
    assert sum(weights) == pytest.approx(1)
    states = model.query_encoder.rnn(model.words(torch.tensor([3, 0, 1])))[0].detach().numpy()
    np.testing.assert_allclose(weights @ states, model.encode([words], side="query")[0], atol=1e-6)


def test_seeds_determine_the_result():
    def train_and_encode(initial_seed, training_seed):
        model = create_model(seed=initial_seed, dropout=0.3)
        model.fit(["a b", "c", ""], ["d", "e f", "a"], 1, seed=training_seed, progress=False)
        return model.encode(["a"], side="query").tolist()

    expected = train_and_encode(0, 0)
    assert train_and_encode(0, 0) == expected
    assert train_and_encode(0, 1) != expected
    assert train_and_encode(1, 0) != expected


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda _: create_model(pooling="sum"), ValueError, "pooling must be one of .* got 'sum'"),
        (lambda _: create_model(dropout=1), ValueError, "dropout must be"),
        (lambda _: create_model(["a"]), TypeError, "Vocabulary.build"),
        (lambda _: DeepIntent(VOCABULARY, 5), ValueError, "even when bidirectional, got 5"),
        (
            lambda _: create_model(pooling="max").attention(["a"], side="query"),
            ValueError,
            "got 'max'",
        ),
        (lambda model: model.encode([], side="item"), ValueError, "side must be one of"),
        (lambda model: model.encode("a b", side="query"), TypeError, "wrap it in a list"),
        (lambda model: model.fit([], []), ValueError, "0 queries"),
        (lambda model: model.fit(["a"], ["b", "c"]), ValueError, "1 queries and 2 documents"),
        (lambda model: model.fit(["a", "b"], ["c", "c"]), ValueError, "two different documents"),
        (
            lambda model: model.fit(["a", "b"], ["c", "d"], batch_size=1),
            ValueError,
            "at least 2, got 1",
        ),
        (lambda model: model.fit(["a"], ["b"], 0), ValueError, "negatives must be at least 1"),
        (lambda model: model.fit(["a"], ["b"], ["c"]), TypeError, r"negatives\[0\] must be a list"),
        (
            lambda model: model.fit(["a"], ["b"], [[]]),
            ValueError,
            "every list of negatives is empty",
        ),
        (
            lambda model: model.fit(["a"], ["b"], [["c"], ["d"]]),
            ValueError,
            "2 lists of negatives for 1",
        ),
        (
            lambda model: model(torch.tensor([[0, 1]]), torch.tensor([[False, True]]), "query"),
            ValueError,
            "padding must come after",
        ),
        (lambda _: click_loss(torch.ones(2), torch.ones(2)), ValueError, r"got \[2\] and \[2\]"),
    ],
)
def test_invalid_input_is_rejected(call, error, message):
    with pytest.raises(error, match=message):
        call(create_model())
