"""libtorch has no stable C++ ABI, so the native code works only with the torch it was built for."""

import runpy
import sys
from pathlib import Path

from . import _build


def version_in(torch_folder: Path) -> str:
    return str(runpy.run_path(str(torch_folder / "version.py"))["__version__"])


def _source() -> str:
    """What pip installed us from, if it can build from that again, or else where we were built."""
    import json

    for record in Path(__file__).parents[1].glob("torchrepro-*.dist-info/direct_url.json"):
        origin = json.loads(record.read_text())
        if repository := origin.get("vcs_info"):
            return f"{repository['vcs']}+{origin['url']}@{repository['commit_id']}"
        if not origin["url"].endswith(".whl"):
            return str(origin["url"])
    return _build.SOURCE


def mismatch(torch_version: str) -> str | None:
    """Says why this build cannot be used by this Python and that torch, if it cannot."""
    if "t" in sys.abiflags:
        return (
            f"{sys.executable} is a free-threaded Python, and torchrepro counts on the GIL. "
            "Use the ordinary build of Python."
        )
    found = f"Python {sys.version_info[0]}.{sys.version_info[1]} with torch {torch_version}"
    built = f"Python {_build.PYTHON_VERSION} with torch {_build.TORCH_VERSION}"
    if found == built:
        return None
    import shlex

    install = f"{shlex.quote(sys.executable)} -m pip install"
    return (
        f"{sys.executable} is {found}, but torchrepro was built for {built}. To build it again, "
        f"run: {install} scikit-build-core && {install} --no-build-isolation --no-cache-dir "
        f"--force-reinstall --no-deps {shlex.quote(_source())}"
    )
