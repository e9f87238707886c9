"""A wheel installs and works in a fresh environment, and the README shows the real output."""

import json
import os
import re
import shlex
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
import torch
from product import BIN, BUILD, TESTS, TORCH, Product

ROOT = TESTS.parent
RELEASE = torch.__version__.partition("+")[0]
JOB = "import torch\ntorch.zeros(3)[torch.tensor([7])]"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    product = Product(tmp_path_factory.mktemp("wheel"))
    # The wheel reuses the build folder, so that nothing is compiled again.
    options = ["--no-index", "--no-deps", "--no-build-isolation", f"-Cbuild-dir={BUILD}"]
    built = product.run(sys.executable, "-m", "pip", "-q", "wheel", *options, ROOT)
    assert built.returncode == 0, built.stderr
    return next(product.folder.glob("*.whl"))


@pytest.fixture
def packages(product, wheel):
    """Returns the site-packages of a new environment, which has the wheel and the tests' torch."""
    product.run(sys.executable, "-m", "venv", "--without-pip", "fresh")
    fresh = product.folder / "fresh"
    pip = [sys.executable, "-m", "pip", "--python", fresh / "bin" / "python"]
    assert product.run(*pip, "install", "--no-index", "--no-deps", wheel).returncode == 0
    (packages,) = fresh.glob("lib/*/site-packages")
    (packages / "real_torch.pth").write_text(str(TORCH.parent))
    product.env["PATH"] = f"{fresh / 'bin'}{os.pathsep}{os.defpath}"
    product.env["TORCHREPRO_CACHE"] = str(product.folder / "cache")
    return packages


def pretend_torch(packages, version, commit=torch.version.git_version):
    """Installs a fake torch package that has the real libraries but another version."""
    (packages / "torch").mkdir(exist_ok=True)
    (packages / "torch" / "__init__.py").write_text("from .version import __version__")
    (packages / "torch" / "version.py").write_text(
        f"__version__ = {version!r}\ngit_version = {commit!r}"
    )
    if not (packages / "torch" / "lib").exists():
        (packages / "torch" / "lib").symlink_to(TORCH / "lib")


def test_wheel_runs_the_main_job_without_the_build_dependencies(product, packages):
    product.record_code(JOB)
    assert product.json("minimize", "out")["script_confirmed"]
    (program,) = packages.glob("torchrepro/builds/*/bin/torchrepro")
    needed = product.run("readelf", "-d", program).stdout
    assert "libtorch_cpu" in needed
    assert not re.search("capnp|libkj|zstd|libarchive", needed)
    assert str(BUILD) not in needed


def test_sources_call_only_what_glibc_2_28_has(product):
    """Releases are built against glibc 2.28, and so is a user's build on RHEL 8."""
    libc = product.run("cc", "-print-file-name=libc.so.6").stdout.strip()
    exported = re.findall(r"(\w+)@+GLIBC_2\.(\d+)", product.run("nm", "-D", libc).stdout)
    newer = {name for name, _ in exported} - {name for name, minor in exported if int(minor) <= 28}
    # An older glibc provides these functions under other names, or from other libraries.
    chosen_by_headers = r"__\w+|[fl]?stat(at)?(64)?|pthread_\w+_clock\w+"
    objects = BUILD.glob("**/CMakeFiles/*.dir/**/*.o")
    called = set(product.run("nm", "--undefined-only", *objects).stdout.split())
    assert "memfd_create" in called
    assert not {name for name in called & newer if not re.fullmatch(chosen_by_headers, name)}


def test_build_is_chosen_by_release_and_commit_and_not_by_suffix(product, packages):
    pretend_torch(packages, f"{RELEASE}+cpu")
    assert product.run("torchrepro", "--version").returncode == 0
    assert "there is a build for this torch already" in product.run("torchrepro", "build").stderr

    python = product.folder / "fresh" / "bin" / "python"
    for version, commit in [(RELEASE, "0" * 40), ("2.99.0", torch.version.git_version)]:
        pretend_torch(packages, version, commit)
        rejected = product.run("torchrepro", "--version")
        assert rejected.returncode == 2
        assert f"no build for torch {version} (commit {commit[:8]})" in rejected.stderr
        assert rejected.stderr.endswith(f"Run: {python} -m torchrepro build\n")
        assert product.run("python", "-c", "import torch, torchrepro").returncode == 0


