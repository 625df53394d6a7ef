"""Negative sampling for CSE: the target words, the noise words and the loss.

A step samples the same number of words from each sentence of a batch, so tensors are rectangular
for any sentence lengths. All sentences share the step's random relative positions and noise words.
That makes the noise term one matrix product, and makes a sentence's sample independent of the other
sentences in the batch.
"""

import torch
from torch import Generator, Tensor, nn
from torch.nn.functional import embedding, linear, softplus

from ._vocabulary import Ragged, Vocabulary

# Words predicted per sentence and step: about the length of a typical sentence.
TARGET_COUNT = 16
# Noise words sampled per step. Sampling more than `negatives` is cheap and lowers the variance.
NOISE_WORD_COUNT = 64


def sample_windows(
    corpus: Ragged, rows: Tensor, window: int, skipgram: bool, generator: Generator | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Sample a window from each of `TARGET_COUNT` equal segments of each non-empty sentence.

    Returns
    -------
    targets : Tensor
        The words to predict, ``[rows, TARGET_COUNT]``: the centre of each window, or with
        `skipgram` a random word of it.
    context, mask : Tensor
        The words around each centre, ``[rows, TARGET_COUNT, 2 * window]``, and which of them lie
        inside the sentence.
    """
    # In float32, a position computed from these fractions could round up past the last word.
    segment_fraction, window_fraction = torch.rand(2, TARGET_COUNT, generator=generator).double()
    rows = rows[:, None]
    lengths = corpus.lengths[rows]
    centres = targets = (
        (torch.arange(TARGET_COUNT) + segment_fraction) / TARGET_COUNT * lengths
    ).long()
    if skipgram:
        start, stop = (centres - window).clamp(min=0), (centres + window + 1).minimum(lengths)
        targets = start + (window_fraction * (stop - start)).long()
    offsets = torch.tensor([offset for offset in range(-window, window + 1) if offset])
    context, mask = corpus.gather(rows[..., None], centres[..., None] + offsets)
    return corpus.gather(rows, targets)[0], context, mask


def sample_noise_words(counts: Tensor, generator: Generator | None) -> Tensor:
    """Sample words in proportion to ``count ** 0.75``, as word2vec does.

    A count of 0 is raised to 1, so that every word of the vocabulary can be sampled.
    """
    weights = counts.clamp(min=1) ** 0.75
    weights[Vocabulary.UNKNOWN] = 0
    return torch.multinomial(weights, NOISE_WORD_COUNT, replacement=True, generator=generator)


def compute_negative_sampling_loss(
    features: Tensor, output: nn.Linear, targets: Tensor, noise: Tensor, negatives: int
) -> Tensor:
    """Return ``-log sigmoid(z[target]) - negatives * mean(log sigmoid(-z[noise]))`` per target.

    ``z = output(features)``, of which only the entries that are needed are computed.
    """
    target_logits = (features * embedding(targets, output.weight)).sum(-1)
    target_logits = target_logits + embedding(targets, output.bias[:, None]).squeeze(-1)
    noise_logits = linear(
        features, embedding(noise, output.weight), output.bias.index_select(0, noise)
    )
    return softplus(-target_logits) + negatives * softplus(noise_logits).mean(-1)
