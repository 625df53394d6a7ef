"""The header of an index file: safetensors JSON with a format version and checksums.

docs/files.md describes the format.
"""

import contextlib
import json
from typing import BinaryIO, NamedTuple, Self

import xxhash

from exactknn._limits import check_count, check_shape
from exactknn._numeric.dtypes import STORAGE_DTYPES
from exactknn._numeric.metrics import Metric, get_metric
from exactknn._storage.streams import read_up_to
from exactknn._types import Ids

FORMAT_VERSION = 2  # Of files and of pickles.

_TENSOR_TYPES = {
    "float16": "F16",
    "bfloat16": "BF16",
    "float32": "F32",
    "float64": "F64",
    "int8": "I8",
    "uint8": "U8",
}
_DTYPES_BY_TENSOR_TYPE = {tensor_type: name for name, tensor_type in _TENSOR_TYPES.items()}
_MAX_HEADER_BYTES = 2**16
_REQUIRED_KEY_COUNT = 3  # "__metadata__", "ids" and "vectors".
ALIGNMENT = 64  # Of the vectors and of each derived part: a cache line.


def check_version(version: int, name: str) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{name} has format version {version}, from a newer exactknn; "
            f"this release reads up to version {FORMAT_VERSION}"
        )


def infer_row_number_ids(ids: Ids) -> bool:
    """Version 1 does not record the kind of its ids. Ascending ones count as row numbers."""
    return bool((ids[1:] > ids[:-1]).all())


class FileHeader(NamedTuple):
    metric: Metric
    dtype: str
    row_count: int
    dim: int
    next_id: int
    has_row_number_ids: bool | None  # None in version 1.
    data_checksum: str
    # Of the tensors "derived.0", "derived.1" and so on. Each holds padding, and then one part.
    derived_sizes: tuple[int, ...] = ()

    @property
    def is_version_1(self) -> bool:
        return self.has_row_number_ids is None

    @property
    def vector_bytes(self) -> int:
        return self.row_count * self.dim * STORAGE_DTYPES[self.dtype].itemsize

    @property
    def data_size(self) -> int:
        """The number of bytes that follow the header."""
        return 8 * self.row_count + self.vector_bytes + sum(self.derived_sizes)

    def get_padding_size(self, part_index: int) -> int:
        """The number of zero bytes that start a derived tensor, so that its part is aligned."""
        return -(self.vector_bytes + sum(self.derived_sizes[:part_index])) % ALIGNMENT

    def append_derived_part(self, part_size: int) -> Self:
        size = self.get_padding_size(len(self.derived_sizes)) + part_size
        return self._replace(derived_sizes=(*self.derived_sizes, size))

    def encode(self) -> bytes:
        """The length prefix and the JSON, which holds a checksum of its other fields."""
        metadata = {
            "format": "exactknn",
            "version": "1" if self.is_version_1 else str(FORMAT_VERSION),
            "measure": self.metric.measure,
            "next_id": str(self.next_id),
        }
        if not self.is_version_1:
            metadata["id_kind"] = "row_numbers" if self.has_row_number_ids else "custom"
        metadata["data_xxh3"] = self.data_checksum
        ids_size = 8 * self.row_count
        offset = ids_size + self.vector_bytes
        fields = {
            "__metadata__": metadata,
            "ids": {"dtype": "I64", "shape": [self.row_count], "data_offsets": [0, ids_size]},
            "vectors": {
                "dtype": _TENSOR_TYPES[self.dtype],
                "shape": [self.row_count, self.dim],
                "data_offsets": [ids_size, offset],
            },
        }
        for index, size in enumerate(self.derived_sizes):
            offsets = [offset, offset + size]
            fields[f"derived.{index}"] = {"dtype": "U8", "shape": [size], "data_offsets": offsets}
            offset += size
        metadata["header_xxh3"] = xxhash.xxh3_64_hexdigest(json.dumps(fields).encode())
        text = json.dumps(fields).encode()
        text += b" " * (-(8 + len(text) + ids_size) % ALIGNMENT)
        return len(text).to_bytes(8, "little") + text


def read_header(file: BinaryIO, name: str) -> FileHeader:
    """Reads and checks the header. Errors refer to the file as ``name``."""
    prefix = read_up_to(file, 8)
    length = int.from_bytes(prefix, "little")
    text = read_up_to(file, min(length, _MAX_HEADER_BYTES))
    has_signature, size = b'"exactknn"' in text, len(prefix + text)
    is_too_short_to_identify = size < 64 and size < 8 + length
    if is_too_short_to_identify or (has_signature and len(text) < length <= _MAX_HEADER_BYTES):
        raise ValueError(f"{name} is truncated, or not an exactknn index: it has {size} bytes")
    if not has_signature:
        raise ValueError(f"{name} is not an exactknn index")
    try:
        fields = json.loads(text)
        metadata, vectors = fields["__metadata__"], fields["vectors"]
        version = int(metadata["version"])
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(f"{name} is damaged: its header is unreadable") from error
    check_version(version, name)
    with contextlib.suppress(ValueError, KeyError, TypeError, OverflowError):
        row_count, dim = (check_count(extent, "shape") for extent in vectors["shape"])
        check_shape(row_count, dim)
        header = FileHeader(
            get_metric(metadata["measure"]),
            _DTYPES_BY_TENSOR_TYPE[vectors["dtype"]],
            row_count,
            dim,
            int(metadata["next_id"]),
            None if version == 1 else metadata["id_kind"] == "row_numbers",
            metadata["data_xxh3"],
        )
        for index in range(0 if version == 1 else len(fields) - _REQUIRED_KEY_COUNT):
            (size,) = fields[f"derived.{index}"]["shape"]
            part_size = check_count(size - header.get_padding_size(index), "shape")
            header = header.append_derived_part(part_size)
        # Encoding the header again from its fields checks its offsets, padding and checksum.
        if prefix + text == header.encode():
            return header
    raise ValueError(f"{name} is damaged: its header was altered")
