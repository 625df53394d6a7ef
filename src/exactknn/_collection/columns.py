"""One metadata field of every item, dictionary-encoded as small integers that preserve order.

Any comparison is then an interval of codes, and takes one or two passes over one to four bytes for
each item. A list has a code for each element, and element i is stored in layer i:

    slot      0      1          2    3                 code   term
    value     "b"    ["a", 7]   []   (missing)         0      none, as padding
    layer 0   4      3          0    1                 1      null
    layer 1   0      2          0    0                 2-4    7, "a", "b"
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from exactknn._types import Array, Ids

# A dictionary entry: (rank of the type, value). The rank makes values of different types
# comparable, and distinguishes True from 1.
type Term = tuple[Any, ...]

_TYPE_RANKS = {type(None): 1, bool: 2, int: 3, float: 3, str: 4, list: 5, dict: 6}
# The rank of the label of a dotted path that reaches several values. It equals no stored value.
_MULTIPLE_VALUES_RANK = 7
_NULL_CODE = 1  # The code of null and of a missing field.
# Further elements go to overflow arrays, so that one long list does not add layers for all items.
_MAX_LAYERS = 4
_MAX_PASSES = 16  # Up to this many passes over narrow codes are faster than a table lookup.
_REBUILD_MARGIN = 256  # This many stale slots or unused terms never cause a rebuild.


def make_term(value: Any) -> Term:
    value_type = type(value)
    if value_type is list:
        value = tuple(map(make_term, value))
    elif value_type is dict:
        value = tuple(sorted((name, make_term(member)) for name, member in value.items()))
    return _TYPE_RANKS[value_type], value


def is_compound(value: Any) -> bool:
    return type(value) is list or type(value) is dict


def _resolve_field(document: dict[str, Any], field: str) -> list[Any]:
    """The values of ``field``. If the document has no such name, it is read as a dotted path."""
    if field in document:
        return [document[field]]
    first_name, dot, subpath = field.partition(".")
    child = document.get(first_name) if dot else None
    if type(child) is list:
        subdocuments = (element for element in child if type(element) is dict)
        return [value for element in subdocuments for value in _resolve_field(element, subpath)]
    return _resolve_field(child, subpath) if type(child) is dict else [None]


class Column:
    """Encodes a field's scalars, including those in its lists.

    With ``whole_values`` it encodes each value as one term, and also the lists and dicts in its
    lists. That serves ``distinct``, and comparisons with a list or a dict.
    """

    def __init__(self, field: str, whole_values: bool) -> None:
        self._field, self._whole_values = field, whole_values
        self._terms: list[Term] = [(0,), make_term(None)]  # Sorted. A term's code is its index.
        self._slot_count = 0
        self._layers: Array = np.zeros((1, 0), np.uint8)
        self._overflow_codes: Array = np.zeros(0, np.uint8)
        self._overflow_slots: Ids = np.zeros(0, np.int64)
        self._labels: Ids | None = None
        self.stale_slots: list[int] = []  # The slots that were written since the last update.

    def should_rebuild(self) -> bool:
        """Whether an update would cost more than a rebuild, or most terms are no longer used."""
        code_count = len(self._layers) * self._slot_count + len(self._overflow_codes)
        return (
            len(self.stale_slots) > self._slot_count + _REBUILD_MARGIN
            or len(self._terms) > 2 * code_count + _REBUILD_MARGIN
        )

    def _extract_terms(self, document: dict[str, Any]) -> list[Term]:
        values = _resolve_field(document, self._field)
        if len(values) == 1 and not is_compound(values[0]):
            return [make_term(values[0])]
        elements = [element for value in values if type(value) is list for element in value]
        if self._whole_values:  # The first term is the item's label.
            if len(values) == 1:
                return [make_term(values[0]), *map(make_term, filter(is_compound, elements))]
            label = (_MULTIPLE_VALUES_RANK, make_term(values)) if values else make_term(None)
            return [label, *map(make_term, filter(is_compound, values + elements))]
        return [make_term(value) for value in values + elements if not is_compound(value)]

    def update(self, slots: Ids, documents: Iterable[dict[str, Any]], slot_count: int) -> None:
        """Encodes the metadata of ``slots``, which are distinct and include every new slot."""
        index_by_term: dict[Term, int] = {}
        term_indices, term_counts = [], []
        for terms in map(self._extract_terms, documents):
            term_counts.append(len(terms))
            for term in terms:
                term_indices.append(index_by_term.setdefault(term, len(index_by_term)))
        codes = self._intern_terms(list(index_by_term))[np.array(term_indices, np.int64)]
        code_slots = slots.repeat(term_counts)
        start_offsets = np.cumsum(term_counts) - term_counts
        code_layers = np.arange(len(codes)) - start_offsets.repeat(term_counts)

        layer_count, capacity = self._layers.shape
        extra_layers = max(min(max(term_counts), _MAX_LAYERS) - layer_count, 0)
        if extra_layers or slot_count > capacity:
            extra_slots = slot_count + slot_count // 8 - capacity if slot_count > capacity else 0
            self._layers = np.pad(self._layers, ((0, extra_layers), (0, extra_slots)))
        in_layers = code_layers < _MAX_LAYERS
        self._layers[:, slots] = 0
        self._layers[code_layers[in_layers], code_slots[in_layers]] = codes[in_layers]
        if len(self._overflow_slots) or not in_layers.all():
            kept, added = ~np.isin(self._overflow_slots, slots), ~in_layers
            self._overflow_slots = np.concatenate([self._overflow_slots[kept], code_slots[added]])
            self._overflow_codes = np.concatenate([self._overflow_codes[kept], codes[added]])
        self._slot_count, self._labels, self.stale_slots = slot_count, None, []

    def _intern_terms(self, terms: list[Term]) -> Array:
        """The codes of ``terms``. Inserting a new term increments the codes of all greater ones."""
        old_terms = self._terms
        new_terms = [term for term in terms if self._find_code(term) is None]
        dtype = np.min_scalar_type(len(old_terms) + len(new_terms))
        if len(new_terms) <= _MAX_PASSES and dtype == self._layers.dtype:
            for term in new_terms:
                code = bisect_left(self._terms, term)
                self._terms.insert(code, term)
                self._layers += self._layers >= code
                self._overflow_codes += self._overflow_codes >= code
            return np.array([self._find_code(term) for term in terms], dtype)
        self._terms = sorted(old_terms + new_terms)
        code_by_term = {term: code for code, term in enumerate(self._terms)}
        recoding = np.array([code_by_term[term] for term in old_terms], dtype)
        self._layers, self._overflow_codes = recoding[self._layers], recoding[self._overflow_codes]
        return np.array([code_by_term[term] for term in terms], dtype)

    def _find_code(self, term: Term) -> int | None:
        code = bisect_left(self._terms, term)
        return code if code < len(self._terms) and self._terms[code] == term else None

    def match_terms(self, terms: Sequence[Term]) -> Array:
        """The mask of the slots that have one of ``terms``."""
        return self._match_slots([(code, code + 1) for code in map(self._find_code, terms) if code])

    def match_range(self, bound: Term, is_lower_bound: bool, is_inclusive: bool) -> Array:
        """The mask of the slots that have a term of the type of ``bound``, on its allowed side."""
        bisect = bisect_left if is_lower_bound == is_inclusive else bisect_right
        bound_code = bisect(self._terms, bound)
        # Where the terms of this type end for a lower bound, or begin for an upper bound.
        type_code = bisect_left(self._terms, (bound[0] + is_lower_bound,))
        interval = (bound_code, type_code) if is_lower_bound else (type_code, bound_code)
        return self._match_slots([] if bound_code == type_code else [interval])

    def _match_slots(self, intervals: list[tuple[int, int]]) -> Array:
        """``intervals`` are half-open. If there are several, each holds exactly one code."""
        if not intervals:
            return np.zeros(self._slot_count, bool)
        mask = self._match_codes(self._layers[0, : self._slot_count], intervals)
        for layer in range(1, len(self._layers)):
            mask |= self._match_codes(self._layers[layer, : self._slot_count], intervals)
        if len(self._overflow_codes):
            mask[self._overflow_slots[self._match_codes(self._overflow_codes, intervals)]] = True
        return mask

    def _match_codes(self, codes: Array, intervals: list[tuple[int, int]]) -> Array:
        if len(intervals) > _MAX_PASSES:
            lookup_table = np.zeros(len(self._terms), bool)
            lookup_table[[start for start, _ in intervals]] = True
            return lookup_table.take(codes)
        start, stop = intervals[0]
        mask: Array
        if stop == start + 1:
            mask = codes == start
        elif stop == len(self._terms):
            mask = codes >= start
        else:  # The subtraction is unsigned, so codes below start wrap around to large values.
            mask = codes - start < stop - start
        for start, _ in intervals[1:]:
            mask |= codes == start
        return mask

    def get_labels(self) -> Ids:
        """A label for each slot. Equal values share one, and each null has its own."""
        if self._labels is None:
            codes = self._layers[0, : self._slot_count]
            unique_labels = np.arange(self._slot_count, dtype=np.int64) + len(self._terms)
            self._labels = np.where(codes == _NULL_CODE, unique_labels, codes)
        return self._labels
