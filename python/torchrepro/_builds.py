"""Chooses the build of the native code that fits this Python and its torch.

libtorch has no stable C++ ABI, so there is one build for each release of torch. It serves that
release's CPU and CUDA wheels alike. Builds lie in the package, or in the user's cache.
"""

import functools
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType

PACKAGE = Path(__file__).parent
SOURCES = PACKAGE / "sources.tar.gz"
# The first with Dispatcher::getComputedKernelForDispatchKey, on which the recorder's tap stands.
OLDEST_TORCH = (2, 9)


class TorchreproError(Exception):
    """A file that cannot be read, a bad option, or an installation that cannot work."""

    __module__ = "torchrepro"


def check_python() -> None:
    if "t" in sys.abiflags:
        raise TorchreproError(
            f"{sys.executable} is a free-threaded Python, and torchrepro counts on the GIL. "
            "Use the ordinary build of Python."
        )


def torch_folder() -> Path:
    # Importing torch takes seconds, and finding it does not.
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        raise TorchreproError(f"torch is not installed for {sys.executable}")
    return Path(torch.origin).parent


def torch_release(torch: Path) -> tuple[str, str]:
    """The version without a suffix such as "+cu130", and the commit that it was built from."""
    facts: dict[str, str] = {}
    try:
        exec((torch / "version.py").read_text(), facts)
        release = facts["__version__"].partition("+")[0]
        numbers = tuple(map(int, release.split(".")[:2]))
    except (OSError, KeyError, ValueError) as error:
        raise TorchreproError(f"cannot tell the version of the torch in {torch}: {error}") from None
    if numbers < OLDEST_TORCH:
        raise TorchreproError(
            f"{sys.executable} has torch {release}, and torchrepro needs "
            f"{OLDEST_TORCH[0]}.{OLDEST_TORCH[1]} or later"
        )
    return release, facts.get("git_version") or "unknown"


def name_for(torch: Path) -> str:
    release, commit = torch_release(torch)
    return f"torch-{release}-{commit[:8]}-python-{sys.version_info[0]}.{sys.version_info[1]}"


def cache() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("TORCHREPRO_CACHE") or os.path.join(caches, "torchrepro"))


def folder_in_cache(name: str) -> Path:
    """Apart from those of other sources, and of other machines that share this home folder."""
    import hashlib

    sources = hashlib.sha256(SOURCES.read_bytes()).hexdigest()[:12]
    return cache() / "builds" / f"{sources}-{os.uname().machine}" / name


def existing(name: str) -> Path | None:
    if (packaged := PACKAGE / "builds" / name).is_dir():
        return packaged
    return cached if (cached := folder_in_cache(name)).is_dir() else None


@functools.cache
def folder() -> Path:
    """That of the build to use. If there is none, the error says how to get one."""
    check_python()
    torch = torch_folder()
    if found := existing(name_for(torch)):
        return found
    import shlex

    release, commit = torch_release(torch)
    command = shlex.join([sys.executable, "-m", "torchrepro", "build"])
    # A job's Python may be one that torchrepro is not installed in.
    if str(PACKAGE.parent) not in sys.path:
        command = shlex.join([sys.executable, str(PACKAGE), "build"])
    raise TorchreproError(
        f"torchrepro has no build for torch {release} (commit {commit[:8]}) with Python "
        f"{sys.version_info[0]}.{sys.version_info[1]}. Making one takes a C++ compiler and some "
        f"minutes, and no root. Run: {command}"
    )


def import_native(name: str) -> ModuleType:
    """Imports a native module of the build to use. torch must have been imported."""
    # ROCm's torch calls its device `cuda` too, but has none of the functions that save its values.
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
                ". Its compiler has a newer C++ library than this Python loads. Put that one's "
                "folder in LD_LIBRARY_PATH; `${CXX:-c++} -print-file-name=libstdc++.so.6` finds it"
            )
        raise TorchreproError(problem) from None
