"""DeepIntent (Zhai et al., KDD 2016): recurrent encoders that learn from clicks."""

import copy
from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from exactknn._limits import check_count

from ._checks import check_choice
from ._clicks import ClickDataset
from ._pooling import AttentionPooling, LastPooling, MaxPooling, MeanPooling, Pooling
from ._saving import TextModel
from ._training import train, use_mode, use_seed
from ._vocabulary import Ragged, Text, Vocabulary, tokenize_all

type Side = Literal["query", "document"]

_POOLINGS: dict[str, Callable[[int, bool], Pooling]] = {
    "last": lambda _, bidirectional: LastPooling(bidirectional=bidirectional),
    "mean": lambda *_: MeanPooling(),
    "max": lambda *_: MaxPooling(),
    "attention": lambda dim, _: AttentionPooling(dim),
}
_CHUNK_SIZE = 256  # Texts encoded at once: enough for efficient matrix products, in little memory.


class _Encoder(nn.Module):
    def __init__(self, word_dim: int, dim: int, pooling: str, bidirectional: bool) -> None:
        super().__init__()
        hidden_size = dim // 2 if bidirectional else dim
        self.rnn = nn.GRU(word_dim, hidden_size, batch_first=True, bidirectional=bidirectional)
        self.pooling = _POOLINGS[pooling](dim, bidirectional)

    def compute_states(self, words: Tensor, mask: Tensor) -> Tensor:
        # Packing keeps padding out of the backward direction. It rejects a length of 0, so an
        # empty text gets one step, which the pooling then masks.
        lengths = mask.sum(1).clamp(min=1)
        packed = pack_padded_sequence(words, lengths, batch_first=True, enforce_sorted=False)
        return pad_packed_sequence(self.rnn(packed)[0], True, total_length=words.shape[1])[0]


