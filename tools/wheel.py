"""Leaves in dist/ a wheel for this Python, with a build for each release of torch.

Each torch is downloaded once, and only its headers and three libraries are kept, in the cache.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "python"))
from torchrepro import _build_command, _builds  # noqa: E402

WORK = ROOT / "build" / f"wheel-{sys.implementation.cache_tag}"
PIP = [sys.executable, "-m", "pip"]
TORCH_LIBRARIES = ["libc10.so", "libtorch_cpu.so", "libtorch_python.so"]


def releases() -> list[str]:
    """Lists the supported releases of torch that the index has for this Python, oldest first."""
    listing = subprocess.run(
        [*PIP, "index", "versions", "torch"], check=True, capture_output=True, text=True
    ).stdout
    found = {tuple(map(int, one)) for one in re.findall(r"(\d+)\.(\d+)\.(\d+)", listing)}
    return [".".join(map(str, one)) for one in sorted(found) if one >= _builds.OLDEST_TORCH]


def torch_to_build_against(release: str) -> Path:
    kept = _builds.cache() / f"torch-{release}-{os.uname().machine}"
    if not kept.is_dir():
        kept.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=kept.parent) as folder:
            download = ["download", "-q", "--no-deps", "--only-binary=:all:", "-d", folder]
            subprocess.run([*PIP, *download, f"torch=={release}"], check=True)
            with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
                wanted = ("torch/include/", "torch/version.py")
                wanted += tuple(f"torch/lib/{name}" for name in TORCH_LIBRARIES)
                wheel.extractall(folder, [n for n in wheel.namelist() if n.startswith(wanted)])
            Path(folder, "torch").rename(kept)
    return kept


def compile_builds(prebuilt: Path, wanted: list[str]) -> None:
    shutil.rmtree(prebuilt, ignore_errors=True)
    variables = _build_command.environment_with_tools()
    for number, release in enumerate(wanted, 1):
        print(f"torch {release}, {number} of {len(wanted)}", flush=True)
        options = [
            f"-DTORCH_ROOT={torch_to_build_against(release)}",
            f"-DTORCHREPRO_PACKAGES={WORK / 'packages'}",
            "-DTORCHREPRO_SYSTEM_PACKAGES=OFF",
        ]
        _build_command.compile_into(prebuilt, ROOT, WORK / release, options, variables)


def pack(prebuilt: Path, dist: Path) -> None:
    """Builds the wheel. auditwheel checks its libraries, and gives it the oldest manylinux tag."""
    with tempfile.TemporaryDirectory() as folder:
        option = f"--config-settings=cmake.define.TORCHREPRO_PREBUILT={prebuilt}"
        subprocess.run([*PIP, "wheel", "-q", "--no-deps", option, "-w", folder, ROOT], check=True)
        repair = [sys.executable, "-m", "auditwheel", "repair", "-w", str(dist)]
        repair += [f"--exclude={name}" for name in TORCH_LIBRARIES]
        subprocess.run([*repair, *Path(folder).glob("*.whl")], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="make wheel", description=__doc__)
    parser.add_argument("releases", nargs="*", help="TORCH: such as 2.11.0 (default: all)")
    parser.add_argument("--dist", type=Path, default=ROOT / "dist", help="where the wheel goes")
    parser.add_argument("--into", type=Path, help="leave the builds in this folder, with no wheel")
    parser.add_argument("--list", action="store_true", help="only print the releases")
    arguments = parser.parse_args()
    try:
        wanted = arguments.releases or releases()
        if arguments.list:
            print(*wanted, sep="\n")
            return
        compile_builds(arguments.into or WORK / "prebuilt", wanted)
        if not arguments.into:
            pack(WORK / "prebuilt", arguments.dist)
    except (_builds.TorchreproError, subprocess.CalledProcessError) as problem:
        sys.exit(f"make wheel: {problem}")


if __name__ == "__main__":
    main()
