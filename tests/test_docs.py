"""Runs the Python blocks of the manual, and the examples in the package's docstrings."""

import contextlib
import doctest
import importlib.util
import io
import re
import sys
import warnings
from importlib.machinery import SourceFileLoader
from pathlib import Path

import pytest
from support import run_isolated

import exactknn

ROOT = Path(__file__).parents[1]
PACKAGE = Path(exactknn.__file__).parent
CODE_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
IMPORTED_PACKAGE = re.compile(r"^(?:from|import) (\w+)", re.MULTILINE)

# If a page or a docstring needs one of these and it is not installed, its test is skipped.
OPTIONAL_PACKAGES = {
    "dask",
    "distributed",
    "joblib",
    "langchain_core",
    "safetensors",
    "scipy",
    "sklearn",
    "torch",
}
# A block that imports one of these is a recipe. It is a test of its own, so that it can be skipped
# without the rest of its page. No other block may depend on it.
RECIPE_PACKAGES = {"datasets", "scanpy", "sentence_transformers", "umap"}


def read_blocks(page):
    """The Python blocks of a page, each padded with blank lines to keep its line numbers."""
    text = Path(page).read_text("utf-8")
    return [
        "\n" * text.count("\n", 0, match.start(1)) + match[1] for match in CODE_BLOCK.finditer(text)
    ]


def get_recipe_packages(block):
    return sorted(RECIPE_PACKAGES.intersection(IMPORTED_PACKAGE.findall(block)))


def exclude_recipes(blocks):
    return [block for block in blocks if not get_recipe_packages(block)]


PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if read_blocks(page)
]
RECIPES = [
    pytest.param(page, block_index, packages, id="-".join([page.name, *packages]))
    for page in PAGES
    for block_index, block in enumerate(read_blocks(page))
    if (packages := get_recipe_packages(block))
]
MODULES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


@contextlib.contextmanager
def skip_without_optional_packages():
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in OPTIONAL_PACKAGES:
            raise
        pytest.skip(f"needs {error.name}")


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_blocks(page, blocks):
    """Runs ``blocks`` in one new module, which is importable so that its classes can be pickled."""
    name = "manual_page"
    # A traceback through a module with no loader emits a warning.
    spec = importlib.util.spec_from_loader(name, SourceFileLoader(name, str(page)))
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        for block in blocks:
            exec(compile(block, page, "exec"), vars(module))
    finally:
        del sys.modules[name]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_code_blocks_run(page):
    with skip_without_optional_packages():
        run_blocks(page, exclude_recipes(read_blocks(page)))


def run_recipe(page, block_index):
    blocks = read_blocks(page)
    # Any other warning is an error. The UMAP recipe documents the first of these.
    warnings.filterwarnings("ignore", r"precomputed_knn\[2\]", UserWarning)
    warnings.filterwarnings("ignore", ".*multiple Py_tp_", DeprecationWarning)  # transformers
    with contextlib.redirect_stderr(io.StringIO()):  # Progress bars
        run_blocks(page, [*exclude_recipes(blocks[:block_index]), blocks[block_index]])


@pytest.mark.parametrize(("page", "block_index", "packages"), RECIPES)
def test_recipe_runs(page, block_index, packages):
    for package in packages:
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"needs {package}")
    # These packages start thread pools and change global settings, so they get their own process.
    run_isolated(run_recipe, str(page), block_index)


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples_pass(name):
    with skip_without_optional_packages():
        module = importlib.import_module(name)
    failure_count, example_count = doctest.testmod(module, verbose=False)
    assert example_count > 0
    assert failure_count == 0
