"""Installation instructions for the warning and the error about a missing C++ core."""

import json

from exactknn._runtime.fork import import_lazily
from exactknn._runtime.system import describe_build_tools


def describe_core_installation() -> str:
    installer, source = _get_install_source()
    # Without these options, the installer keeps the current install or reuses its cached wheel.
    command = f"{installer} install --force-reinstall --no-deps --no-cache-dir {source or '.'}"
    return (
        f"To get the core, install {describe_build_tools()}, set "
        "EXACTKNN_REQUIRE_CORE=1 so that a failed build reports its error, and "
        f"{'run' if source else 'in a clone run'}: {command}"
    )


def _get_install_source() -> tuple[str, str | None]:
    """Return the installer command and the arguments that reinstall from the same source.

    The source comes from the install's PEP 610 record. It is None if it is unknown or a wheel.
    """
    metadata = import_lazily("importlib.metadata")
    try:
        distribution = metadata.distribution("exactknn")
    except metadata.PackageNotFoundError:
        return "pip", None
    installer = "uv pip" if (distribution.read_text("INSTALLER") or "").strip() == "uv" else "pip"
    record = json.loads(distribution.read_text("direct_url.json") or "{}")
    url = record.get("url")
    if url is None or url.endswith(".whl"):  # Reinstalling a wheel would not build the core.
        return installer, None
    if vcs := record.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if subdirectory := record.get("subdirectory"):
        url += f"#subdirectory={subdirectory}"
    editable = record.get("dir_info", {}).get("editable")
    return installer, f'-e "{url}"' if editable else f'"{url}"'
