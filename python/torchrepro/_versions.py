"""libtorch has no stable C++ ABI, so the native code works only with the torch it was built for."""

import runpy
import sys
from pathlib import Path

from . import _build


def version_in(torch_folder: Path) -> str:
    return str(runpy.run_path(str(torch_folder / "version.py"))["__version__"])


def mismatch(torch_version: str) -> str | None:
    """Says why this build cannot be used by this Python and that torch, if it cannot."""
    found = f"Python {sys.version_info[0]}.{sys.version_info[1]} with torch {torch_version}"
    built = f"Python {_build.PYTHON_VERSION} with torch {_build.TORCH_VERSION}"
    if found == built:
        return None
    return (
        f"{sys.executable} is {found}, but torchrepro was built for {built}. "
        f"In torchrepro's source folder, run: {sys.executable} -m pip install "
        "scikit-build-core && "
        f"{sys.executable} -m pip install --no-build-isolation --force-reinstall --no-deps ."
    )
