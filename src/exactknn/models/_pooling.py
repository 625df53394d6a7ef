"""Pooling layers, which reduce a masked sequence of states to one vector."""

import torch
from torch import Tensor, nn

from exactknn._limits import check_count


def masked_softmax(logits: Tensor, mask: Tensor) -> Tensor:
    """Softmax over the last axis that is 0 outside the mask, even where the mask is empty."""
    # Not -inf, which would turn an empty row and its gradient into NaN.
    return logits.masked_fill(~mask, torch.finfo(logits.dtype).min).softmax(-1) * mask


def _zero_padding(states: Tensor, mask: Tensor) -> Tensor:
    """Check the arguments and zero the padding, which may contain any value, including NaN."""
    if states.ndim != 3 or states.shape[1] == 0 or mask.shape != states.shape[:2]:
        raise ValueError(
            "states must be [batch, steps, dim] with at least one step and mask [batch, steps], "
            f"got {list(states.shape)} and {list(mask.shape)}"
        )
    if mask.dtype != torch.bool:
        raise TypeError(f"mask must have dtype bool, False at padding, got {mask.dtype}")
    return states.masked_fill(~mask[..., None], 0)


class Pooling(nn.Module):
    """The base class of the pooling layers."""

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        """Reduce states ``[batch, steps, dim]`` to vectors ``[batch, dim]``.

        `mask` is boolean, ``[batch, steps]``, and False at padding, which may be anywhere. A row
        that is all padding gives zeros.
        """
        return self._pool(_zero_padding(states, mask), mask)

    def _pool(self, states: Tensor, mask: Tensor) -> Tensor:
        raise NotImplementedError


class LastPooling(Pooling):
    """Take the state of the last unmasked step.

    Parameters
    ----------
    bidirectional : bool
        The second half of each state comes from a network that reads backwards. Take that half
        from the first unmasked step, where it has read the whole sequence.

    Examples
    --------
    >>> states, mask = torch.tensor([[[4.0], [2.0], [9.0]]]), torch.tensor([[True, True, False]])
    >>> LastPooling()(states, mask)
    tensor([[2.]])
    """

    def __init__(self, *, bidirectional: bool = False) -> None:
        super().__init__()
        self.bidirectional = bidirectional

    def _pool(self, states: Tensor, mask: Tensor) -> Tensor:
        rows = torch.arange(len(states), device=states.device)
        # The cumulative sum peaks at the last unmasked step, and argmax returns the first maximum.
        last = states[rows, mask.cumsum(1).argmax(1)]
        if not self.bidirectional:
            return last
        half, remainder = divmod(states.shape[2], 2)
        if remainder:
            raise ValueError(f"bidirectional states need an even dim, got {states.shape[2]}")
        first = states[rows, mask.int().argmax(1)]
        return torch.cat([last[:, :half], first[:, half:]], dim=1)


class MeanPooling(Pooling):
    """Average the unmasked steps.

    Examples
    --------
    >>> states, mask = torch.tensor([[[4.0], [2.0], [9.0]]]), torch.tensor([[True, True, False]])
    >>> MeanPooling()(states, mask)
    tensor([[3.]])
    """

    def _pool(self, states: Tensor, mask: Tensor) -> Tensor:
        return states.sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


class MaxPooling(Pooling):
    """Take each coordinate's largest value over the unmasked steps.

    Examples
    --------
    >>> states, mask = torch.tensor([[[4.0], [2.0], [9.0]]]), torch.tensor([[True, True, False]])
    >>> MaxPooling()(states, mask)
    tensor([[4.]])
    """

    def _pool(self, states: Tensor, mask: Tensor) -> Tensor:
        largest = states.masked_fill(~mask[..., None], -torch.inf).max(1).values
        return largest.masked_fill(~mask.any(1, keepdim=True), 0)


class AttentionPooling(Pooling):
    """Average the unmasked steps with learned weights ``softmax(v · tanh(A h + b))``.

    Parameters
    ----------
    dim : int
        The length of a state.
    hidden : int
        The width of the scoring network.

    Examples
    --------
    >>> states, mask = torch.tensor([[[4.0], [4.0], [9.0]]]), torch.tensor([[True, True, False]])
    >>> AttentionPooling(1).weights(states, mask).detach()
    tensor([[0.5000, 0.5000, 0.0000]])
    """

    def __init__(self, dim: int, hidden: int = 32) -> None:
        super().__init__()
        self.hidden = nn.Linear(check_count(dim, "dim", 1), check_count(hidden, "hidden", 1))
        self.score = nn.Linear(hidden, 1, bias=False)  # Softmax would cancel a bias.

    def weights(self, states: Tensor, mask: Tensor) -> Tensor:
        """Return the weight of each step, ``[batch, steps]``. Padding gets 0."""
        return self._compute_weights(_zero_padding(states, mask), mask)

    def _compute_weights(self, states: Tensor, mask: Tensor) -> Tensor:
        return masked_softmax(self.score(self.hidden(states).tanh()).squeeze(2), mask)

    def _pool(self, states: Tensor, mask: Tensor) -> Tensor:
        return (self._compute_weights(states, mask)[..., None] * states).sum(1)
