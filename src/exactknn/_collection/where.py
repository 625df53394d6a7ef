"""Parses a ``where`` filter, in MongoDB's query language, into a predicate on columns."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from exactknn._collection.columns import Column, is_compound, make_term
from exactknn._collection.metadata import MAX_NAME_LENGTH, convert_to_json
from exactknn._types import Array

# Each condition is a pass over the items, and each field may have to be parsed from all of them.
MAX_CONDITIONS = 1024
MAX_FIELDS = 32

type ColumnGetter = Callable[[str, bool], Column]  # It takes the field and ``whole_values``.
type Predicate = Callable[[ColumnGetter], Array]  # It returns a new mask of the matching slots.

_RANGE_OPERATORS = {  # The values are (is_lower_bound, is_inclusive).
    "$gt": (True, False),
    "$gte": (True, True),
    "$lt": (False, False),
    "$lte": (False, True),
}
_OPERATORS = ("$eq", "$ne", "$in", "$nin", *_RANGE_OPERATORS)


def parse_where(where: Any) -> Predicate | None:
    """Returns None for a filter that matches every item because it has no condition."""
    if where is None:
        return None
    if not isinstance(where, Mapping):
        raise TypeError(f"where must be a dict, got {type(where).__name__}")
    return _Parser().parse_clause(convert_to_json(where, "where"))


def check_field_name(field: Any, parameter_name: str) -> None:
    if not isinstance(field, str):
        raise TypeError(f"{parameter_name} must be the name of a field, got {type(field).__name__}")
    if len(field) > MAX_NAME_LENGTH:
        raise ValueError(f"{parameter_name} exceeds the limit of {MAX_NAME_LENGTH:,} characters")


class _Parser:
    def __init__(self) -> None:
        self._condition_count = 0
        self._fields: set[str] = set()

    def parse_clause(self, clause: dict[str, Any]) -> Predicate | None:
        predicates: list[Predicate | None] = []
        for field, value in clause.items():
            if field in ("$and", "$or"):
                if type(value) is not list or set(map(type, value)) != {dict}:
                    raise ValueError(f"{field} takes a non-empty list of dicts, got {value!r:.80}")
                operands = [self.parse_clause(operand) for operand in value]
                predicates.append(_combine_predicates(operands, is_or=field == "$or"))
            elif field.startswith("$"):
                raise ValueError(f"unknown operator {field!r}; filters are joined by $and or $or")
            elif type(value) is dict and any(name.startswith("$") for name in value):
                predicates += [self._parse_condition(field, *entry) for entry in value.items()]
            else:
                predicates.append(self._parse_condition(field, "$eq", value))
        return _combine_predicates(predicates, is_or=False)

    def _parse_condition(self, field: str, operator: str, operand: Any) -> Predicate:
        self._condition_count += 1
        self._fields.add(field)
        if self._condition_count > MAX_CONDITIONS or len(self._fields) > MAX_FIELDS:
            raise ValueError(
                f"where exceeds the limit of {MAX_CONDITIONS:,} conditions on {MAX_FIELDS} fields; "
                "$in tests many values in one condition"
            )
        if operator not in _OPERATORS:
            raise ValueError(
                f"unknown operator {operator!r} on {field!r}; use one of {', '.join(_OPERATORS)}"
            )
        if operator in _RANGE_OPERATORS:
            if operand is None or is_compound(operand):
                raise ValueError(
                    f"{operator} on {field!r} takes a number, string or bool, got {operand!r:.80}"
                )
            bound, flags = make_term(operand), _RANGE_OPERATORS[operator]
            return lambda get_column: get_column(field, False).match_range(bound, *flags)
        if operator in ("$eq", "$ne"):
            operand = [operand]
        elif type(operand) is not list:
            raise ValueError(f"{operator} on {field!r} takes a list, got {operand!r:.80}")
        return _make_membership_predicate(field, operand, is_negated=operator in ("$ne", "$nin"))


def _make_membership_predicate(field: str, values: list[Any], *, is_negated: bool) -> Predicate:
    scalar_terms = [make_term(value) for value in values if not is_compound(value)]
    compound_terms = [make_term(value) for value in values if is_compound(value)]

    def evaluate(get_column: ColumnGetter) -> Array:
        mask = get_column(field, False).match_terms(scalar_terms)
        if compound_terms:
            mask |= get_column(field, True).match_terms(compound_terms)
        return np.logical_not(mask, out=mask) if is_negated else mask

    return evaluate


def _combine_predicates(operands: list[Predicate | None], *, is_or: bool) -> Predicate | None:
    """None, as an operand or as the result, matches every item."""
    predicates = [operand for operand in operands if operand]
    if not predicates or (is_or and len(predicates) < len(operands)):
        return None
    if len(predicates) == 1:
        return predicates[0]
    combine = np.logical_or if is_or else np.logical_and

    def evaluate(get_column: ColumnGetter) -> Array:
        mask = predicates[0](get_column)
        for predicate in predicates[1:]:
            combine(mask, predicate(get_column), out=mask)
        return mask

    return evaluate
