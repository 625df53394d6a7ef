"""One embedding table for several categorical fields."""

from collections.abc import Iterable
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from exactknn._limits import check_count

from ._saving import Model


class FieldEmbedding(Model):
    """Embed records of categorical fields with one table.

    Field ``f`` reads row ``offsets[f] + code``, where the offsets are the running sum of the sizes
    before it. The weights start Xavier-uniform.

    Parameters
    ----------
    field_sizes : iterable of int
        The number of categories in each field. Codes count from 0 in every field.
    dim : int
        The length of each vector.
    names : iterable of str, optional
        The names of the fields in error messages, instead of their indices.

    Examples
    --------
    >>> embedding = FieldEmbedding([2, 3], 10, names=["gender", "brand"])
    >>> embedding([[0, 1], [1, 2], [1, 0]]).flatten(1).shape
    torch.Size([3, 20])
    >>> embedding([[2, 0]])
    Traceback (most recent call last):
    IndexError: field 'gender' takes codes 0 to 1, got 2 in row 0
    """

    offsets: Tensor
    _sizes: Tensor

    def __init__(
        self, field_sizes: Iterable[int], dim: int, *, names: Iterable[str] | None = None
    ) -> None:
        sizes = tuple(
            check_count(size, f"field_sizes[{field}]", 1) for field, size in enumerate(field_sizes)
        )
        if not sizes:
            raise ValueError("field_sizes must contain at least one field, got none")
        dim = check_count(dim, "dim", 1)
        if names is not None:
            names = tuple(map(str, names))
            if len(names) != len(sizes):
                raise ValueError(f"got {len(names)} names for {len(sizes)} fields")
        super().__init__(field_sizes=sizes, dim=dim, names=names)
        self.field_sizes, self.dim, self.names = sizes, dim, names
        self.register_buffer("_sizes", torch.tensor(sizes), persistent=False)
        self.register_buffer("offsets", self._sizes.cumsum(0) - self._sizes, persistent=False)
        self.table = nn.Embedding(sum(sizes), dim)
        nn.init.xavier_uniform_(self.table.weight)

    def forward(self, codes: Tensor | ArrayLike) -> Tensor:
        """Map integer codes ``[batch, fields]`` to vectors ``[batch, fields, dim]``."""
        codes = _as_tensor(codes)
        if codes.ndim != 2 or codes.shape[1] != len(self.field_sizes):
            raise ValueError(
                f"codes must have shape [batch, {len(self.field_sizes)}], got {list(codes.shape)}"
            )
        if codes.is_floating_point() or codes.is_complex():
            raise TypeError(f"codes must be integers, got {codes.dtype}")
        codes = codes.to(self.offsets)
        # Without this check, a code past the end of its field would read the next field's row.
        out_of_range = (codes < 0) | (codes >= self._sizes)
        if out_of_range.any():
            row, field = out_of_range.nonzero()[0].tolist()
            raise IndexError(
                f"field {self.names[field] if self.names else field!r} takes codes 0 to "
                f"{self.field_sizes[field] - 1}, got {int(codes[row, field])} in row {row}"
            )
        vectors: Tensor = self.table(codes + self.offsets)
        return vectors

    @classmethod
    def from_tables(
        cls,
        tables: Iterable[nn.Embedding | Tensor | ArrayLike],
        *,
        names: Iterable[str] | None = None,
    ) -> Self:
        """Copy one table per field, each a ``[size, dim]`` matrix or an `nn.Embedding`.

        Examples
        --------
        >>> embedding = FieldEmbedding.from_tables([[[1.0], [2.0]], [[3.0], [4.0], [5.0]]])
        >>> embedding([[0, 1]]).tolist()
        [[[1.0], [4.0]]]
        """
        weights = [_as_tensor(t.weight if isinstance(t, nn.Embedding) else t) for t in tables]
        shapes = [list(weight.shape) for weight in weights]
        if not shapes or any(len(shape) != 2 or shape[1] != shapes[0][1] for shape in shapes):
            raise ValueError(f"tables must be matrices of equal width, got shapes {shapes}")
        embedding = cls([size for size, _ in shapes], shapes[0][1], names=names)
        embedding.table.load_state_dict({"weight": torch.cat(weights)})
        return embedding

    def to_tables(self) -> list[nn.Embedding]:
        """Return a trainable copy of each field's table.

        Examples
        --------
        >>> FieldEmbedding([2, 3], 10).to_tables()
        [Embedding(2, 10), Embedding(3, 10)]
        """
        parts = torch.split(self.table.weight.detach(), list(self.field_sizes))
        return [nn.Embedding(len(part), self.dim, _weight=part.clone()) for part in parts]


def _as_tensor(values: Tensor | ArrayLike) -> Tensor:
    if isinstance(values, Tensor):
        return values
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"expected numbers, got an array of dtype {array.dtype}")
    # Copy, because PyTorch rejects read-only, negatively strided and byte-swapped arrays.
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
