"""Installs that lack the core or Numba, and what a wheel requires on each platform."""

import json
import runpy
import sys
import tomllib
from pathlib import Path

import pytest
from packaging import tags
from packaging.requirements import Requirement

from exactknn import NearestNeighbor, available_backends, knn
from exactknn._backends import choice
from exactknn._backends.advice import describe_core_installation
from exactknn._cli import main

ROOT = Path(__file__).parents[2]
REINSTALL_COMMAND = "install --force-reinstall --no-deps --no-cache-dir"

needs_core = pytest.mark.skipif("portable" not in available_backends(), reason="needs the core")
needs_numba = pytest.mark.skipif("numba" not in available_backends(), reason="needs Numba")


@pytest.fixture
def hide_modules(monkeypatch):
    """Hides modules, as if they were not installed."""

    def clear_caches():
        for cached_function in (choice._import_core, choice._get_default_name, available_backends):
            cached_function.cache_clear()

    def hide(*names):
        for name in names:
            monkeypatch.setitem(sys.modules, name, None)
        clear_caches()

    for name in ("EXACTKNN_BACKEND", "EXACTKNN_REQUIRE_CORE"):
        monkeypatch.delenv(name, raising=False)
    yield hide
    clear_caches()


@pytest.mark.parametrize("value", ["1", "true", "ON"])
def test_missing_required_core_raises_import_error(hide_modules, monkeypatch, capsys, value):
    hide_modules("exactknn._core")
    monkeypatch.setenv("EXACTKNN_REQUIRE_CORE", value)
    for backend in (None, "numba"):
        with pytest.raises(ImportError, match=f"EXACTKNN_REQUIRE_CORE is set.*{REINSTALL_COMMAND}"):
            knn([[1]], [1], backend=backend)
    assert main(["info"]) == 1
    assert REINSTALL_COMMAND in capsys.readouterr().err


@needs_numba
@pytest.mark.parametrize("value", ["", "0", "False", "off"])
def test_missing_optional_core_warns_and_selects_numba(hide_modules, monkeypatch, value):
    hide_modules("exactknn._core")
    monkeypatch.setenv("EXACTKNN_REQUIRE_CORE", value)
    with pytest.warns(RuntimeWarning, match=REINSTALL_COMMAND):
        assert choice.choose_backend(None).name == "numba"


@needs_core
def test_the_core_runs_without_numba(hide_modules, monkeypatch):
    hide_modules("numba")
    monkeypatch.setenv("EXACTKNN_REQUIRE_CORE", "1")
    assert available_backends()[-1] == "portable"
    assert knn([[1], [5]], [4], 1, "l2").ids.tolist() == [1]
    with pytest.raises(ValueError, match="pip install numba"):
        NearestNeighbor([[1]], backend="numba")


def test_error_without_any_backend_gives_the_install_command(hide_modules):
    hide_modules("exactknn._core", "numba")
    assert available_backends() == ()
    with pytest.raises(ImportError, match=f"neither is Numba.*{REINSTALL_COMMAND}"):
        NearestNeighbor([[1]])


@pytest.mark.parametrize(
    ("platform", "tool"),
    [("win32", "Clang tools"), ("darwin", "xcode-select"), ("linux", "Python's headers")],
)
def test_the_instructions_name_the_build_tools_of_the_platform(monkeypatch, platform, tool):
    describe_core_installation()  # Its imports must see the real platform.
    monkeypatch.setattr(sys, "platform", platform)
    assert tool in describe_core_installation()


@pytest.mark.parametrize(
    ("installer", "direct_url", "expected_suffix"),
    [
        (
            "pip",
            {"url": "file:///knn", "vcs_info": {"vcs": "git", "commit_id": "0a1b"}},
            f'and run: pip {REINSTALL_COMMAND} "git+file:///knn@0a1b"',
        ),
        (
            "uv",
            {"url": "file:///all.tar.gz", "archive_info": {}, "subdirectory": "knn"},
            f'and run: uv pip {REINSTALL_COMMAND} "file:///all.tar.gz#subdirectory=knn"',
        ),
        ("pip", {"url": "file:///knn", "dir_info": {"editable": True}}, ' -e "file:///knn"'),
        ("pip", {"url": "file:///knn.whl"}, f"in a clone run: pip {REINSTALL_COMMAND} ."),
        ("pip", None, f"in a clone run: pip {REINSTALL_COMMAND} ."),
    ],
)
def test_the_instructions_name_the_source_of_the_install(
    tmp_path, monkeypatch, installer, direct_url, expected_suffix
):
    dist_info = tmp_path / "exactknn-1.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text("Name: exactknn\nVersion: 1\n")
    (dist_info / "INSTALLER").write_text(f"{installer}\n")
    if direct_url:
        (dist_info / "direct_url.json").write_text(json.dumps(direct_url))
    monkeypatch.syspath_prepend(tmp_path)
    assert describe_core_installation().endswith(expected_suffix)


@pytest.mark.parametrize(
    ("tag", "system", "machine", "python", "is_required"),
    [
        ("manylinux_2_28_x86_64", "linux", "x86_64", "3.15", True),
        ("manylinux_2_28_aarch64", "linux", "aarch64", "3.15", True),
        ("manylinux_2_28_x86_64", "linux", "x86_64", "3.16", False),
        ("musllinux_1_2_x86_64", "linux", "x86_64", "3.15", False),
        ("macosx_14_0_arm64", "darwin", "arm64", "3.15", True),
        ("macosx_14_0_x86_64", "darwin", "x86_64", "3.15", False),
        ("win_amd64", "win32", "AMD64", "3.15", True),
    ],
)
def test_numba_is_required_only_where_it_has_wheels(
    monkeypatch, tag, system, machine, python, is_required
):
    monkeypatch.setattr(tags, "platform_tags", lambda: [tag])
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    (settings,) = pyproject["tool"]["dynamic-metadata"]
    provider = runpy.run_path(str(ROOT / "tools/unless_musl.py"))["dynamic_metadata"]
    dependencies = pyproject["project"]["dependencies"] + provider(settings, {})["dependencies"]
    environment = {"sys_platform": system, "platform_machine": machine, "python_version": python}
    required_names = [
        requirement.name
        for requirement in map(Requirement, dependencies)
        if not requirement.marker or requirement.marker.evaluate(environment)
    ]
    assert required_names.count("numba") == is_required
