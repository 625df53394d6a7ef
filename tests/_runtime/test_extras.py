"""Lazy import of the optional modules, and the error when an extra is not installed."""

import subprocess
import sys

import pytest

import exactknn

for_each_extra = pytest.mark.parametrize(
    ("extra", "package"),
    [
        ("sklearn", "sklearn"),
        ("dask", "distributed"),
        ("langchain", "langchain_core"),
        ("models", "torch"),
    ],
)


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


@for_each_extra
def test_an_optional_module_is_imported_on_first_attribute_access(extra, package):
    pytest.importorskip(package)
    result = run_python(
        "import sys, exactknn\n"
        f"print({{'{package}', 'exactknn.{extra}'}} & set(sys.modules), exactknn.{extra}.__name__)"
    )
    assert result.stdout == f"set() exactknn.{extra}\n", result.stderr


@for_each_extra
def test_a_missing_dependency_error_names_the_extra(extra, package):
    result = run_python(f"import sys, exactknn; sys.modules['{package}'] = None; exactknn.{extra}")
    assert f"pip install 'exactknn[{extra}]'" in result.stderr


def test_other_names_are_not_attributes():
    assert not hasattr(exactknn, "hnsw")
