"""The training loop that all models share."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from exactknn._limits import check_count


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seed PyTorch's CPU generator inside the block, and restore its state afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(check_count(seed, "seed", 0))
        yield


@contextmanager
def use_mode(model: nn.Module, *, training: bool) -> Iterator[None]:
    """Enable or disable dropout and gradients inside the block."""
    was_training = model.training
    model.train(training)
    try:
        with torch.set_grad_enabled(training):
            yield
    finally:
        model.train(was_training)


def train(
    model: nn.Module,
    loss: Callable[[Tensor], Tensor],
    size: int,
    *,
    epochs: int,
    batch_size: int,
    learning_rate: float,
    embedding_rate: float | None = None,
    seed: int = 0,
    progress: bool = True,
) -> list[float]:
    """Minimise a loss over shuffled batches, with Adam and a linearly decaying learning rate.

    Parameters
    ----------
    model : torch.nn.Module
        Holds the parameters to learn. Nothing else that `loss` uses receives a gradient.
    loss : callable
        Takes the row numbers of a batch, as an int64 tensor, and returns their mean loss.
    size : int
        The number of training rows.
    epochs, batch_size, learning_rate
        Passes over the rows, rows per step, and the initial learning rate, which decays to 0.
    embedding_rate : float, optional
        The learning rate of `nn.Embedding` tables, by default `learning_rate`. Few steps update
        any one row, so a table often needs a higher rate than the dense layers.
    seed : int
        The random seed of shuffling, dropout and any use of PyTorch's generator in `loss`.
    progress : bool
        Show a progress bar on standard error.

    Returns
    -------
    list of float
        The mean loss of each epoch.

    Examples
    --------
    >>> x, layer = torch.linspace(-1, 1, 32)[:, None], nn.Linear(1, 1)
    >>> def loss(rows):
    ...     return (layer(x[rows]) - 3 * x[rows]).square().mean()
    >>> _ = train(layer, loss, 32, epochs=50, batch_size=8, learning_rate=0.2, progress=False)
    >>> round(layer.weight.item(), 1)
    3.0
    """
    size, batch_size = check_count(size, "size", 1), check_count(batch_size, "batch_size", 1)
    step_count = check_count(epochs, "epochs", 1) * math.ceil(size / batch_size)
    if embedding_rate is None:
        embedding_rate = learning_rate
    for name, rate in (("learning_rate", learning_rate), ("embedding_rate", embedding_rate)):
        if not 0 < rate < math.inf:
            raise ValueError(f"{name} must be positive and finite, got {rate}")
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not parameters:
        raise ValueError("the model has no parameter that requires a gradient")
    optimizers = _create_optimizers(model, learning_rate, embedding_rate)
    schedules = [
        torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, step_count)
        for optimizer in optimizers
    ]

    history = []
    progress_bar = tqdm(
        total=step_count, desc=type(model).__name__, unit="step", disable=not progress
    )
    with use_seed(seed), use_mode(model, training=True), progress_bar:
        model.zero_grad()
        for epoch in range(1, epochs + 1):
            loss_sum = 0.0
            for rows in torch.randperm(size).chunk(step_count // epochs):
                batch_loss = loss(rows)
                loss_sum += batch_loss.item() * len(rows)
                if not math.isfinite(loss_sum):
                    raise FloatingPointError(
                        f"the loss is {batch_loss.item()} in epoch {epoch}; "
                        "try a lower learning_rate"
                    )
                torch.autograd.backward(batch_loss, inputs=parameters)
                for optimizer, schedule in zip(optimizers, schedules, strict=True):
                    optimizer.step()
                    optimizer.zero_grad()
                    schedule.step()
                progress_bar.update()
            history.append(loss_sum / size)
            progress_bar.set_postfix(loss=f"{history[-1]:.4f}", refresh=False)
    return history


def _create_optimizers(
    model: nn.Module, learning_rate: float, embedding_rate: float
) -> list[torch.optim.Optimizer]:
    is_sparse_by_table = {
        module.weight: module.sparse
        for module in model.modules()
        if isinstance(module, nn.Embedding)
    }
    dense_groups: list[dict[str, Any]] = []
    sparse_groups: list[dict[str, Any]] = []
    for parameter in model.parameters():
        rate = embedding_rate if parameter in is_sparse_by_table else learning_rate
        group = {"params": parameter, "lr": rate}
        (sparse_groups if is_sparse_by_table.get(parameter) else dense_groups).append(group)
    # Adam rejects sparse gradients, and SparseAdam rejects dense ones.
    optimizers: list[torch.optim.Optimizer] = []
    if dense_groups:
        optimizers.append(torch.optim.Adam(dense_groups, fused=True))
    if sparse_groups:
        optimizers.append(torch.optim.SparseAdam(sparse_groups))
    return optimizers
