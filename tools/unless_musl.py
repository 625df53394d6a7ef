"""A dynamic-metadata provider for dependencies that a musl wheel omits.

No environment marker distinguishes musl from glibc, so the build has to decide.
"""

from collections.abc import Mapping
from typing import Any

from packaging import tags


def dynamic_metadata(settings: Mapping[str, Any], project: object) -> dict[str, list[str]]:
    is_musl = any(tag.startswith("musllinux") for tag in tags.platform_tags())
    return {"dependencies": [] if is_musl else settings["dependencies"]}


def dynamic_wheel(settings: object) -> dict[str, bool]:
    """Marks the dependencies as dynamic, since an sdist may be built on another system."""
    return {"dependencies": True}
