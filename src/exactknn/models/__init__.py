"""Small PyTorch models that produce embeddings to search. They need the ``models`` extra."""

from exactknn._runtime.extras import require_extra

with require_extra("models"):
    from ._clicks import click_loss
    from ._cse import CSE
    from ._deep_intent import DeepIntent
    from ._fields import FieldEmbedding
    from ._pooling import AttentionPooling, LastPooling, MaxPooling, MeanPooling
    from ._training import train
    from ._vocabulary import Vocabulary, tokenize

__all__ = [
    "CSE",
    "AttentionPooling",
    "DeepIntent",
    "FieldEmbedding",
    "LastPooling",
    "MaxPooling",
    "MeanPooling",
    "Vocabulary",
    "click_loss",
    "tokenize",
    "train",
]
