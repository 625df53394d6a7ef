"""The training data of DeepIntent: clicked pairs, their negatives, and the softmax loss."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from exactknn._limits import check_count

from ._vocabulary import Ragged, Text, Vocabulary, tokenize_all


def click_loss(clicked: Tensor, unclicked: Tensor) -> Tensor:
    """Return the mean of ``-log(exp s⁺ / (exp s⁺ + Σ exp s⁻))`` over a batch.

    Parameters
    ----------
    clicked : Tensor
        The score of each query's clicked document, ``[batch]``.
    unclicked : Tensor
        The scores of its other documents, ``[batch, n]``. Pad a short row with ``-inf``.

    Examples
    --------
    >>> click_loss(torch.zeros(1), torch.zeros(1, 3)).exp()  # Equal scores give log 4.
    tensor(4.)
    """
    if unclicked.ndim != 2 or clicked.shape != unclicked.shape[:1]:
        raise ValueError(
            "clicked must be [batch] and unclicked [batch, n], "
            f"got {list(clicked.shape)} and {list(unclicked.shape)}"
        )
    return -torch.cat([clicked[:, None], unclicked], dim=1).log_softmax(1)[:, 0].mean()


class ClickDataset:
    """The training set of `DeepIntent.fit`, which documents the arguments."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        queries: Iterable[Text],
        documents: Iterable[Text],
        negatives: int | Iterable[Iterable[Text]],
        batch_size: int,
    ) -> None:
        # Equal texts share an id, so sampling can exclude the documents clicked for a query.
        ids: dict[tuple[str, ...], int] = {}

        def assign_ids(texts: Iterable[Text], name: str) -> list[int]:
            return [ids.setdefault(tuple(text), len(ids)) for text in tokenize_all(texts, name)]

        self._queries = torch.tensor(assign_ids(queries, "queries"))
        self._documents = torch.tensor(assign_ids(documents, "documents"))
        if not 0 < len(self) == len(self._documents):
            raise ValueError(
                "fit needs one or more queries and a document for each, "
                f"got {len(self)} queries and {len(self._documents)} documents"
            )
        self._negatives: Ragged | int
        if isinstance(negatives, Iterable):
            negative_ids = [
                assign_ids(texts, f"negatives[{row}]") for row, texts in enumerate(negatives)
            ]
            if len(negative_ids) != len(self):
                raise ValueError(
                    f"got {len(negative_ids)} lists of negatives for {len(self)} queries"
                )
            if not any(negative_ids):
                raise ValueError("every list of negatives is empty; pass a number to sample them")
            self._negatives = Ragged(negative_ids)
        else:
            self._negatives = check_count(negatives, "negatives", 1)
            check_count(batch_size, "batch_size, with sampled negatives,", 2)
            if len(torch.unique(self._documents)) < 2:
                raise ValueError("sampling negatives needs at least two different documents")
        self._texts = Ragged(vocabulary.rows(ids))
        # torch.unique sorts, which searchsorted relies on.
        self._clicked_keys = torch.unique(self._make_pair_keys(self._queries, self._documents))

    def __len__(self) -> int:
        return len(self._queries)

    def compute_loss(
        self, rows: Tensor, encoder: Callable[[Tensor, Tensor, str], Tensor]
    ) -> Tensor:
        """Return the click loss of the pairs in `rows`, under ``encoder(words, mask, side)``."""
        negatives, negative_mask = self._select_negatives(rows)
        candidates = torch.cat([self._documents[rows, None], negatives], dim=1)
        unique_ids, columns = torch.unique(candidates, return_inverse=True)  # Encode each once.
        queries = encoder(*self._texts.get_padded(self._queries[rows]), "query")
        documents = encoder(*self._texts.get_padded(unique_ids), "document")
        scores = (queries @ documents.T).gather(1, columns)
        return click_loss(scores[:, 0], scores[:, 1:].masked_fill(~negative_mask, -torch.inf))

    def _select_negatives(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the text ids of each pair's negatives, padded, and their mask."""
        if isinstance(self._negatives, Ragged):
            return self._negatives.get_padded(rows)
        candidates = torch.unique(self._documents[rows])
        keys = self._make_pair_keys(self._queries[rows, None], candidates)
        indices = torch.searchsorted(self._clicked_keys, keys)
        is_clicked = self._clicked_keys[indices.clamp(max=len(self._clicked_keys) - 1)] == keys
        # The top k of random priorities are a sample without replacement. A clicked document gets
        # priority -1, so it is selected only as padding, which the mask excludes.
        priorities = torch.rand(keys.shape).masked_fill(is_clicked, -1)
        priorities, selected = priorities.topk(min(self._negatives, len(candidates)), sorted=False)
        return candidates[selected], priorities >= 0

    def _make_pair_keys(self, queries: Tensor, documents: Tensor) -> Tensor:
        """Return one integer key for each pair of a query id and a document id."""
        return queries * len(self._texts) + documents
