"""Starts the native `torchrepro` program in place of this process, or builds it."""

import contextlib
import importlib.util
import os
import signal
import sys


def _undo_locale_coercion(environment: dict[str, str]) -> None:
    """In the C locale, Python sets LC_CTYPE for itself (PEP 538). A job must not inherit that."""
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
    # Python ignores these two signals, and a job would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(program, ["torchrepro", *sys.argv[1:]], environment)


def _import_from_this_folder() -> None:
    """For `python FOLDER build`, with a Python that torchrepro is not installed in."""
    folder = sys.path.pop(0)
    spec = importlib.util.spec_from_file_location("torchrepro", os.path.join(folder, "__init__.py"))
    assert spec is not None and spec.loader is not None
    sys.modules["torchrepro"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["torchrepro"])


def main() -> None:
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
