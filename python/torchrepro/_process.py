"""Records a whole process for `torchrepro record`, and tells the recorder how it dies."""

import atexit
import contextlib
import os
import sys
import threading
import traceback
from multiprocessing.process import BaseProcess
from types import ModuleType

from . import (
    _argument_errors,
    _compiled,
    _deliveries,
    _errors,
    _facts,
    _hooks,
    _nan,
    _native,
    _steps,
)
from ._imports import when_imported
from ._patching import Interception, Interceptor, wrap, wrap_when_imported


def _note_failure(failure: _errors.Failure) -> None:
    _facts.note_libraries()
    _deliveries.tell_if_load_error(failure.error)
    _argument_errors.note_if_python_argument_error(failure.error)
    _native.note_failure(failure)


def _send_findings(*, in_a_hurry: bool = False) -> None:
    """For a process that ends without a failure, but may have had a NaN or lost a device."""
    _native.flush_capture_requests(not in_a_hurry)
    _native.check_devices()


def _report(error: BaseException) -> None:
    """For an error that ends the process. The collector is waited for after the traceback."""
    failure = _errors.failure_in(error)
    if failure is None:
        _native.debug_log("no failure: the job was interrupted, or asked to exit with 0")
        _send_findings(in_a_hurry=isinstance(error, KeyboardInterrupt))
        _native.finish(0)
        return
    # If even this fails, as it may without memory, the exit code still leads to a capture.
    with contextlib.suppress(Exception):
        _note_failure(_errors.describe(failure))
        # Unlike atexit, this does not wait for the job's threads to end. It holds the error, and
        # so the tensors of its frames.
        threading._register_atexit(lambda _: _native.notify_collector(), error)  # type: ignore[attr-defined]


def _on_uncaught(error: BaseException) -> None:
    if not sys.flags.inspect and not hasattr(sys, "ps1"):
        _report(error)
    elif _errors.is_from_an_op(error):  # At a prompt, an error ends nothing.
        _report_and_go_on(error)


def _report_and_go_on(error: BaseException) -> None:
    """For a person at a prompt, who gets the diagnosis at once."""
    _native.set_fact("interactive", b"1")
    _note_failure(_errors.describe(error))
    _native.notify_collector()
    _native.start(_facts.at_start())


def _enter_debugger(debugger: object, frame: object, *_: object, **__: object) -> Interception:
    """pdb catches the job's error, and examines it post mortem, which is with no running frame."""
    error = _errors.failure_in(sys.exc_info()[1]) if frame is None else None
    if error is not None and _errors.is_for_debugger_to_report(error):
        _report_and_go_on(error)
    yield from ()


def _on_exit_request() -> None:
    """A job that reports an error by itself then exits, from the handler, with no traceback."""
    handled = sys.exc_info()[1]
    _native.note_causes(b"" if handled is None else _errors.causes(handled), handled)


def _thread_dies(*_: object) -> Interception:
    _native.note_thread_error(sys.exc_info()[1])
    yield


def _watch_thread() -> Interception:
    """Each new thread gets a function that calls `threading.excepthook`, which stays as it is."""
    invoke_hook, _ = yield
    return Interceptor(invoke_hook, _thread_dies)


def _at_exit() -> None:
    try:
        _nan.finish()
    except FloatingPointError as alarm:
        traceback.print_exception(alarm.with_traceback(None))
        sys.stdout.flush()
        os._exit(1)  # An exit handler has no other way to change the exit code.
    _send_findings()


def _exit_at_once(status: int) -> Interception:
    """`os._exit` skips atexit. It is how a forked child ends, whether or not it has failed."""
    if isinstance(status, int):
        _on_exit_request()
        _send_findings(in_a_hurry=True)
        _native.finish(status)
    yield


def _run_child() -> Interception:
    _, error = yield
    if error is None:
        _nan.finish()
    # torch.multiprocessing.spawn exits from the handler of the real error.
    elif not isinstance(error, SystemExit) or (error.code and error.__context__ is not None):
        _report(error)
    _send_findings()


def _bootstrap(process: BaseProcess, *args: object, **kwargs: object) -> Interception:
    """Children of multiprocessing skip both excepthook and atexit."""
    # torchdata has a function of the same name as torch's.
    if getattr(getattr(process, "_target", None), "__name__", None) == "_worker_loop":
        _native.debug_log("not recorded: it is a worker of a DataLoader")
        _native.finish(0)
        return None
    _start_recording()  # A forked child has no recording yet.
    process.run = Interceptor(process.run, _run_child, always=True)  # type: ignore[method-assign]
    exit_code, error = yield
    if error is None:
        _native.finish(exit_code)
    return exit_code


class _FirstAlarm(_nan.Listener):
    """Writes the first NaN's capture at once, since a job may catch the error and go on.

    Once it trains again it is recorded again, and a later NaN gets a capture if it ends the job.
    """

    has_sounded = False
    is_paused = False

    def on_alarm(self, alarm: BaseException) -> None:
        if self.has_sounded:
            return
        self.has_sounded = True
        words = _errors.summary(alarm)
        stack = "".join(traceback.format_stack()).encode(errors="backslashreplace")
        _note_failure(_errors.Failure(words, stack + words, words, alarm))
        _native.notify_collector()
        self.is_paused = True

    def on_healthy_step(self) -> None:
        if self.is_paused:
            self.is_paused = False
            _native.start(_facts.at_start())


def _start_recording() -> None:
    _native.start(_facts.at_start())
    if "TORCHREPRO_NAN" in os.environ:
        _nan.watch(_FirstAlarm())


def _watch_children(module: ModuleType) -> None:
    wrap(module.BaseProcess, "_bootstrap", _bootstrap, always=True)


def start() -> None:
    _hooks.install()
    _start_recording()
    _native.listen_for_uncaught(_on_uncaught)
    _native.listen_for_exit(_on_exit_request)
    atexit.register(_at_exit)
    wrap(threading, "_make_invoke_excepthook", _watch_thread)
    wrap(os, "_exit", _exit_at_once, always=True)
    # `datasets` and Celery bring their own copies of multiprocessing.
    for package in ("multiprocessing", "multiprocess", "billiard"):
        when_imported(f"{package}.process", _watch_children)
    wrap_when_imported("pdb", "Pdb", "interaction", _enter_debugger)
    _steps.watch()
    if "TORCHREPRO_EAGER" in os.environ:
        _compiled.turn_off()
