"""Validates metadata and filters, and converts them to JSON's types."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

MAX_NAME_LENGTH = 1024
MAX_JSON_BYTES = 2**24  # This limit and the next apply to one item's metadata, or one filter.
MAX_JSON_VALUES = 250_000
MAX_DEPTH = 32
MAX_INTEGER_BITS = 1024  # sys.set_int_max_str_digits can reject integers of about twice this size.

_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))


def encode_utf8(text: str, name: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(
            f"{name} is not valid Unicode: it contains the lone surrogate {text[error.start]!r}"
        ) from None


def encode_metadata(metadata: Any, keys: Sequence[str]) -> list[bytes]:
    """The JSON text for each key."""
    if metadata is None:
        return [b"{}"] * len(keys)
    entries = [metadata] if isinstance(metadata, Mapping) else list(metadata)
    json_texts = []
    for key, entry in zip(keys, entries, strict=False):
        name = f"the metadata of {key!r}"
        if entry is not None and not isinstance(entry, Mapping):
            raise TypeError(f"{name} must be a dict, got {type(entry).__name__}")
        json_texts.append(encode_utf8(_ENCODER.encode(convert_to_json(entry or {}, name)), name))
        if len(json_texts[-1]) > MAX_JSON_BYTES:
            raise ValueError(f"{name} exceeds the limit of {MAX_JSON_BYTES:,} bytes")
    if len(entries) != len(keys):
        raise ValueError(f"got {len(entries)} metadata dicts for {len(keys)} keys")
    return json_texts


def convert_to_json(value: Any, name: str) -> Any:
    """A deep copy that has only JSON's types. Raises for a value that JSON would not preserve."""
    return _JsonConverter(name).convert(value, 0)


class _JsonConverter:
    """Checks the limits while it copies, so that a huge or circular value is rejected early."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._value_count = self._character_count = 0

    def _make_limit_error(self, limit: int, unit: str) -> ValueError:
        return ValueError(f"{self._name} exceeds the limit of {limit:,} {unit}")

    def convert(self, value: Any, depth: int) -> Any:
        value_type = type(value)
        if value_type is str:
            self._character_count += len(value)
            if self._character_count > MAX_JSON_BYTES:
                raise self._make_limit_error(MAX_JSON_BYTES, "bytes")
        elif value_type is int:
            if value.bit_length() > MAX_INTEGER_BITS:
                raise self._make_limit_error(MAX_INTEGER_BITS, "bits in an integer")
        elif value_type is float:
            if not math.isfinite(value):
                raise ValueError(
                    f"{self._name} contains {value}, which JSON cannot represent; use None"
                )
        elif value_type is dict or isinstance(value, Mapping):
            self._check_container(value, depth)
            return {
                self._convert_field_name(field): self.convert(value[field], depth + 1)
                for field in value
            }
        elif isinstance(value, list | tuple) or (value_type is np.ndarray and value.ndim):
            self._check_container(value, depth)
            return [self.convert(element, depth + 1) for element in value]
        elif value is not None and value_type is not bool:
            return self.convert(self._unwrap_scalar(value), depth)
        return value

    def _check_container(self, container: Any, depth: int) -> None:
        self._value_count += len(container)
        if self._value_count > MAX_JSON_VALUES:
            raise self._make_limit_error(MAX_JSON_VALUES, "values")
        if depth >= MAX_DEPTH:
            raise self._make_limit_error(MAX_DEPTH, "levels of nesting")

    def _convert_field_name(self, field: object) -> Any:
        if not isinstance(field, str):
            raise TypeError(f"{self._name} has the field name {field!r:.40}, not a string")
        if len(field) > MAX_NAME_LENGTH:
            raise self._make_limit_error(MAX_NAME_LENGTH, "characters in a field name")
        return self.convert(field, 0)

    def _unwrap_scalar(self, value: Any) -> object:
        """The built-in value of a NumPy scalar or an enum member."""
        if isinstance(value, str):
            return str.__str__(value)
        if isinstance(value, np.bool_):
            return bool(value)
        if isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64):
            return int(value)
        if isinstance(value, float | np.floating):
            return float(value)
        raise TypeError(
            f"{self._name} contains a {type(value).__name__}, which JSON cannot represent; "
            "use strings, numbers, bools, None, lists and dicts"
        )