def test_build_goes_into_the_cache_and_serves_only_its_own_sources(product, packages):
    # Compiling takes minutes, so the test replaces the sources with a CMake project that installs a
    # finished build. That project fails until the folder `finished` exists.
    (build,) = packages.glob("torchrepro/builds/*")
    finished = product.folder / "finished"
    aside = build.rename(product.folder / "aside")
    (product.folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(copy NONE)\n"
        f"add_custom_target(compile ALL test -d {finished})\n"
        f"install(DIRECTORY {finished}/ DESTINATION torchrepro/builds/{build.name}"
        " USE_SOURCE_PERMISSIONS COMPONENT build)"
    )
    with tarfile.open(packages / "torchrepro" / "sources.tar.gz", "w:gz") as archive:
        archive.add(product.folder / "CMakeLists.txt", "CMakeLists.txt")
    product.env["PATH"] += f"{os.pathsep}{BIN.parent / 'shared' / 'bin'}"

    failed = product.run("torchrepro", "build")
    assert (failed.returncode, "the build failed" in failed.stderr) == (2, True)
    assert "torchrepro has no build" in product.run("torchrepro", "--version").stderr

    shutil.copytree(aside, finished)
    (finished / "_native.so").write_text("")
    broken = product.run("torchrepro", "build")
    assert (broken.returncode, "the recorder did not load" in broken.stderr) == (2, True)
    shutil.rmtree(product.folder / "cache" / "builds")
    shutil.rmtree(finished)

    aside.rename(finished)
    built = product.run("torchrepro", "build")
    assert (built.returncode, built.stdout, "[1/1]" in built.stderr) == (0, "", True)
    assert f"built: {product.folder / 'cache'}" in built.stderr
    product.record_code(JOB)
    assert product.failure("out")["value"] == 7

    with open(packages / "torchrepro" / "sources.tar.gz", "ab") as sources:
        sources.write(b"\0")
    assert "torchrepro has no build" in product.run("torchrepro", "replay", "out").stderr


@pytest.mark.parametrize("library", ["libstdc++.so.6", "libm.so.6"])
def test_build_that_needs_a_newer_library_says_so(product, packages, library):
    (module,) = packages.glob("torchrepro/builds/*/_native.so")
    (product.folder / "versions").write_text("NEWER_1 { newer; };")
    (product.folder / "library.c").write_text("int newer;")
    (product.folder / "module.c").write_text("extern int newer; int *use = &newer;")
    options = f"-Wl,--version-script=versions,-soname,{library}"
    product.run("cc", "-shared", "-fPIC", "library.c", options, "-o", "newer.so")
    product.run("cc", "-shared", "-fPIC", "module.c", "newer.so", "-o", module)

    recorded = product.record("python", "-c", "import torch; print(1)")
    assert (recorded.returncode, recorded.stdout) == (0, "1\n")
    block = product.run("python", "-c", "import torchrepro\nwith torchrepro.record(): pass")
    assert "TorchreproError" in block.stderr
    for said in recorded.stderr, block.stderr:
        assert f"{library}: version `NEWER_1' not found" in said
        assert ("LD_LIBRARY_PATH" in said) == (library == "libstdc++.so.6")


def test_wheel_holds_every_source_that_a_build_needs(product, packages):
    with tarfile.open(packages / "torchrepro" / "sources.tar.gz") as archive:
        shipped = set(archive.getnames())
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    unity = "".join(Path(command["file"]).read_text() for command in commands)
    compiled = {os.path.relpath(name, ROOT) for name in re.findall(r'#include "(/.+)"', unity)}
    needed = {name for name in compiled if not name.startswith(("tests/", "docs/", "build/"))}
    assert len(needed) > 100
    assert (
        needed | {"CMakeLists.txt", "formats/file/capture.capnp", "tools/cmake/torch.cmake"}
        <= shipped
    )


def configure(product, *options):
    product.env["PATH"] += f"{os.pathsep}{BIN.parent / 'shared' / 'bin'}"
    python = f"-DPython_EXECUTABLE={sys.executable}"
    return product.run("cmake", "-S", ROOT, "-B", "objects", python, *options)


@pytest.mark.parametrize("has_own_root", [True, False])
def test_system_libraries_are_only_for_a_compiler_that_sees_their_headers(product, has_own_root):
    (product.folder / "root" / "usr" / "include").mkdir(parents=True)
    for path in [*Path("/").glob("lib*"), *Path("/usr").glob("lib*")]:
        (product.folder / "root" / path.relative_to("/")).symlink_to(path)
    (product.folder / "rattler.py").write_text("raise OSError('no network')")
    product.env["PYTHONPATH"] = str(product.folder)
    product.env["CXXFLAGS"] = f"--sysroot={product.folder / 'root'}" if has_own_root else ""
    configure(product)
    cache = (product.folder / "objects" / "CMakeCache.txt").read_text()
    assert f"TORCHREPRO_SYSTEM_PACKAGES:BOOL={'OFF' if has_own_root else 'ON'}" in cache


