import math

import pytest

torch = pytest.importorskip("torch")

from exactknn.models import AttentionPooling, LastPooling, MaxPooling, MeanPooling  # noqa: E402

STATES = torch.tensor([[[1.0, -6.0], [5.0, -1.0], [3.0, -2.0]]])
FULL_MASK = torch.ones(1, 3, dtype=torch.bool)
POOLINGS = pytest.mark.parametrize(
    "pooling",
    [
        LastPooling(),
        LastPooling(bidirectional=True),
        MeanPooling(),
        MaxPooling(),
        AttentionPooling(2),
    ],
    ids=["last", "last-bidirectional", "mean", "max", "attention"],
)


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [
        (LastPooling(), [3, -2]),
        (LastPooling(bidirectional=True), [3, -6]),
        (MeanPooling(), [3, -3]),
        (MaxPooling(), [5, -1]),
    ],
)
def test_pooling_formula(pooling, expected):
    assert pooling(STATES, FULL_MASK).tolist() == [expected]


def test_attention_formula():
    pooling = AttentionPooling(2, hidden=1)
    pooling.hidden.weight.data = torch.tensor([[0.5, 0.25]])
    pooling.hidden.bias.data = torch.tensor([-1.0])
    pooling.score.weight.data = torch.tensor([[2.0]])
    a, b, c = (math.exp(2 * math.tanh(x)) for x in (-2, 1.25, 0))
    total = a + b + c
    assert pooling.weights(STATES, FULL_MASK)[0].tolist() == pytest.approx(
        [a / total, b / total, c / total], rel=1e-5
    )
    assert pooling(STATES, FULL_MASK)[0].tolist() == pytest.approx(
        [(a + 5 * b + 3 * c) / total, (-6 * a - b - 2 * c) / total], rel=1e-5
    )


def test_equal_attention_gives_the_mean():
    pooling = AttentionPooling(2)
    pooling.score.weight.data.zero_()
    assert pooling(STATES, torch.tensor([[True, False, True]])).tolist() == [[2, -4]]


@POOLINGS
@pytest.mark.parametrize("padding_value", [0.0, 1e30, math.nan, -math.inf])
@pytest.mark.parametrize("layout", ["xxx..", "..xxx", ".x.xx."])
def test_padding_changes_neither_result_nor_gradient(pooling, padding_value, layout):
    mask = torch.tensor([[step == "x" for step in layout]])
    padded = torch.full((1, len(layout), 2), padding_value)
    padded[mask] = STATES[0]
    unpadded = STATES.clone().requires_grad_()
    expected, result = pooling(unpadded, FULL_MASK), pooling(padded.requires_grad_(), mask)
    (expected + result).sum().backward()
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(padded.grad[mask], unpadded.grad[0])
    assert not padded.grad[~mask].any()


@POOLINGS
def test_a_row_of_padding_gives_zeros(pooling):
    states = STATES.clone().requires_grad_()
    result = pooling(states, ~FULL_MASK)
    result.sum().backward()
    assert result.tolist() == [[0, 0]]
    assert not states.grad.any()


@POOLINGS
def test_invalid_masks_are_rejected(pooling):
    with pytest.raises(ValueError, match=r"got \[1, 3, 2\] and \[1, 2\]"):
        pooling(STATES, FULL_MASK[:, :2])
    with pytest.raises(TypeError, match="dtype bool"):
        pooling(STATES, FULL_MASK.float())


def test_bidirectional_pooling_needs_an_even_dim():
    with pytest.raises(ValueError, match="even dim, got 1"):
        LastPooling(bidirectional=True)(STATES[..., :1], FULL_MASK)
