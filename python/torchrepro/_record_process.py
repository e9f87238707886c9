"""Records a whole process for `torchrepro record`, and reports how the process ends.

_activate.py calls `start` when the job has imported torch. Besides the common patches, it hooks
uncaught exceptions, `sys.exit`, `os._exit`, atexit, failing threads, children of multiprocessing
and pdb.
"""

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
    _causes,
    _common_hooks,
    _errors,
    _facts,
    _nan_guard,
    _native,
    _recent_batches,
    _steps,
    _torch_compile,
)
from ._import_hooks import when_imported
from ._patching import Interception, Interceptor, wrap, wrap_when_imported


def _note_failure(failure: _errors.Failure) -> None:
    _facts.note_libraries()
    _recent_batches.note_if_load_error(failure.error)
    _argument_errors.note_if_python_argument_error(failure.error)
    _causes.note_clues(failure.error)
    _native.note_failure(failure)


def _send_findings(*, in_a_hurry: bool = False) -> None:
    """Sends any non-finite event, requested step or device error of a process that did not fail.

    With `in_a_hurry`, it does not wait for losses that a device has yet to compute.
    """
    _native.flush_capture_requests(not in_a_hurry)
    _native.finish_serving()


def _report(error: BaseException) -> None:
    """Reports an exception that ends the process.

    The wait for the collector is deferred until Python has printed the traceback.
    """
    failure = _errors.failure_in(error)
    if failure is None:
        _native.debug_log("no failure: the job was interrupted, or asked to exit with 0")
        _send_findings(in_a_hurry=isinstance(error, KeyboardInterrupt))
        _native.finish(0)
        return
    # If this fails, as it may when memory has run out, the exit code still leads to a capture.
    with contextlib.suppress(Exception):
        _note_failure(_errors.describe(failure))
        # Unlike atexit, this callback runs before Python waits for the job's threads. Its argument
        # keeps the error alive, and with it the tensors in the traceback's frames.
        threading._register_atexit(lambda _: _native.notify_collector(), error)  # type: ignore[attr-defined]


def _on_uncaught(error: BaseException) -> None:
    if not sys.flags.inspect and not hasattr(sys, "ps1"):
        _report(error)
    elif _errors.is_from_an_op(error):  # At a prompt, an error does not end the process.
        _report_and_continue(error)


def _report_and_continue(error: BaseException) -> None:
    """Has the capture written at once and starts a new recording, for an interactive session."""
    _native.set_fact("interactive", b"1")
    _note_failure(_errors.describe(error))
    _native.notify_collector()
    _native.start(_facts.at_start())


def _enter_debugger(debugger: object, frame: object, *_: object, **__: object) -> Interception:
    """Reports the error that pdb examines post mortem, in which case pdb has no running frame."""
    error = _errors.failure_in(sys.exc_info()[1]) if frame is None else None
    if error is not None and _errors.is_for_debugger_to_report(error):
        _report_and_continue(error)
    yield from ()


def _on_exit_request(status: object) -> None:
    """Notes the exception that is being handled when the job asks to exit.

    A job that prints its own error message exits from the handler, and leaves no traceback. Its
    tensors are still alive now, so the collector may read them. `status` is `sys.exit`'s argument.
    """
    handled = sys.exc_info()[1]
    _native.note_causes(b"" if handled is None else _errors.causes(handled), handled)
    exit_code = 0 if status is None else status & 0xFF if isinstance(status, int) else 1
    _native.prepare_to_exit(exit_code, _errors.failure_in(handled) is not None)


def _on_thread_error(*_: object) -> Interception:
    _native.note_thread_error(sys.exc_info()[1])
    yield


def _watch_thread() -> Interception:
    """Wraps the function through which a new thread calls `threading.excepthook`.

    `threading.excepthook` itself stays unchanged, since the job may inspect or replace it.
    """
    invoke_hook, _ = yield
    return Interceptor(invoke_hook, _on_thread_error)


def _at_exit() -> None:
    try:
        _nan_guard.finish()
    except FloatingPointError as error:
        traceback.print_exception(error.with_traceback(None))
        sys.stdout.flush()
        os._exit(1)  # An exit handler has no other way to change the exit code.
    _send_findings()


def _exit_at_once(status: int) -> Interception:
    """Ends the recording at `os._exit`, which skips atexit.

    A forked child usually ends this way, whether or not it has failed.
    """
    if isinstance(status, int):
        _on_exit_request(status)
        _send_findings(in_a_hurry=True)
        _native.finish(status)
    yield


def _run_child() -> Interception:
    """Reports how the `run` method of a multiprocessing child has ended."""
    _, error = yield
    if error is None:
        _nan_guard.finish()
    # torch.multiprocessing.spawn exits from the handler of the real error.
    elif not isinstance(error, SystemExit) or (error.code and error.__context__ is not None):
        _report(error)
    _send_findings()


def _bootstrap(process: BaseProcess, *args: object, **kwargs: object) -> Interception:
    """Records a child of multiprocessing, which runs neither excepthook nor atexit."""
    # Compare the name, because torch and torchdata each have their own _worker_loop.
    if getattr(getattr(process, "_target", None), "__name__", None) == "_worker_loop":
        _native.debug_log("not recorded: it is a worker of a DataLoader")
        _native.finish(0)
        _native.serve_lines_of_loader_worker()
        return None
    _start_recording()  # A forked child has no recording yet.
    process.run = Interceptor(process.run, _run_child, always=True)  # type: ignore[method-assign]
    exit_code, error = yield
    if error is None:
        _native.finish(exit_code)
    return exit_code


class _CaptureFirstStop(_nan_guard.Listener):
    """Has a capture written at the NaN guard's first stop, since the job may catch the error.

    Recording resumes at the job's next finite step. A later NaN gets a capture only if it ends the
    job.
    """

    has_captured = False
    is_paused = False

    def on_stop(self, error: BaseException) -> None:
        if self.has_captured:
            return
        self.has_captured = True
        summary = _errors.summary(error)
        stack = "".join(traceback.format_stack()).encode(errors="backslashreplace")
        _note_failure(_errors.Failure(summary, stack + summary, summary, error))
        _native.notify_collector()
        self.is_paused = True

    def on_healthy_step(self) -> None:
        if self.is_paused:
            self.is_paused = False
            _native.start(_facts.at_start())


def _start_recording() -> None:
    _native.start(_facts.at_start())
    if "TORCHREPRO_NAN" in os.environ:
        _nan_guard.watch(_CaptureFirstStop())


def _watch_children(module: ModuleType) -> None:
    wrap(module.BaseProcess, "_bootstrap", _bootstrap, always=True)


def start() -> None:
    """Installs the patches and starts to record this process."""
    _common_hooks.install()
    _start_recording()
    _native.listen_for_uncaught(_on_uncaught)
    _native.listen_for_exit(_on_exit_request)
    atexit.register(_at_exit)
    wrap(threading, "_make_invoke_excepthook", _watch_thread)
    wrap(os, "_exit", _exit_at_once, always=True)
    # Hugging Face's `datasets` and Celery each use their own fork of multiprocessing.
    for package in ("multiprocessing", "multiprocess", "billiard"):
        when_imported(f"{package}.process", _watch_children)
    wrap_when_imported("pdb", "Pdb", "interaction", _enter_debugger)
    _steps.watch()
    if "TORCHREPRO_EAGER" in os.environ:
        _torch_compile.turn_off()
