"""The entry point of the `torchrepro` command and of `python -m torchrepro`.

`torchrepro build` runs in Python. For any other command, the native program replaces this process.
"""

import contextlib
import importlib.util
import os
import signal
import sys


def _undo_locale_coercion(environment: dict[str, str]) -> None:
    """Restores the original LC_CTYPE, so that the job does not inherit Python's value.

    In the C locale, Python sets LC_CTYPE for itself at start-up (PEP 538).
    """
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:
        given = dict(os.fsdecode(entry).partition("=")[::2] for entry in file.read().split(b"\0"))
        environment.pop("LC_CTYPE", None)
        if "LC_CTYPE" in given:
            environment["LC_CTYPE"] = given["LC_CTYPE"]


def _run() -> None:
    from torchrepro import _program

    if sys.argv[1:2] == ["build"]:
        from torchrepro import _build_command

        _build_command.run(sys.argv[2:])
        return
    program, environment = _program.path(), _program.environment()
    _undo_locale_coercion(environment)
    # Python ignores these two signals. The job must not inherit that setting.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(program, ["torchrepro", *sys.argv[1:]], environment)


def _import_from_this_folder() -> None:
    """Imports the package for `python FOLDER build`, where torchrepro is not installed."""
    folder = sys.path.pop(0)
    spec = importlib.util.spec_from_file_location("torchrepro", os.path.join(folder, "__init__.py"))
    assert spec is not None and spec.loader is not None
    sys.modules["torchrepro"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["torchrepro"])


def main() -> None:
    """Runs the command in `sys.argv`. Prints a TorchreproError and exits with code 2."""
    if not __package__:
        _import_from_this_folder()
    from torchrepro._builds import TorchreproError

    try:
        _run()
    except TorchreproError as problem:
        print(f"torchrepro: {problem}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
