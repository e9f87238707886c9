"""Provides `torchrepro.record`, with which a program records a part of itself.

The module is loaded when that name is first used, and by the pytest plugin. It imports torch and
installs the patches only when a block is entered.
"""

import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import TracebackType

from . import _builds
from ._builds import TorchreproError


class record(contextlib.ContextDecorator):
    """Records a `with` block, or each call of a decorated function.

    If the block raises, a capture is written, its diagnosis is printed on stderr, and the exception
    propagates. A crash leaves a capture too, and so do a device error that the block catches and
    the block's first loss that is not finite.

    Only the calling process is recorded. The object can be entered again after its block has ended.
    Inside another recording, it does nothing.

    Args:
        folder: The folder that captures are written into.
        nan: Also stop at the first loss, gradient or weight that is not finite, by raising
            `FloatingPointError`.
        full: Save every input of every step, whatever that costs.
        memory: The most host memory that the recorder may use, in bytes or as a text such as
            "512M". The default is that of `torchrepro record --memory`.
        rescue: "auto", "always" or "never", as for `torchrepro record --rescue`.
        name: The start of a capture's file name. The default is the program's name.

    Attributes:
        capture: The path of the capture that the latest block left, or None if it left none.
        report: The text that was printed on stderr when the latest block ended, or "".

    Raises:
        TorchreproError: If an option is invalid, or on entry if torchrepro has no build for the
            installed torch.
        TypeError: If it is used as a decorator without parentheses.

    Example:
        with torchrepro.record("out") as recording:
            train()
    """

    capture: Path | None = None
    report: str = ""

    def __init__(
        self,
        folder: str | os.PathLike[str] = "torchrepro-out",
        *,
        nan: bool = False,
        full: bool = False,
        memory: str | int | None = None,
        rescue: str = "auto",
        name: str | None = None,
    ) -> None:
        if callable(folder):
            raise TypeError("write @torchrepro.record(), with the parentheses")
        if rescue not in ("auto", "always", "never"):
            raise TorchreproError(f'rescue takes "auto", "always" or "never", not {rescue!r}')
        size = "" if memory is None else str(memory)
        self._options = (os.fsencode(folder), size, rescue, full, nan)
        self._guards_nan = nan
        self._name = name
        # A stack: blocks may nest.
        self._endings: list[Callable[[BaseException | None], None]] = []

    def __enter__(self) -> "record":
        """Starts to record, and returns this object."""
        _builds.folder()
        self._endings.append(self._start())
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        frames: TracebackType | None,
    ) -> None:
        """Stops recording, and writes a capture if the block failed. Suppresses no exception."""
        self._endings.pop()(error)

    def _start(self) -> Callable[[BaseException | None], None]:
        """Starts to record. Returns the function that ends the recording, given its error."""
        # The extension module needs torch's libraries, which this import loads.
        import torch  # noqa: F401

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
            _trained_objects,
        )

        if _native.is_recording():
            return lambda _: None
        _common_hooks.install()
        try:
            block = _native.Block(*self._options, _facts.at_start(self._name))
        except RuntimeError as problem:
            raise TorchreproError(str(problem).removeprefix("--")) from None
        self.capture, self.report = None, ""
        stop_steps = _steps.watch()
        if self._guards_nan:
            _nan_guard.watch(_nan_guard.Listener())

        def end(error: BaseException | None) -> None:
            try:
                if error is None:
                    _nan_guard.finish()
            except BaseException as guard_error:
                error = guard_error
                raise
            finally:
                _nan_guard.guard = None
                stop_steps()
                if failure := _errors.failure_in(error):
                    _facts.note_libraries()
                    _recent_batches.note_if_load_error(failure)
                    _argument_errors.note_if_python_argument_error(failure)
                    _causes.note_clues(failure)
                    self._print_report(*block.fail(_errors.describe(failure)))
                else:
                    self._print_report(*block.end())
                _recent_batches.release()
                _trained_objects.release()

        return end

    def _print_report(self, capture: bytes, report: bytes) -> None:
        self.capture = Path(os.fsdecode(capture)) if capture else None
        self.report = report.decode(errors="replace")
        if report:
            print(self.report, end="", file=sys.stderr, flush=True)
