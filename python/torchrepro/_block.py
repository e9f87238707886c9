"""`torchrepro.record`, for a program that records a part of itself."""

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

    If it fails, a capture is written into `folder` and its diagnosis printed on stderr. The
    exception goes on. A device fault that the block catches gets a capture too, and so does its
    first loss that is not finite. The options are those of `torchrepro record`; `name` starts the
    file's name. Inside another recording it does nothing.
    """

    capture: Path | None = None
    """The file that the last failure left."""

    report: str = ""
    """What was printed about it."""

    def __init__(
        self,
        folder: str | os.PathLike[str] = "torchrepro-out",
        *,
        nan: bool = False,
        full: bool = False,
        memory: str | int | None = None,
        name: str | None = None,
    ) -> None:
        if callable(folder):
            raise TypeError("write @torchrepro.record(), with the parentheses")
        self._options = (os.fsencode(folder), "" if memory is None else str(memory), full, nan)
        self._name = name
        self._endings: list[Callable[[BaseException | None], None]] = []

    def __enter__(self) -> "record":
        _builds.folder()
        self._endings.append(self._start())
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        frames: TracebackType | None,
    ) -> None:
        self._endings.pop()(error)

    def _start(self) -> Callable[[BaseException | None], None]:
        # The native module needs torch's libraries, which this import loads.
        import torch  # noqa: F401

        from . import _argument_errors, _deliveries, _errors, _facts, _hooks, _nan, _native, _steps

        if _native.is_recording():
            return lambda _: None
        _hooks.install()
        try:
            block = _native.Block(*self._options, _facts.at_start(self._name))
        except RuntimeError as problem:
            raise TorchreproError(str(problem).removeprefix("--")) from None
        self.capture, self.report = None, ""
        stop_steps = _steps.watch()
        if self._options[-1]:
            _nan.watch(_nan.Listener())

        def end(error: BaseException | None) -> None:
            try:
                if error is None:
                    _nan.finish()
            except BaseException as alarm:
                error = alarm
                raise
            finally:
                _nan.guard = None
                stop_steps()
                if failure := _errors.failure_in(error):
                    _facts.note_libraries()
                    _deliveries.tell_if_load_error(failure)
                    _argument_errors.note_if_python_argument_error(failure)
                    self._tell(*block.fail(_errors.describe(failure)))
                else:
                    self._tell(*block.end())
                _deliveries.release()

        return end

    def _tell(self, capture: bytes, report: bytes) -> None:
        self.capture = Path(os.fsdecode(capture)) if capture else None
        self.report = report.decode(errors="replace")
        if report:
            print(self.report, end="", file=sys.stderr, flush=True)
