"""Conceptual sentence embeddings (Wang et al., ACL 2016)."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn
from torch.nn.functional import embedding_bag
from tqdm import tqdm

from exactknn._limits import check_count

from ._checks import check_choice
from ._negative_sampling import compute_negative_sampling_loss, sample_noise_words, sample_windows
from ._pooling import masked_softmax
from ._saving import TextModel
from ._training import train, use_seed
from ._vocabulary import Ragged, Text, Vocabulary

_CHUNK_SIZE = 512  # Sentences encoded at once. It bounds the scratch memory.


class CSE(TextModel):
    """Learn a vector per sentence by predicting its words, conditioned on its concepts.

    Unknown words are dropped, and a sentence with no known word gets zeros.

    Parameters
    ----------
    vocabulary : Vocabulary
        The words to predict.
    dim : int
        The length of the sentence, concept and word vectors.
    variant : {"cbow", "skipgram", "attention"}
        Predict from the mean of the context words too, from no context, or from its weighted mean.
    n_concepts : int
        The width of the concept distributions that `fit` and `encode` take. 0 for none.
    window : int
        The number of context words on each side.
    negatives : int
        The number of negative samples for each predicted word.
    seed : int
        The random seed of the initial weights.

    Examples
    --------
    >>> sentences = ["oil prices rose", "wheat harvest failed"]
    >>> model = CSE(Vocabulary.build(sentences), dim=8, variant="skipgram")
    >>> losses = model.fit(sentences, progress=False)
    >>> scores = model.encode(["the wheat harvest"]) @ model.sentence_vectors.T
    >>> sentences[scores.argmax()]
    'wheat harvest failed'
    """

    counts: Tensor

    def __init__(
        self,
        vocabulary: Vocabulary,
        dim: int = 64,
        *,
        variant: str = "cbow",
        n_concepts: int = 0,
        window: int = 4,
        negatives: int = 5,
        seed: int = 0,
    ) -> None:
        super().__init__(
            vocabulary,
            dim=(dim := check_count(dim, "dim", 1)),
            variant=check_choice("variant", variant, ("cbow", "skipgram", "attention")),
            n_concepts=(n_concepts := check_count(n_concepts, "n_concepts", 0)),
            window=(window := check_count(window, "window", 1)),
            negatives=(negatives := check_count(negatives, "negatives", 1)),
        )
        self.dim, self.variant, self.n_concepts = dim, variant, n_concepts
        self.window, self.negatives = window, negatives
        vocabulary_size = len(vocabulary)
        self.register_buffer("counts", torch.zeros(vocabulary_size, dtype=torch.int64))
        with use_seed(seed):
            self.sentences = _create_zero_table(0, dim)  # S
            input_count = 1 + (n_concepts > 0) + (variant != "skipgram")
            self.output = nn.Linear(input_count * dim, vocabulary_size)  # U and b
            # Initialize the bias to the prior log-odds of a positive sample. Otherwise every
            # sentence vector would first grow in one shared direction to represent that prior.
            nn.init.constant_(self.output.bias, -math.log(negatives))
            if variant != "skipgram":
                self.words = nn.Parameter(torch.randn(vocabulary_size, dim) / dim)  # W
            if n_concepts:  # C, transposed, with vectors of about unit length
                concepts = torch.randn(n_concepts, dim) / dim**0.5
                self.concepts = nn.Parameter(concepts, requires_grad=variant == "attention")
        if variant == "attention":
            self.word_attention = nn.Parameter(torch.zeros(vocabulary_size, 2 * window))  # D
            self.log_position_bias = nn.Parameter(torch.zeros(2 * window))  # log R, so R > 0

    @property
    def sentence_vectors(self) -> NDArray[np.float32]:
        """A copy of the vectors that the last `fit` learned, one row per sentence."""
        return self.sentences.weight.detach().numpy().astype(np.float32)

    def fit(
        self,
        texts: Iterable[Text],
        concepts: ArrayLike | None = None,
        *,
        epochs: int = 40,
        batch_size: int = 256,
        learning_rate: float = 0.003,
        seed: int = 0,
        progress: bool = True,
    ) -> list[float]:
        """Learn new `sentence_vectors`, and continue training the other weights.

        Parameters
        ----------
        texts : iterable of text
            The sentences, each a string or a list of tokens.
        concepts : array-like, optional
            Non-negative weights ``[len(texts), n_concepts]``. Each row is scaled to sum to 1, and
            a row of zeros means no known concept.
        epochs, batch_size, learning_rate, seed, progress
            As in `train`. An epoch predicts 16 words of each sentence, spread over its length.

        Returns
        -------
        list of float
            The mean loss per predicted word of each epoch.
        """
        word_rows, theta = self._prepare_inputs(texts, concepts)
        corpus = Ragged(word_rows)
        nonempty_rows = corpus.lengths.nonzero()[:, 0]
        if not len(nonempty_rows):
            raise ValueError(f"none of the {len(corpus)} texts contains a word of the vocabulary")
        previous_state = self.sentences, self.counts
        self.sentences = _create_zero_table(len(corpus), self.dim)
        self.counts = torch.bincount(
            torch.tensor([word for words in word_rows for word in words]),
            minlength=len(self.counts),
        )

        def compute_loss(batch: Tensor) -> Tensor:
            rows = nonempty_rows[batch]
            return self._compute_losses(self.sentences(rows), corpus, rows, theta[rows]).mean()

        try:
            return train(
                self,
                compute_loss,
                len(nonempty_rows),
                epochs=epochs,
                batch_size=batch_size,
                learning_rate=learning_rate,
                seed=seed,
                progress=progress,
            )
        except TypeError, ValueError:  # An invalid argument must not discard the fitted vectors.
            self.sentences, self.counts = previous_state
            raise

    def encode(
        self,
        texts: Iterable[Text],
        concepts: ArrayLike | None = None,
        *,
        steps: int = 40,
        learning_rate: float = 0.007,
        seed: int = 0,
        progress: bool = False,
    ) -> NDArray[np.float32]:
        """Return a float32 matrix ``[len(texts), dim]`` for a ``"cosine"`` search.

        Each vector starts at zero and takes `steps` gradient steps, with the model frozen. The
        other arguments are those of `fit`.
        """
        check_count(steps, "steps", 1)
        with torch.inference_mode(False):  # The caller may have disabled gradients.
            word_rows, theta = self._prepare_inputs(texts, concepts)
            corpus = Ragged(word_rows)
            nonempty_rows = corpus.lengths.nonzero()[:, 0]
            vectors = torch.zeros(len(corpus), self.dim, dtype=torch.float32)
            for start in tqdm(
                range(0, len(nonempty_rows), _CHUNK_SIZE), "encode", disable=not progress
            ):
                rows = nonempty_rows[start : start + _CHUNK_SIZE]
                vectors[rows] = self._infer_vectors(
                    corpus, rows, theta[rows], steps, learning_rate, seed
                )
        return vectors.numpy()

    def forward(self, sentences: Tensor, theta: Tensor, context: Tensor, mask: Tensor) -> Tensor:
        """Return the input of the output layer: ``s``, ``Cθ`` and the context, concatenated.

        `sentences` is ``[batch, dim]`` and `theta` is ``[batch, n_concepts]``. `context` holds
        vocabulary rows ``[batch, targets, 2 * window]``, and `mask` is False past a sentence's
        ends. The result is ``[batch, targets, features]``.
        """
        parts = [sentences, theta @ self.concepts] if self.n_concepts else [sentences]
        parts = [part[:, None].expand(-1, context.shape[1], -1) for part in parts]
        if self.variant != "skipgram":
            weights = self.context_weights(context, mask).flatten(0, 1)
            context_vectors = embedding_bag(
                context.flatten(0, 1), self.words, mode="sum", per_sample_weights=weights
            )
            parts.append(context_vectors.view_as(parts[0]))
        return torch.cat(parts, dim=2)

    def context_weights(self, context: Tensor, mask: Tensor) -> Tensor:
        """Return the weight of each word in windows ``[..., 2 * window]`` of vocabulary rows."""
        if self.variant != "attention":
            return mask / mask.sum(-1, keepdim=True).clamp(min=1)
        # (exp D + R) / Σ (exp D + R) is the softmax of log(exp D + R), which cannot overflow.
        logits = self.word_attention.gather(0, context.reshape(-1, 2 * self.window))
        return masked_softmax(logits.logaddexp(self.log_position_bias).view_as(context), mask)

    def _infer_vectors(
        self,
        corpus: Ragged,
        rows: Tensor,
        theta: Tensor,
        steps: int,
        learning_rate: float,
        seed: int,
    ) -> Tensor:
        table = nn.Embedding(len(rows), self.dim, _weight=torch.zeros(len(rows), self.dim))
        # A private generator, because other threads may encode concurrently.
        generator = torch.Generator().manual_seed(seed)

        def compute_loss(_: Tensor) -> Tensor:
            # A mean would make each sentence's gradient depend on the size of the chunk.
            return self._compute_losses(table.weight, corpus, rows, theta, generator).sum()

        train(
            table,
            compute_loss,
            1,
            epochs=steps,
            batch_size=1,
            learning_rate=learning_rate,
            progress=False,
        )
        return table.weight.detach()

    def _compute_losses(
        self,
        sentences: Tensor,
        corpus: Ragged,
        rows: Tensor,
        theta: Tensor,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """Return each sentence's loss on newly sampled words."""
        targets, context, mask = sample_windows(
            corpus, rows, self.window, self.variant == "skipgram", generator
        )
        noise = sample_noise_words(self.counts, generator)
        features = self(sentences, theta, context, mask)
        return compute_negative_sampling_loss(
            features, self.output, targets, noise, self.negatives
        ).mean(1)

    def _prepare_inputs(
        self, texts: Iterable[Text], concepts: ArrayLike | None
    ) -> tuple[list[list[int]], Tensor]:
        """Return the known words of each text, and its concept distribution."""
        word_rows = [
            [row for row in rows if row != Vocabulary.UNKNOWN]
            for rows in self.vocabulary.rows(texts)
        ]
        shape = (len(word_rows), self.n_concepts)
        if concepts is None and self.n_concepts:
            raise ValueError(f"this model has n_concepts={self.n_concepts}, so pass concepts")
        theta = np.zeros(shape) if concepts is None else np.asarray(concepts, dtype=np.float64)
        if theta.shape != shape:
            raise ValueError(
                f"concepts must have shape (texts, n_concepts) = {shape}, got {theta.shape}"
            )
        if len(invalid := np.argwhere(~np.isfinite(theta) | (theta < 0))):
            raise ValueError(
                "concepts must be finite and non-negative, "
                f"got {theta[tuple(invalid[0])]} in row {invalid[0, 0]}"
            )
        totals = theta.sum(1, keepdims=True)
        return word_rows, torch.from_numpy(theta / np.where(totals > 0, totals, 1)).float()

    def _restore(self, tensors: dict[str, Tensor]) -> None:
        self.sentences = _create_zero_table(len(tensors["sentences.weight"]), self.dim)
        super()._restore(tensors)


def _create_zero_table(row_count: int, dim: int) -> nn.Embedding:
    # Sparse, so that the cost of a step does not grow with the number of sentences.
    return nn.Embedding(row_count, dim, sparse=True, _weight=torch.zeros(row_count, dim))