def test_build_finds_the_headers_where_conda_keeps_them(product):
    conda = product.folder / "conda"
    packages = conda / "lib" / "python3" / "site-packages"
    packages.mkdir(parents=True)
    pretend_torch(packages, RELEASE)
    (packages / "torch" / "include" / "ATen").mkdir(parents=True)
    (conda / "include").symlink_to(TORCH / "include")
    folders = [f"-DTORCH_ROOT={packages / 'torch'}", f"-DTORCHREPRO_PACKAGES={BUILD / 'packages'}"]
    configured = configure(product, *folders, "-DCMAKE_UNITY_BUILD=OFF")
    assert configured.returncode == 0, configured.stderr
    preprocessed = product.run("make", "-C", "objects/pytorch", "ops/settings.cpp.i")
    assert preprocessed.returncode == 0, preprocessed.stderr


def test_build_says_what_it_lacks(product, packages):
    pretend_torch(packages, "2.99.0")
    product.env |= {"PATH": str(product.folder / "fresh" / "bin"), "CXX": ""}
    result = product.run("torchrepro", "build")
    assert (result.returncode, "needs a C++ compiler" in result.stderr) == (2, True)

    pretend_torch(packages, "2.8.0")
    result = product.run("torchrepro", "build")
    assert (result.returncode, "torchrepro needs 2.9 or later" in result.stderr) == (2, True)


@pytest.mark.parametrize("has_uv", [True, False])
def test_build_gets_its_tools_in_an_environment_without_pip(product, packages, has_uv):
    """pip gets no index, so the error shows which installer was asked for the tools."""
    pretend_torch(packages, "2.99.0")
    (packages / "real_torch.pth").unlink()  # The folder that holds the real torch also holds pip.
    programs = product.folder / "fresh" / "bin"
    if has_uv:
        (programs / "uv").write_text('#!/bin/sh\necho "uv $@" >&2; exit 1')
        (programs / "uv").chmod(0o755)
    product.env |= {"PATH": str(programs), "CXX": "c++", "PIP_NO_INDEX": "1"}
    result = product.run("torchrepro", "build")
    asked = (
        f"uv pip install --python {programs}/python" if has_uv else "distribution found for cmake"
    )
    assert asked in result.stderr
    assert result.stderr.endswith("try again: cmake ninja py-rattler\n")
    assert not (packages / "pip").exists()


def test_python_without_torchrepro_is_given_a_command_that_it_can_run(product):
    (product.folder / "site").mkdir()
    pretend_torch(product.folder / "site", "2.99.0")
    product.env["PYTHONPATH"] = str(product.folder / "site")
    result = product.record(os.path.realpath(sys.executable), "-c", "import torch")
    command = shlex.split(result.stderr.partition("Run: ")[2].splitlines()[0])
    assert "usage: torchrepro build" in product.run(*command, "--help").stdout


def test_free_threaded_python_is_not_recorded(product):
    (product.folder / "job.py").write_text("import sys\nsys.abiflags = 't'\nimport torch\nprint(1)")
    result = product.record("python", "job.py")
    assert (result.returncode, result.stdout) == (0, "1\n")
    assert "is a free-threaded Python" in result.stderr


def test_gpu_tests_fail_without_a_gpu(product):
    product.unplug()
    result = product.run("python", ROOT / "tools" / "test_gpu.py", "gpu")
    assert result.returncode == 1
    assert "Traceback" in result.stderr
    assert "finds no NVIDIA GPU" in result.stderr
    assert (product.folder / "gpu" / "report.md").read_text().startswith("# No GPU was found")


def test_readme_shows_what_its_commands_print(product):
    (product.folder / "corpus").symlink_to(ROOT / "corpus")
    (session,) = re.findall(r"```console\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    parts = [part.split("\n", 1) for part in session.split("$ ")[1:]]
    assert len(parts) == 3
    for command, shown in parts:
        result = product.run(*shlex.split(command))
        printed = (result.stdout + result.stderr).splitlines()
        assert [line for line in shown.splitlines() if line not in printed] == []
