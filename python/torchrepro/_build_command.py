"""Implements `torchrepro build`, which compiles the native code for this Python's torch.

__main__.py loads this module for that command, which puts the build into the user's cache.
tools/wheel.py uses it to compile the builds that a wheel carries.
"""

import argparse
import fcntl
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import _builds
from ._builds import TorchreproError

_TOOLS = ["cmake", "ninja", "py-rattler"]


def _print_status(text: str) -> None:
    print(f"torchrepro: {text}", file=sys.stderr, flush=True)


def _installer(scratch: Path) -> list[str] | None:
    """Returns the start of a command that installs packages for this Python, or None.

    Environments that uv has made lack pip, so there are two alternatives to it.
    """
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip", "install"]
    if uv := shutil.which("uv"):
        return [uv, "pip", "install", "--python", sys.executable]
    # With --root, Python's bundled pip is installed outside the user's environment.
    subprocess.run([sys.executable, "-m", "ensurepip", "--root", scratch], capture_output=True)
    pip = next(scratch.glob("**/pip/__main__.py"), None)
    return [sys.executable, str(pip.parent), "install"] if pip else None


def _install_tools(folder: Path) -> bool:
    """Installs the tools into `folder`, which appears only when complete. Returns success."""
    partial = folder.with_name(f"{folder.name}.{os.getpid()}")
    with tempfile.TemporaryDirectory() as scratch:
        installer = _installer(Path(scratch))
        options = ["-q", "--upgrade", "--target", str(partial), *_TOOLS]
        if installer is None or subprocess.run([*installer, *options]).returncode != 0:
            return False
    shutil.move(partial, folder)
    return True


def environment_with_tools() -> dict[str, str]:
    """Returns environment variables under which CMake, ninja and py-rattler can be found.

    If one of the tools is missing, all three are installed into the user's cache.
    """
    tools = _builds.cache() / f"tools-{sys.implementation.cache_tag}-{os.uname().machine}"
    is_complete = shutil.which("cmake") and shutil.which("ninja")
    if is_complete and importlib.util.find_spec("rattler"):
        return dict(os.environ)
    if not tools.is_dir():
        _print_status(f"installing CMake, ninja and py-rattler into {tools}")
        if not _install_tools(tools) and not is_complete:
            raise TorchreproError(
                "the build needs CMake and ninja, and they could not be installed. Install these "
                f"packages for {sys.executable}, and try again: {' '.join(_TOOLS)}"
            )
    paths = {"PATH": tools / "bin", "PYTHONPATH": tools}
    return dict(os.environ) | {
        name: os.pathsep.join(filter(None, [str(path), os.environ.get(name)]))
        for name, path in paths.items()
    }


def compile_into(
    prefix: Path, sources: Path, work: Path, options: Sequence[str], variables: Mapping[str, str]
) -> None:
    """Configures and compiles the sources in `work`, and installs PREFIX/torchrepro/builds/NAME."""
    python = f"-DPython_EXECUTABLE={sys.executable}"
    for arguments in [
        ["-S", sources, "-B", work, "-GNinja", "-DCMAKE_BUILD_TYPE=Release", python, *options],
        ["--build", work],
        ["--install", work, "--strip", "--component", "build", "--prefix", prefix],
    ]:
        command = ["cmake", *map(str, arguments)]
        if subprocess.run(command, env=variables, stdout=sys.stderr).returncode:
            raise TorchreproError("the build failed, for the reason above")


def _build(name: str, torch: Path) -> Path:
    """Compiles the package's sources into the cache, and returns the new build's folder."""
    target = _builds.folder_in_cache(name)
    # The work folder stays until the build has succeeded, so that an interrupted build can resume.
    work = target.with_name(f"{name}.work")
    target.parent.mkdir(parents=True, exist_ok=True)
    with open(target.with_name(f"{name}.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # All ranks of a job may run this command at once.
        if target.is_dir():
            return target
        variables = environment_with_tools()
        sources = work / "sources"
        sources.mkdir(parents=True, exist_ok=True)
        unpack = ["cmake", "-E", "tar", "xf", str(_builds.SOURCES)]
        subprocess.run(unpack, cwd=sources, env=variables, check=True)
        compile_into(work, sources, work / "objects", [f"-DTORCH_ROOT={torch}"], variables)
        (work / "torchrepro" / "builds" / name).rename(target)
        shutil.rmtree(work)
    return target


def run(arguments: Sequence[str]) -> None:
    """Runs the command with the arguments that follow the word `build`."""
    argparse.ArgumentParser(
        prog="torchrepro build",
        description="Compile torchrepro for this Python's torch, unless it has a build for it. "
        "Needs a C++20 compiler, and no root. The build goes into ~/.cache/torchrepro, or "
        "$TORCHREPRO_CACHE.",
    ).parse_args(arguments)
    _builds.check_python()
    torch = _builds.torch_folder()
    name = _builds.name_for(torch)
    if found := _builds.existing(name):
        _print_status(f"there is a build for this torch already: {found}")
        return
    if not (os.environ.get("CXX") or any(map(shutil.which, ["c++", "g++", "clang++"]))):
        raise TorchreproError("the build needs a C++ compiler: put one on PATH, or name it in CXX")
    try:
        _print_status(f"built: {_build(name, torch)}")
    except (OSError, subprocess.CalledProcessError) as error:
        raise TorchreproError(f"the build failed: {error}") from None
    except KeyboardInterrupt:
        _print_status("stopped. Run the same command again to continue")
        sys.exit(130)
    # Load the new build, so that a problem shows here and not when a job starts.
    importlib.import_module("torch")
    _builds.import_native("_native")
