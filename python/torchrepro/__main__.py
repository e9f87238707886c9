"""Starts the native `torchrepro` program in place of this process."""

import os
import signal
import sys

from . import _program


def main() -> None:
    try:
        environment = _program.environment()
    except _program.TorchreproError as problem:
        print(f"torchrepro: {problem}", file=sys.stderr)
        sys.exit(2)
    # Python ignores these two signals, and a job would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(_program.PATH, ["torchrepro", *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
