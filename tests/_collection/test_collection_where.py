"""Filters, compared with a reference evaluator that shares no code with the package."""

import functools
import operator
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from exactknn import Collection

RANGE_OPERATORS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def get_json_type(value):
    return float if type(value) is int else type(value)


def are_equal(a, b):
    if get_json_type(a) is not get_json_type(b) or a != b:
        return False
    if isinstance(a, dict):
        return all(are_equal(a[name], b[name]) for name in a)
    return all(map(are_equal, a, b, strict=False)) if isinstance(a, list) else True


def resolve_field(document, field):
    if field not in document and "." in field:
        first_name, subpath = field.split(".", 1)
        child = document.get(first_name)
        if isinstance(child, list):
            return [
                c
                for element in child
                if isinstance(element, dict)
                for c in resolve_field(element, subpath)
            ]
        if isinstance(child, dict):
            return resolve_field(child, subpath)
    value = document.get(field)
    return [value, *value] if isinstance(value, list) else [value]


def evaluate_condition(values, operator_name, operand):
    if compare := RANGE_OPERATORS.get(operator_name):
        return any(
            get_json_type(value) is get_json_type(operand) and compare(value, operand)
            for value in values
        )
    members = operand if operator_name in ("$in", "$nin") else [operand]
    is_member = any(are_equal(value, member) for value in values for member in members)
    return is_member == (operator_name in ("$eq", "$in"))


def matches_filter(document, where):
    for field, condition in where.items():
        if field in ("$and", "$or"):
            result = (all if field == "$and" else any)(
                matches_filter(document, element) for element in condition
            )
        else:
            is_operator = isinstance(condition, dict) and any(name[0] == "$" for name in condition)
            conditions = condition if is_operator else {"$eq": condition}
            result = all(
                evaluate_condition(resolve_field(document, field), *pair)
                for pair in conditions.items()
            )
        if not result:
            return False
    return True


SCALARS = [
    True,
    False,
    0,
    -0.0,
    1,
    1.0,
    1.5,
    -3,
    2**53,
    2**53 + 1,
    2.0**53,
    10**30,
    "",
    "1",
    "a",
    "é",
]


class RandomInputs(random.Random):
    integer_range = 1  # A larger range gives more distinct values, and so wider codes.

    def make_scalar(self):
        return self.choice(SCALARS) if self.random() < 0.5 else self.randrange(self.integer_range)

    def make_value(self, depth=0):
        chance = self.random() + 0.2 * depth
        if chance < 0.25:
            return [self.make_value(depth + 1) for _ in range(self.choice([0, 1, 1, 2, 7]))]
        if chance < 0.35:
            return self.make_document(depth + 1)
        return None if self.random() < 0.1 else self.make_scalar()

    def make_document(self, depth=0):
        return {
            f: self.make_value(depth) for f in self.sample(["a", "b", "a.b"], self.randrange(3))
        }

    def make_where(self, depth=0):
        where = {}
        for field in self.sample(["a", "b", "a.b", "b.a", "z", "$and", "$or"], self.randint(1, 2)):
            if field[0] == "$":
                if depth < 2:
                    where[field] = [self.make_where(depth + 1) for _ in range(self.randint(1, 3))]
            elif self.random() < 0.3:
                where[field] = self.make_value()
            else:
                names = self.sample(
                    ["$eq", "$ne", "$in", "$nin", *RANGE_OPERATORS], self.randint(1, 2)
                )
                where[field] = {name: self.make_operand(name) for name in names}
        return where

    def make_operand(self, name):
        if name in ("$in", "$nin"):
            return [self.make_value() for _ in range(self.choice([0, 1, 3, 40]))]
        return self.make_scalar() if name in RANGE_OPERATORS else self.make_value()


