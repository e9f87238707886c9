"""Compiles simcuda for the installed torch, and prints the path of the library to preload.

Only the sources that have changed are compiled again.
"""

import fcntl
import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
TORCH = Path(importlib.util.find_spec("torch").origin).parent
NVIDIA = TORCH.parent / "nvidia"

# The libraries that are replaced, each with its status for "not supported".
REPLACED = {
    "cudart": 801,
    "cublas": 15,
    "cublasLt": 15,
    "cudnn": 3000,
    "cufft": 16,
    "cusolver": 9,
    "cusparse": 10,
    "nvrtc": 11,
}
# These libraries come with the driver, so there is no real copy to read the exports from. Each maps
# to the functions that torch needs to exist.
DRIVER_LIBRARIES = {
    "libcuda.so.1": [],
    "libnvidia-ml.so.1": [
        "nvmlDeviceGetNvLinkRemoteDeviceType",
        "nvmlDeviceGetNvLinkRemotePciInfo_v2",
        "nvmlSystemGetCudaDriverVersion_v2",
    ],
}


def run(*command: object) -> str:
    return subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.PIPE
    ).stdout.decode()


def include_flags() -> list[str]:
    folders = [TORCH / "include", *NVIDIA.glob("cu*/include")]
    # The wheels lack crt/, which the runtime's header needs. Triton and the toolkit both have it.
    folders.append(TORCH.parent / "triton/backends/nvidia/include")
    if nvcc := shutil.which("nvcc"):
        folders.append(Path(nvcc).parent.parent / "include")
    return [f"-isystem{folder}" for folder in folders]


def compile_folder(name: str, out: Path) -> list[Path]:
    folder = SOURCES / name
    headers = {*folder.glob("*.h"), SOURCES / "runtime/hooks.h"}
    shared = "".join(path.read_text() for path in sorted(headers))
    objects = []
    for source in sorted(folder.glob("*.cpp")):
        target = out / f"{source.stem}-{digest(shared + source.read_text())}.o"
        if not target.exists():
            run("g++", "-std=c++20", "-fPIC", "-c", *include_flags(), source, "-o", out / "new.o")
            (out / "new.o").rename(target)
        objects.append(target)
    return objects


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def exported_functions(library: Path) -> dict[str, str]:
    """Maps each exported C function to its symbol version, or to "" if it has none."""
    listing = run("nm", "-D", "--defined-only", library)
    return dict(re.findall(r" T (_*(?:cu|nv)\w+)(?:@@(\S+))?$", listing, re.MULTILINE))


def stub_library(
    out: Path, soname: str, missing: list[str], status: int, versions: set[str]
) -> Path:
    """Builds a library that the loader takes for the real one.

    The `missing` functions become stubs that return `status`. libsimruntime.so defines the rest.
    """
    lines = ["void simcuda_unsupported(const char*);"]
    for name in missing:
        if re.search("(Error|Status)(String|Name)$", name):
            lines.append(f'const char* {name}() {{ return "not simulated"; }}')
        else:
            lines.append(f'int {name}() {{ simcuda_unsupported("{name}"); return {status}; }}')
    (out / "stubs.c").write_text("\n".join(lines))
    (out / "stubs.map").write_text("".join(f"{v} {{ *; }};" for v in versions) or "{ *; };")
    # The file is not named libcudart.so: if torch sees that name mapped, it loads NVIDIA's real
    # libraries by their paths.
    target = out / soname.replace("libcudart", "cudart")
    flags = [f"-Wl,-soname,{soname},--version-script,{out / 'stubs.map'}"]
    link(out, target, ["-xc", out / "stubs.c", "-xnone", *flags, "-lsimruntime"])
    if not (out / soname).exists():
        (out / soname).symlink_to(target.name)
    return target


def link(out: Path, target: Path, inputs: list[object]) -> None:
    flags = ["-shared", "-fPIC", f"-L{out}", "-Wl,--no-as-needed,-rpath,$ORIGIN"]
    run("g++", *flags, *inputs, "-o", out / "new.so")
    (out / "new.so").rename(target)


def link_all(out: Path, runtime: list[Path], kernels: list[Path]) -> None:
    link(out, out / "libsimruntime.so", [*runtime, "-Wl,-soname,libsimruntime.so"])
    simulated = exported_functions(out / "libsimruntime.so")
    libraries = [
        stub_library(out, name, stubs, 3, set()) for name, stubs in DRIVER_LIBRARIES.items()
    ]
    for name, status in REPLACED.items():
        real = next(NVIDIA.glob(f"*/lib/lib{name}.so.*"))
        functions = exported_functions(real)
        missing = [function for function in functions if function not in simulated]
        libraries.append(
            stub_library(out, real.name, missing, status, set(functions.values()) - {""})
        )
    link(out, out / "libsimcuda.so", ["-lsimruntime", *libraries])
    torch = [f"-L{TORCH / 'lib'}", "-lc10", "-lc10_cuda", "-ltorch_cpu"]
    link(out, out / "libsimkernels.so", [*kernels, "-lsimruntime", *torch])


def library() -> Path:
    """Builds whatever is out of date, and returns the library to put in LD_PRELOAD."""
    parent = Path(os.environ.get("SIMCUDA_BUILD", SOURCES.parents[1] / "build"))
    out = parent / f"simcuda-{digest(str(TORCH) + (TORCH / 'version.py').read_text())}"
    out.mkdir(parents=True, exist_ok=True)
    with open(out / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        runtime, kernels = compile_folder("runtime", out), compile_folder("kernels", out)
        stamp, linked = digest(f"{runtime}{kernels}{Path(__file__).read_text()}"), out / "linked"
        if not linked.exists() or linked.read_text() != stamp:
            link_all(out, runtime, kernels)
            linked.write_text(stamp)
        for source in (SOURCES / "python").glob("*.py"):
            if (
                not (out / source.name).exists()
                or (out / source.name).read_text() != source.read_text()
            ):
                shutil.copyfile(source, out / "new.py")
                (out / "new.py").rename(out / source.name)
    return out / "libsimcuda.so"


if __name__ == "__main__":
    print(library())