class DeepIntent(TextModel):
    """Encode queries and documents so that a clicked pair has a high dot product.

    Each side has its own GRU and pooling, over one table of word vectors. All unknown words share
    one vector, and a text with no words encodes to zeros.

    Parameters
    ----------
    vocabulary : Vocabulary
        The words of both sides.
    dim : int
        The length of an encoded vector. If `bidirectional`, each direction produces half.
    word_dim : int
        The length of a word vector.
    pooling : {"attention", "last", "mean", "max"}
        How the states of a text become one vector.
    bidirectional : bool
        Read each text backwards too.
    dropout : float
        The fraction of word-vector coordinates zeroed during training.
    seed : int
        The random seed of the initial weights.

    Examples
    --------
    >>> queries, documents = ["cheap flights", "red shoes"], ["book air travel", "buy footwear"]
    >>> model = DeepIntent(Vocabulary.build(queries + documents), dim=16)
    >>> losses = model.fit(queries, documents, epochs=30, progress=False)
    >>> scores = model.encode(["shoes"], side="query") @ model.encode(documents, side="document").T
    >>> documents[scores.argmax()]
    'buy footwear'
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        dim: int = 128,
        *,
        word_dim: int = 128,
        pooling: str = "attention",
        bidirectional: bool = True,
        dropout: float = 0.0,
        seed: int = 0,
    ) -> None:
        dim, word_dim = check_count(dim, "dim", 1), check_count(word_dim, "word_dim", 1)
        if bidirectional and dim % 2:
            raise ValueError(f"dim must be even when bidirectional, got {dim}")
        if not 0 <= dropout < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, got {dropout}")
        super().__init__(
            vocabulary,
            dim=dim,
            word_dim=word_dim,
            pooling=check_choice("pooling", pooling, _POOLINGS),
            bidirectional=bool(bidirectional),
            dropout=float(dropout),
        )
        self.dim = dim
        self.dropout = nn.Dropout(dropout)
        with use_seed(seed):
            self.words = nn.Embedding(len(vocabulary), word_dim)
            # With PyTorch's default std=1, the updates would be small next to the initial values.
            nn.init.normal_(self.words.weight, std=0.1)
            self.query_encoder = _Encoder(word_dim, dim, pooling, bool(bidirectional))
        # Both encoders start with equal weights, so shared words match from the first step.
        self.document_encoder = copy.deepcopy(self.query_encoder)

    def forward(self, words: Tensor, mask: Tensor, side: Side) -> Tensor:
        """Encode vocabulary rows ``[batch, steps]``, padded on the right, with gradients."""
        if (mask[:, 1:] > mask[:, :-1]).any():
            raise ValueError("padding must come after the words, but mask has True after False")
        vectors: Tensor = self._get_encoder(side).pooling(
            self._compute_states(words, mask, side), mask
        )
        return vectors

    def fit(
        self,
        queries: Iterable[Text],
        documents: Iterable[Text],
        negatives: int | Iterable[Iterable[Text]] = 64,
        *,
        epochs: int = 5,
        batch_size: int = 256,
        learning_rate: float = 0.001,
        embedding_rate: float = 0.05,
        seed: int = 0,
        progress: bool = True,
    ) -> list[float]:
        """Minimise `click_loss`, starting from the current weights.

        Parameters
        ----------
        queries, documents : iterable of text
            The clicked pairs: ``documents[i]`` was clicked for ``queries[i]``. A text is a string
            or a list of tokens.
        negatives : int or iterable of lists of text
            For each pair, the documents that were not clicked. A number instead samples up to
            that many from the other documents of the batch, never one clicked for the same query.
        epochs, batch_size, learning_rate, embedding_rate, seed, progress
            As in `train`. The word vectors learn at `embedding_rate`.

        Returns
        -------
        list of float
            The mean loss of each epoch.
        """
        clicks = ClickDataset(self.vocabulary, queries, documents, negatives, batch_size)
        return train(
            self,
            lambda rows: clicks.compute_loss(rows, self),
            len(clicks),
            epochs=epochs,
            batch_size=batch_size,
            learning_rate=learning_rate,
            embedding_rate=embedding_rate,
            seed=seed,
            progress=progress,
        )

    def encode(self, texts: Iterable[Text], *, side: Side) -> NDArray[np.float32]:
        """Return a float32 matrix ``[len(texts), dim]`` for a ``"dot"`` search.

        `side` is ``"query"`` or ``"document"``, and selects the encoder.
        """
        self._get_encoder(side)  # Validates `side` even if `texts` is empty.
        corpus = Ragged(self.vocabulary.rows(texts))
        vectors = torch.zeros(len(corpus), self.dim, dtype=torch.float32)
        with use_mode(self, training=False):
            for rows in _split_into_chunks(corpus):
                vectors[rows] = self(*corpus.get_padded(rows), side).float()
        return vectors.numpy()

    def attention(self, texts: Iterable[Text], *, side: Side) -> list[list[tuple[str, float]]]:
        """Return each text's tokens with their attention weights, which sum to 1.

        Examples
        --------
        >>> DeepIntent(Vocabulary(["shoes"])).attention(["Shoes!"], side="query")
        [[('shoes', 1.0)]]
        """
        pooling = self._get_encoder(side).pooling
        if not isinstance(pooling, AttentionPooling):
            raise ValueError(
                f"attention weights need pooling='attention', got {self._settings['pooling']!r}"
            )
        tokens = tokenize_all(texts)
        corpus = Ragged(self.vocabulary.rows(tokens))
        weights: dict[int, list[float]] = {}
        with use_mode(self, training=False):
            for rows in _split_into_chunks(corpus):
                words, mask = corpus.get_padded(rows)
                padded = pooling.weights(self._compute_states(words, mask, side), mask)
                weights.update(zip(rows.tolist(), padded.tolist(), strict=True))
        return [list(zip(text, weights[row], strict=False)) for row, text in enumerate(tokens)]

    def _get_encoder(self, side: Side) -> _Encoder:
        check_choice("side", side, ("query", "document"))
        return self.query_encoder if side == "query" else self.document_encoder

    def _compute_states(self, words: Tensor, mask: Tensor, side: Side) -> Tensor:
        return self._get_encoder(side).compute_states(self.dropout(self.words(words)), mask)


def _split_into_chunks(corpus: Ragged) -> list[Tensor]:
    """Group rows of similar length, so that little of a chunk is padding."""
    order = corpus.lengths.argsort(stable=True)
    return [order[start : start + _CHUNK_SIZE] for start in range(0, len(order), _CHUNK_SIZE)]
