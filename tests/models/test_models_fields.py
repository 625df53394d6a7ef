import numpy as np
import pytest

torch = pytest.importorskip("torch")

from exactknn.models import FieldEmbedding, train  # noqa: E402


def test_each_field_reads_its_own_rows():
    embedding = FieldEmbedding([2, 3], 1)
    embedding.table.weight.data = torch.arange(5.0)[:, None]
    assert embedding.offsets.tolist() == [0, 2]
    assert embedding([[0, 1], [1, 0], [1, 2]]).flatten(1).tolist() == [[0, 3], [1, 2], [1, 4]]


def test_weights_are_xavier_uniform():
    torch.manual_seed(0)
    weight = FieldEmbedding([200, 300], 100).table.weight.detach().numpy()
    assert 0.099 < np.abs(weight).max() <= np.float32(0.1)  # sqrt(6 / (500 + 100))
    assert weight.std() == pytest.approx(0.1 / np.sqrt(3), rel=0.02)


def test_both_layouts_give_equal_outputs_and_share_no_memory():
    tables = [torch.nn.Embedding(size, 10) for size in (2, 3)]
    codes = torch.tensor([[0, 1], [1, 2], [1, 0]])
    expected = torch.cat([table(codes[:, f]) for f, table in enumerate(tables)], dim=1)
    embedding = FieldEmbedding.from_tables(tables)
    for before, after in zip(tables, embedding.to_tables(), strict=True):
        assert torch.equal(before.weight, after.weight)
        assert after.weight.requires_grad
        before.weight.data.zero_()
        after.weight.data.zero_()
    assert expected.shape == (3, 20)
    assert torch.equal(embedding(codes).flatten(1), expected)


@pytest.mark.parametrize("dtype", ["uint8", "int8", ">i4", "uint32", "uint64", "bool"])
def test_codes_of_any_integer_dtype(dtype):
    embedding = FieldEmbedding([300, 2], 4)  # The offset alone overflows one byte.
    codes = np.array([[1, 0], [0, 1]], dtype)[::-1]
    codes.flags.writeable = False
    assert torch.equal(embedding(codes), embedding([[0, 1], [1, 0]]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda embedding: embedding([[0, 0], [2, 0]]),
            IndexError,
            "field 0 takes codes 0 to 1, got 2 in row 1",
        ),
        (
            lambda embedding: embedding([[0, -1]]),
            IndexError,
            "field 1 takes codes 0 to 2, got -1 in row 0",
        ),
        (lambda embedding: embedding([[0]]), ValueError, r"\[batch, 2\], got \[1, 1\]"),
        (lambda embedding: embedding([0, 1]), ValueError, r"\[batch, 2\], got \[2\]"),
        (lambda embedding: embedding([["F", "x"]]), TypeError, "expected numbers"),
        (lambda embedding: embedding([[0.5, 1]]), TypeError, "must be integers"),
        (lambda _: FieldEmbedding([2], 4, names=["sex"])([[2]]), IndexError, "field 'sex'"),
        (lambda _: FieldEmbedding([2], 4, names=["a", "b"]), ValueError, "2 names for 1 fields"),
        (lambda _: FieldEmbedding([], 4), ValueError, "at least one field"),
        (lambda _: FieldEmbedding([2, 0], 4), ValueError, r"field_sizes\[1\] must be at least 1"),
        (lambda _: FieldEmbedding([2], 4.0), TypeError, "dim must be an integer"),
        (
            lambda embedding: embedding.from_tables([np.ones((2, 3)), np.ones((2, 4))]),
            ValueError,
            "equal width",
        ),
    ],
)
def test_invalid_input_is_rejected(call, error, message):
    with pytest.raises(error, match=message):
        call(FieldEmbedding([2, 3], 4))


def test_learns_whether_two_fields_are_equal():
    torch.manual_seed(0)
    embedding = FieldEmbedding([5, 5], 8)
    codes = torch.cartesian_prod(torch.arange(5), torch.arange(5))
    equal = codes[:, 0] == codes[:, 1]

    def compute_logits():
        return embedding(codes).prod(1).sum(1)

    def compute_loss(rows):
        return torch.nn.functional.binary_cross_entropy_with_logits(
            compute_logits()[rows], 1.0 * equal[rows]
        )

    assert not torch.equal(compute_logits() > 0, equal)
    train(embedding, compute_loss, 25, epochs=60, batch_size=25, learning_rate=0.1, progress=False)
    assert torch.equal(compute_logits() > 0, equal)
