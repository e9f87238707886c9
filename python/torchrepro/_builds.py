"""Finds and imports the build of the native code that fits this Python and its torch.

A build is a folder with the native program, the extension modules and the C++ library. libtorch has
no stable C++ ABI, so each release of torch needs its own build, which serves both the CPU and the
CUDA wheels of that release. Builds are in the package or in the user's cache.

Every entry point loads this module before any native code. It does not import torch.
"""

import functools
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType

PACKAGE = Path(__file__).parent
SOURCES = PACKAGE / "sources.tar.gz"
# The dispatcher hook needs Dispatcher::getComputedKernelForDispatchKey, which this release added.
OLDEST_TORCH = (2, 9)


class TorchreproError(Exception):
    """Raised when torchrepro cannot do what was asked. The message gives the reason.

    Examples are a capture that cannot be read, an invalid option, and a torch for which there is no
    build. A failure that a replay reproduces is a result, and does not raise this exception.
    """

    __module__ = "torchrepro"


def check_python() -> None:
    """Raises TorchreproError if this is a free-threaded Python."""
    if "t" in sys.abiflags:
        raise TorchreproError(
            f"{sys.executable} is a free-threaded Python, and torchrepro needs the GIL. "
            "Use the ordinary build of Python."
        )


def torch_folder() -> Path:
    """Returns the folder of the torch package without importing torch, which takes seconds."""
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        raise TorchreproError(f"torch is not installed for {sys.executable}")
    return Path(torch.origin).parent


def torch_release(torch: Path) -> tuple[str, str]:
    """Returns torch's version, without a suffix such as "+cu130", and its git commit.

    Raises TorchreproError if the version cannot be read or is too old.
    """
    facts: dict[str, str] = {}
    try:
        exec((torch / "version.py").read_text(), facts)
        release = facts["__version__"].partition("+")[0]
        numbers = tuple(map(int, release.split(".")[:2]))
    except (OSError, KeyError, ValueError) as error:
        raise TorchreproError(f"cannot read the version of the torch in {torch}: {error}") from None
    if numbers < OLDEST_TORCH:
        raise TorchreproError(
            f"{sys.executable} has torch {release}, and torchrepro needs "
            f"{OLDEST_TORCH[0]}.{OLDEST_TORCH[1]} or later"
        )
    return release, facts.get("git_version") or "unknown"


def name_for(torch: Path) -> str:
    """Returns the name of the build for the torch in that folder and for this Python."""
    release, commit = torch_release(torch)
    return f"torch-{release}-{commit[:8]}-python-{sys.version_info[0]}.{sys.version_info[1]}"


def cache() -> Path:
    """Returns torchrepro's cache folder, which may not exist yet."""
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("TORCHREPRO_CACHE") or os.path.join(caches, "torchrepro"))


def folder_in_cache(name: str) -> Path:
    """Returns where the build of that name belongs in the cache.

    The path depends on the sources and the CPU architecture, because several releases of torchrepro
    and several machines may share one home folder.
    """
    import hashlib

    sources = hashlib.sha256(SOURCES.read_bytes()).hexdigest()[:12]
    return cache() / "builds" / f"{sources}-{os.uname().machine}" / name


def existing(name: str) -> Path | None:
    """Returns the folder of the named build, in the package or else in the cache, or None."""
    if (packaged := PACKAGE / "builds" / name).is_dir():
        return packaged
    return cached if (cached := folder_in_cache(name)).is_dir() else None


@functools.cache
def folder() -> Path:
    """Returns the folder of the build to use, or raises an error that says how to make it."""
    check_python()
    torch = torch_folder()
    if found := existing(name_for(torch)):
        return found
    import shlex

    release, commit = torch_release(torch)
    command = shlex.join([sys.executable, "-m", "torchrepro", "build"])
    # The job may use a Python in which torchrepro is not installed.
    if str(PACKAGE.parent) not in sys.path:
        command = shlex.join([sys.executable, str(PACKAGE), "build"])
    raise TorchreproError(
        f"torchrepro has no build for torch {release} (commit {commit[:8]}) with Python "
        f"{sys.version_info[0]}.{sys.version_info[1]}. Making one takes a C++ compiler and some "
        f"minutes, and no root. Run: {command}"
    )


def import_native(name: str) -> ModuleType:
    """Imports the extension module `_native` or `_samples`. Import torch first."""
    # ROCm's torch also calls its device `cuda`, but lacks the CUDA functions that the recorder
    # uses.
    if getattr(sys.modules.get("torch.version"), "hip", None):
        raise TorchreproError(
            f"the torch of {sys.executable} is built for ROCm, which torchrepro does not support"
        )
    sys.modules["torchrepro"].__path__[1:] = [str(folder())]
    try:
        return importlib.import_module(f"torchrepro.{name}")
    except ImportError as error:
        problem = f"the recorder did not load in {sys.executable}: {error}"
        if "libstdc++.so.6: version" in problem:
            problem += (
                ". The compiler has a newer C++ library than this Python loads. Put that library's "
                "folder in LD_LIBRARY_PATH; `${CXX:-c++} -print-file-name=libstdc++.so.6` finds it"
            )
        raise TorchreproError(problem) from None
