import copy
import math

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from exactknn.models import CSE, Vocabulary  # noqa: E402
from exactknn.models._negative_sampling import (  # noqa: E402
    compute_negative_sampling_loss,
    sample_noise_words,
    sample_windows,
)
from exactknn.models._vocabulary import Ragged  # noqa: E402

VOCABULARY = Vocabulary(["a", "b", "c", "d"])
TEXTS, THETA = ["a b c d", "d d a", "b"], [[1, 0], [1, 3], [0, 0]]
VARIANTS = pytest.mark.parametrize("variant", ["cbow", "skipgram", "attention"])


def create_model(variant="cbow", **settings):
    return CSE(VOCABULARY, **{"dim": 4, "n_concepts": 2, "window": 1} | settings, variant=variant)


def fit_model(variant="cbow", seed=0):
    model = create_model(variant)
    model.fit(TEXTS, THETA, epochs=5, seed=seed, progress=False)
    return model


def get_changed_tensors(model, before):
    after = model.state_dict()
    return {name for name in before if not torch.equal(before[name], after[name])}


@pytest.mark.parametrize(
    ("variant", "context"),
    [
        ("skipgram", [[], [], []]),
        ("cbow", [[(10 + 30) / 2], [20], [0]]),
        # Word 1 on the left weighs 2 + 1, and word 3 on the right 5 + 4.
        ("attention", [[(3 * 10 + 9 * 30) / 12], [20], [0]]),
    ],
)
def test_features_formula(variant, context):
    model = create_model(variant, dim=1)
    model.concepts.data = torch.tensor([[4.0], [8.0]])
    if variant != "skipgram":
        model.words.data = torch.tensor([[99.0], [10], [20], [30], [40]])
    if variant == "attention":
        model.word_attention.data = torch.tensor([[1.0, 1], [2, 7], [3, 3], [6, 5], [1, 1]]).log()
        model.log_position_bias.data = torch.tensor([1.0, 4.0]).log()
    words = torch.tensor([[[1, 3], [4, 2], [1, 1]]])
    mask = torch.tensor([[[True, True], [False, True], [False, False]]])
    features = model(torch.tensor([[0.5]]), torch.tensor([[0.25, 0.75]]), words, mask)
    np.testing.assert_allclose(features[0].detach(), [[0.5, 7, *c] for c in context], rtol=1e-6)


def test_equal_attention_gives_the_cbow_mean():
    attention, cbow = create_model("attention", window=2), create_model("cbow", window=2)
    attention.word_attention.data.fill_(500)  # exp overflows
    generator = torch.Generator().manual_seed(0)
    words = torch.randint(5, (3, 7, 4), generator=generator)
    arguments = torch.ones(3, 4), torch.ones(3, 2), words, words > 1
    torch.testing.assert_close(attention(*arguments), cbow(*arguments))


def test_negative_sampling_formula():
    output = torch.nn.Linear(2, 3)
    output.weight.data = torch.tensor([[1.0, 0], [0, 1], [1, -1]])
    output.bias.data = torch.tensor([0.5, -1, 0])
    features = torch.tensor([[1.0, 3.0]])  # The three words score 1.5, 2 and -2.
    loss = compute_negative_sampling_loss(
        features, output, torch.tensor([0]), torch.tensor([1, 2]), 6
    )
    terms = [-math.log(1 / (1 + math.exp(-x))) for x in (1.5, -2, 2)]
    assert loss.item() == pytest.approx(terms[0] + 3 * terms[1] + 3 * terms[2])


def test_noise_follows_the_counts_to_the_power_three_quarters():
    counts, generator = torch.tensor([0, 81, 16, 1]), torch.Generator().manual_seed(0)
    noise = torch.cat([sample_noise_words(counts, generator) for _ in range(300)])
    np.testing.assert_allclose(
        noise.bincount() / len(noise), [0, 27 / 36, 8 / 36, 1 / 36], atol=0.01
    )


@pytest.mark.parametrize("skipgram", [False, True])
def test_windows_stay_inside_their_sentence(skipgram):
    corpus = Ragged([[90], range(1, 41), [91]])  # In row 1, a word is its position + 1.
    generator, offsets, sampled_targets = torch.Generator().manual_seed(0), set(), set()
    for _ in range(30):
        targets, context, mask = sample_windows(
            corpus, torch.tensor([0, 1]), 2, skipgram, generator
        )
        assert (targets[0] == 90).all()
        assert not mask[0].any()
        for target, words, is_valid in zip(targets[1].tolist(), context[1], mask[1], strict=True):
            centre = int(words[1]) + 1
            expected_context = [centre + i for i in (-2, -1, 1, 2) if 1 <= centre + i <= 40]
            assert words[is_valid].tolist() == expected_context
            offsets.add(target - centre)
            sampled_targets.add(target)
    assert sampled_targets == set(range(1, 41))
    assert offsets == ({-2, -1, 0, 1, 2} if skipgram else {0})


