import json
import os
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import save_file  # noqa: E402

from exactknn.models import CSE, DeepIntent, FieldEmbedding, Vocabulary, _saving  # noqa: E402

DATA = Path(__file__).parent.parent / "data"
TEXTS = ["東京 is big", ["New York", 'a "quote"\n', "is"], "नमस्ते"]
VOCABULARY = Vocabulary.build(TEXTS)


@pytest.fixture
def path(tmp_path):
    """A file that holds a small FieldEmbedding."""
    FieldEmbedding.from_tables([[[1.0], [2.0]]], names=["gender"]).save(tmp_path / "model")
    return tmp_path / "model"


def test_field_embedding_round_trip(path):
    loaded = FieldEmbedding.load(str(path))
    assert loaded([[1], [0]]).flatten().tolist() == [2, 1]
    assert loaded.names == ("gender",)


@pytest.mark.parametrize(("pooling", "bidirectional"), [("attention", True), ("max", False)])
def test_deep_intent_round_trip(path, pooling, bidirectional):
    model = DeepIntent(VOCABULARY, np.int64(6), pooling=pooling, bidirectional=bidirectional)
    model.fit(TEXTS, TEXTS[::-1], progress=False)
    model.save(path)
    loaded = DeepIntent.load(path)
    assert loaded.vocabulary.words == VOCABULARY.words
    for side in ("query", "document"):
        assert np.array_equal(loaded.encode(TEXTS, side=side), model.encode(TEXTS, side=side))


@pytest.mark.parametrize("variant", ["cbow", "skipgram", "attention"])
def test_cse_round_trip_and_further_training(path, variant):
    model = CSE(VOCABULARY, 4, variant=variant, n_concepts=3, window=2, negatives=2)
    model.save(path)
    assert CSE.load(path).sentence_vectors.shape == (0, 4)
    theta = np.eye(3)
    model.fit(TEXTS, theta, epochs=3, progress=False)
    model.save(path)
    loaded = CSE.load(path)
    assert np.array_equal(loaded.sentence_vectors, model.sentence_vectors)
    assert np.array_equal(loaded.encode(TEXTS, theta, steps=3), model.encode(TEXTS, theta, steps=3))
    losses = [m.fit(TEXTS[:2], theta[:2], epochs=3, progress=False) for m in (model, loaded)]
    assert losses[0] == losses[1]


def test_a_failed_save_keeps_the_existing_file(path, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        FieldEmbedding([9], 9).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "cannot load"),
        (lambda path: torch.save({"weight": torch.ones(1)}, path), "cannot load"),
        (lambda path: save_file({"weight": torch.ones(1)}, path), "did not write it"),
        (lambda path: CSE(VOCABULARY).save(path), "as a FieldEmbedding: it contains a CSE"),
    ],
    ids=["truncated", "pickle", "foreign", "other class"],
)
def test_an_invalid_file_is_rejected(path, corrupt, message):
    corrupt(path)
    with pytest.raises(ValueError, match=message):
        FieldEmbedding.load(path)


def test_a_newer_format_is_rejected(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_saving, "FORMAT_VERSION", 99)
        FieldEmbedding([2], 1).save(path)
    with pytest.raises(ValueError, match="format version 99"):
        FieldEmbedding.load(path)


def test_a_missing_file_raises(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        CSE.load(tmp_path / "absent")


def test_the_committed_version_1_files_give_their_recorded_outputs():
    fields, intent, cse = (
        model_class.load(DATA / f"version1-{model_class.__name__}.safetensors")
        for model_class in (FieldEmbedding, DeepIntent, CSE)
    )
    texts = ["red shoes", "東京 flights unknown"]
    outputs = {
        "fields": fields([[0, 2], [1, 0]]).detach(),
        "query": intent.encode(texts, side="query"),
        "document": intent.encode(texts, side="document"),
        "sentences": cse.sentence_vectors,
        "encoded": cse.encode(texts, [[1, 0], [1, 3]], steps=3),
    }
    assert fields.names == ("gender", "brand")
    for name, expected in json.loads((DATA / "version1-models.json").read_text()).items():
        np.testing.assert_allclose(outputs.pop(name), expected, atol=1e-4, err_msg=name)
    assert not outputs


def test_a_model_that_would_not_load_is_not_saved(path):
    before, model = path.read_bytes(), FieldEmbedding([2], 1)
    state = torch.get_rng_state()
    model.save(path.with_name("other"))
    assert torch.equal(torch.get_rng_state(), state)
    model.table = torch.nn.Embedding(5, 1)
    with pytest.raises(ValueError, match=r"(?s)would not load.*size mismatch"):
        model.save(path)
    assert path.read_bytes() == before


def test_a_file_that_is_truncated_during_a_load_is_not_read_again(path, monkeypatch):
    def truncate_and_restore(model, tensors):
        path.write_bytes(b"")
        model.load_state_dict(tensors)

    monkeypatch.setattr(FieldEmbedding, "_restore", truncate_and_restore)
    assert FieldEmbedding.load(path)([[1]]).item() == 2
