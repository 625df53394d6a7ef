"""Argument checks that the models share."""

from collections.abc import Collection


def check_choice(name: str, value: str, choices: Collection[str]) -> str:
    """Return `value`, or raise if it is not one of `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value