@pytest.mark.parametrize(
    ("variant", "learned"),
    [
        ("skipgram", set()),
        ("cbow", {"words"}),
        ("attention", {"words", "concepts", "word_attention", "log_position_bias"}),
    ],
)
def test_each_variant_updates_only_its_own_parameters(variant, learned):
    common = {"sentences.weight", "output.weight", "output.bias", "counts"}
    assert (
        get_changed_tensors(fit_model(variant), create_model(variant).state_dict())
        == common | learned
    )


@VARIANTS
def test_learns_topics_from_cooccurrence(variant):
    # Queries use half of a topic's words and items the other half, so they share no word.
    rng = np.random.default_rng(0)
    topics = [[f"t{topic}w{word}" for word in range(8)] for topic in range(8)]
    texts = [rng.choice(words, 60).tolist() for words in topics * 20]
    model = CSE(Vocabulary.build(texts), 16, variant=variant, window=1)

    def compute_accuracy():
        items = model.encode([words[:4] for words in topics])
        items /= np.linalg.norm(items, axis=1, keepdims=True)
        scores = model.encode([words[4:] for words in topics]) @ items.T
        return np.mean(scores.argmax(1) == np.arange(8))

    assert compute_accuracy() < 0.5
    model.fit(texts, epochs=60, batch_size=32, progress=False)
    assert compute_accuracy() > 0.8


@VARIANTS
def test_a_vector_does_not_depend_on_the_other_sentences(variant):
    model = fit_model(variant)
    batched = model.encode(TEXTS * 180, THETA * 180, steps=5)  # more than one chunk
    unbatched = [
        model.encode([text], [theta], steps=5)[0] for text, theta in zip(TEXTS, THETA, strict=True)
    ]
    assert batched.dtype == np.float32
    np.testing.assert_allclose(batched, np.tile(unbatched, (180, 1)), atol=1e-5)


@pytest.mark.parametrize("context", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_encode_leaves_the_model_frozen(context):
    model = fit_model("attention")
    before = copy.deepcopy(model.state_dict())
    with context():
        assert model.encode(TEXTS, THETA, steps=3).all()
    assert not get_changed_tensors(model, before)
    assert all(parameter.grad is None for parameter in model.parameters())


def test_concept_weights_are_normalized():
    unscaled, scaled, other = fit_model().encode(["a b"] * 3, [[1, 3], [0.25, 0.75], [3, 1]])
    np.testing.assert_allclose(unscaled, scaled, atol=1e-6)
    assert np.abs(unscaled - other).max() > 1e-3


def test_unknown_words_are_dropped_and_empty_sentences_get_zeros():
    model, texts = create_model(n_concepts=0), ["", "a 東京 b", "zebra", ["a", "b"]]
    model.fit(texts, epochs=3, progress=False)
    vectors = model.encode(texts, steps=3)
    for matrix in (vectors, model.sentence_vectors):
        assert matrix.any(1).tolist() == [False, True, False, True]
    np.testing.assert_allclose(vectors[1], vectors[3], atol=1e-6)
    assert model.encode([]).shape == (0, 4)


def test_the_seed_determines_the_result():
    first, repeated, other = (fit_model(seed=seed).sentence_vectors.tolist() for seed in (0, 0, 1))
    assert first == repeated != other


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: create_model("glove"), "variant must be one of"),
        (lambda _: create_model(window=0), "window must be at least 1"),
        (lambda _: create_model(n_concepts=0).fit(TEXTS, THETA), r"\(3, 0\), got \(3, 2\)"),
        (lambda model: model.fit(TEXTS), "n_concepts=2, so pass concepts"),
        (lambda model: model.fit(TEXTS, THETA, epochs=0), "epochs must be"),
        (lambda model: model.fit(["zebra"], [[1, 0]]), "none of the 1 texts"),
        (lambda model: model.encode(["a"], THETA), r"\(1, 2\), got \(3, 2\)"),
        (lambda model: model.encode(["a", "b"], [[1, 0], [2, -1]]), "got -1.0 in row 1"),
        (lambda model: model.encode(["a"], [[np.nan, 1]]), "got nan in row 0"),
        (lambda model: model.encode(TEXTS, THETA, steps=0), "steps must be"),
    ],
)
def test_invalid_input_leaves_the_model_unchanged(call, message):
    model = fit_model()
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(ValueError, match=message):
        call(model)
    assert not get_changed_tensors(model, before)
