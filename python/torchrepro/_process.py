"""Records a whole process for `torchrepro record`, and tells the recorder how it dies."""

import atexit
import contextlib
import os
import sys
import threading
import traceback
from multiprocessing.process import BaseProcess
from types import TracebackType
from typing import Any

from torch.utils.data._utils import worker

from . import _compiled, _errors, _facts, _hooks, _nan, _native, _steps
from ._patching import Function, wrap


def _report(error: BaseException) -> None:
    failure = _errors.failure_in(error)
    if failure is None:
        _native.debug_log("no failure: the job was interrupted, or asked to exit with 0")
        _native.finish(0)
        return
    # If even this fails, as it may without memory, the exit code still leads to a capture.
    with contextlib.suppress(Exception):
        _facts.note_libraries()
        _native.fail(*_errors.failure_texts(failure))


def _report_after_hooks(error: BaseException) -> None:
    """torch.distributed's excepthook wraps ours, and holds the traceback back until we return."""
    if (failure := _errors.failure_in(error)) is not None:
        with contextlib.suppress(Exception):
            _native.note_failure(*_errors.failure_texts(failure))
    # Unlike atexit, this does not wait for the job's threads to end.
    threading._register_atexit(_report, error)  # type: ignore[attr-defined]


def _exit(original: Function, *args: object) -> None:
    """A job that reports an error by itself then exits, from the handler, with no traceback."""
    if (handled := sys.exception()) is not None:
        _native.note_causes(_errors.causes(handled))
    original(*args)


def _watch_exceptions() -> None:
    previous = sys.excepthook

    def excepthook(
        kind: type[BaseException], error: BaseException, frames: TracebackType | None
    ) -> None:
        try:
            previous(kind, error, frames)
        finally:
            wrapped = sys.excepthook is not excepthook and sys.stderr is not sys.__stderr__
            (_report_after_hooks if wrapped else _report)(error)

    def at_exit() -> None:
        # For a job that installs a hook of its own over ours.
        error = getattr(sys, "last_value", None)
        frames = getattr(error, "__traceback__", None)
        # Test runners and consoles set last_value too, for errors that never left the program.
        if error is not None and frames is not None and frames.tb_frame.f_back is None:
            _report(error)
        try:
            _nan.finish()
        except FloatingPointError as alarm:
            traceback.print_exception(alarm.with_traceback(None))
            sys.stdout.flush()
            os._exit(1)  # An exit handler has no other way to change the exit code.

    sys.excepthook = excepthook
    atexit.register(at_exit)
    wrap(sys, "exit", _exit)
    # Like the built-in, it must not become a method of a class that stores it.
    sys.exit = staticmethod(sys.exit)


def _bootstrap(original: Function, process: BaseProcess, *args: Any, **kwargs: Any) -> object:
    """Children of multiprocessing skip both excepthook and atexit."""
    if getattr(process, "_target", None) is worker._worker_loop:
        _native.debug_log("not recorded: it is a worker of a DataLoader")
        _native.finish(0)
        return original(process, *args, **kwargs)
    _start_recording()  # A forked child has no recording yet.
    run = process.run

    def watched_run() -> None:
        try:
            run()
            _nan.finish()
        except SystemExit as request:
            # torch.multiprocessing.spawn exits from the handler of the real error.
            if request.code and request.__context__ is not None:
                _report(request)
            raise
        except BaseException as error:
            _report(error)
            raise

    process.run = watched_run  # type: ignore[method-assign]
    exit_code = original(process, *args, **kwargs)
    _native.finish(exit_code)
    return exit_code


def _stop_for_nan(alarm: BaseException) -> None:
    """At once, since a job may catch the error and go on."""
    words = _errors.summary(alarm)
    _facts.note_libraries()
    stack = "".join(traceback.format_stack()).encode(errors="backslashreplace")
    _native.fail(words, stack + words, words)


def _start_recording() -> None:
    _native.start(_facts.at_start())
    if "TORCHREPRO_NAN" in os.environ:
        _nan.watch(_stop_for_nan)


def start() -> None:
    _hooks.install()
    _start_recording()
    _watch_exceptions()
    wrap(BaseProcess, "_bootstrap", _bootstrap, always=True)
    _steps.watch()
    if "TORCHREPRO_EAGER" in os.environ:
        _compiled.turn_off()