@pytest.mark.parametrize(("seed", "size"), [*((seed, 30) for seed in range(8)), (8, 600)])
def test_random_filters_match_reference_after_random_edits(tmp_path, seed, size):
    generator, model = RandomInputs(seed), {}
    path = tmp_path / "docs.db" if seed % 2 else None
    writer = Collection(path, "l2")
    reader = Collection(path) if path else writer
    for step in range(30):
        generator.integer_range = 1 + step * size // 10
        keys = [
            str(key) for key in generator.sample(range(size), generator.choice([1, 2, size // 3]))
        ]
        if step % 10 == 9:
            where = {"a": generator.make_value(), **generator.make_where()}
            removed_keys = [key for key in model if matches_filter(model[key][1], where)]
            assert writer.remove(where=where) == len(removed_keys)
            model = {key: model[key] for key in model if key not in removed_keys}
        elif step % 4 == 3:
            writer.remove(keys, missing_ok=True)
            model = {key: model[key] for key in model if key not in keys}
        else:
            model |= {key: (generator.randrange(4), generator.make_document()) for key in keys}
            writer.upsert(keys, [[model[key][0]] for key in keys], [model[key][1] for key in keys])
        for where in [generator.make_where() for _ in range(8 if size < 100 else 3)]:
            expected = [key for key in model if matches_filter(model[key][1], where)]
            assert reader.keys(where) == expected, where
            expected.sort(key=lambda key: model[key][0])
            hits = reader.search([0], 20, where=where)
            assert [(h.key, (h.score, h.metadata)) for h in hits] == [
                (key, model[key]) for key in expected[:20]
            ]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"v": 1}, "int float list"),
        ({"v": True}, "true"),
        ({"v": "1"}, "text"),
        ({"v": None}, "null missing"),
        ({"v": {"$ne": 1}}, "true text null missing empty dict"),
        ({"v": {"$nin": [None, 1, True]}}, "text empty dict"),
        ({"v": {"$gte": 0}}, "int float list"),
        ({"v": {"$gt": 2, "$lt": 4}}, "list"),
        ({"v": [1, 5]}, "list"),
        ({"v": [5, 1]}, ""),
        ({"v": []}, "empty"),
        ({"v.w": 1}, "dict"),
        ({"v": {"$eq": {"$ne": 1}}}, ""),
    ],
)
def test_documented_filter_rules(where, expected):
    values = {"int": 1, "float": 1.0, "true": True, "text": "1", "null": None, "missing": ...}
    values |= {"list": [1, 5], "empty": [], "dict": {"w": 1}}
    documents = {key: {} if value is ... else {"v": value} for key, value in values.items()}
    docs = Collection()
    docs.upsert(list(documents), np.ones((len(values), 1)), documents.values())
    assert docs.keys(where) == expected.split()
    assert [key for key in documents if matches_filter(documents[key], where)] == expected.split()


def test_codes_widen_one_new_value_at_a_time():
    docs = Collection()
    for n in range(260):
        docs.upsert(str(n), [1], {"v": -n})
        assert docs.keys({"v": {"$gt": -3}}) == ["0", "1", "2"][: n + 1]
        assert docs.keys({"v": {"$lte": -n}}) == [str(n)]
    assert [hit.key for hit in docs.search([1], where={"v": -259})] == ["259"]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"v": {"$regex": "a"}}, r"unknown operator '\$regex' on 'v'"),
        ({"v": {"$gt": 1, "lt": 2}}, "unknown operator 'lt'"),
        ({"$or": [{}, {"$not": {"v": 1}}]}, r"unknown operator '\$not'"),
        ({"$or": []}, "non-empty list of dicts"),
        ({"$and": {"v": 1}}, "non-empty list of dicts"),
        ({"v": {"$in": "ab"}}, "takes a list"),
        ({"v": {"$gt": None}}, "takes a number"),
        ({"v": float("nan")}, "contains nan"),
        ({"$or": [{"v": 1}] * 1025}, "1,024 conditions"),
        ({str(n): 1 for n in range(33)}, "32 fields"),
        ({"v": {"$in": [1] * 250_000}}, "250,000 values"),
        (functools.reduce(lambda w, _: {"$and": [w]}, range(16), {"v": 1}), "32 levels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_filters_are_rejected(where, message):
    with pytest.raises(ValueError, match=message):
        Collection().search([1], where=where)


def test_filters_are_consistent_during_concurrent_writes(tmp_path):
    """Each write swaps the tenants of all items, and sets their vectors to its version."""
    docs, other = Collection(tmp_path / "docs.db", "l2"), Collection(tmp_path / "docs.db")
    keys, done, acknowledged = [str(n) for n in range(200)], threading.Event(), [0]

    def write_version(version):
        metadata = [{"tenant": (n + version) % 2, "version": version} for n in range(200)]
        (docs, other)[version % 2].upsert(keys, np.full((200, 1), version), metadata)
        acknowledged[0] = version

    def search_until_done():
        seen_versions = set()
        while not done.is_set():
            min_version = acknowledged[0]
            for hits in docs.search(np.zeros((20, 1)), 3, where={"tenant": 1}):
                version = int(hits[0].score)
                assert version >= min_version
                assert [(hit.key, hit.score, hit.metadata) for hit in hits] == [
                    (key, version, {"tenant": 1, "version": version})
                    for key in keys[1 - version % 2 : 6 : 2]
                ]
            seen_versions.add(version)
            searched.release()
        return seen_versions

    write_version(0)
    searched = threading.Semaphore(0)
    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(search_until_done) for _ in range(3)]
        try:
            for version in range(1, 20):
                write_version(version)
                assert searched.acquire(timeout=60)
        finally:
            done.set()
        assert len(set.union(*(reader.result() for reader in readers))) > 1
