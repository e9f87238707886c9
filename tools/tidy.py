"""Runs clang-tidy on the given sources, and remembers those that passed.

A source is checked again when it, a project header that it includes, the configuration or the
environment has changed. Headers are checked through the sources that include them.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ENVIRONMENT = Path(".venv/shared").resolve()
COMMANDS = Path("build/by-source")
PASSED = ENVIRONMENT / "tidy-passed"
SETTINGS = [Path(".clang-tidy"), Path("CMakeLists.txt"), Path("tools/requirements-dev.txt")]


def write_commands() -> None:
    """The build compiles a target's sources as one file. This gives each source a command."""
    commands = []
    for entry in json.loads(Path("build/compile_commands.json").read_text()):
        file = entry["file"]
        for source in re.findall(r'#include "(/.+)"', Path(file).read_text()) or [file]:
            command = entry["command"].replace(file, source)
            commands.append(entry | {"file": source, "command": command})
    COMMANDS.mkdir(exist_ok=True)
    (COMMANDS / "compile_commands.json").write_text(json.dumps(commands))


def with_includes(source: Path, seen: set[Path]) -> set[Path]:
    seen.add(source)
    for name in re.findall(r'#include "(.+?)"', source.read_text()):
        for header in (Path(name), source.parent / name, Path(name).with_suffix("")):
            if header.is_file() and header not in seen:
                with_includes(header, seen)
    return seen


def passes(source: Path) -> bool:
    digest = hashlib.sha256()
    for path in [
        *SETTINGS,
        *(path for folder in source.parents[:-1] for path in folder.glob(".clang-tidy")),
        *sorted(with_includes(source, set())),
    ]:
        digest.update(bytes(path) + path.read_bytes())
    stamp = PASSED / digest.hexdigest()
    if stamp.exists():
        return True
    command = [ENVIRONMENT / "bin" / "clang-tidy", "-p", COMMANDS, "--quiet", source]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        stamp.touch()
    else:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    PASSED.mkdir(exist_ok=True)
    write_commands()
    sources = [Path(name) for name in sys.argv[1:] if not name.endswith(".h")]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failed = list(pool.map(passes, sources)).count(False)
    print(f"clang-tidy: {len(sources)} files checked, {failed} with warnings")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
