"""Tells the recorder about this process: what it is, where its steps end, and how it dies."""

import atexit
import contextlib
import functools
import os
import platform
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.process import BaseProcess
from types import TracebackType
from typing import Any

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.data._utils import worker

from . import _loaders, _native


def _encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _facts() -> dict[str, bytes]:
    facts = {
        "program": sys.argv[0] if sys.argv else None,
        "standard_library": sysconfig.get_path("stdlib"),
        "rank": os.environ.get("RANK"),
        "torch": torch.__version__,
        "cuda": torch.version.cuda,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
    }
    with contextlib.suppress(OSError):  # It may have been removed.
        facts["directory"] = os.getcwd()
    return {key: os.fsencode(value) for key, value in facts.items() if value}


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _summary(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


def _report(error: BaseException) -> None:
    if any(isinstance(cause, KeyboardInterrupt) for cause in _chain(error)):
        _native.finish(0)
        return
    # If even this fails, as it may without memory, the exit code still leads to a capture.
    with contextlib.suppress(Exception):
        _native.fail(
            _encode(_summary(error)),
            _encode("".join(traceback.format_exception(error))),
            _encode("\n".join(map(_summary, _chain(error)))),
        )


def _watch_exceptions() -> None:
    previous = sys.excepthook

    def excepthook(
        kind: type[BaseException], error: BaseException, frames: TracebackType | None
    ) -> None:
        try:
            previous(kind, error, frames)
        finally:
            _report(error)

    # For a job that installs a hook of its own over ours.
    def at_exit() -> None:
        error = getattr(sys, "last_value", None)
        frames = getattr(error, "__traceback__", None)
        # Test runners and consoles set last_value too, for errors that never left the program.
        if error is not None and frames is not None and frames.tb_frame.f_back is None:
            _report(error)

    sys.excepthook = excepthook
    atexit.register(at_exit)


def _watch_children() -> None:
    """Children of multiprocessing skip both excepthook and atexit."""
    bootstrap: Callable[..., int] = BaseProcess._bootstrap  # type: ignore[attr-defined]

    @functools.wraps(bootstrap)
    def watched_bootstrap(process: BaseProcess, *args: Any, **kwargs: Any) -> int:
        if getattr(process, "_target", None) is worker._worker_loop:
            _native.finish(0)
            return bootstrap(process, *args, **kwargs)
        _native.start(_facts())  # A forked child has no recording yet.
        run = process.run

        def watched_run() -> None:
            try:
                run()
            except SystemExit as request:
                # torch.multiprocessing.spawn exits from the handler of the real error.
                if request.code and request.__context__ is not None:
                    _report(request.__context__)
                raise
            except BaseException as error:
                _report(error)
                raise

        process.run = watched_run  # type: ignore[method-assign]
        exit_code = bootstrap(process, *args, **kwargs)
        _native.finish(exit_code)
        return exit_code

    BaseProcess._bootstrap = watched_bootstrap  # type: ignore[attr-defined]


def _before_step(*_: object) -> None:
    if not torch.compiler.is_compiling():  # A native call would break the graph.
        _native.begin_optimizer()


def _after_step(*_: object) -> None:
    if not torch.compiler.is_compiling():
        _native.end_optimizer()


def start() -> None:
    _native.start(_facts())
    _watch_exceptions()
    _watch_children()
    _loaders.watch()
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)
