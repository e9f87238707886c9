"""Records the step in which a PyTorch job fails, replays it, and shrinks it to a few lines.

A capture is a `.repro` file that holds the ops and tensors of the failing step. `help()` on each
function and class below gives its reference.

To record:
    record: Writes a capture if a `with` block or a decorated function fails.
    step: Ends a training step in a loop that has no `torch.optim` optimizer.
    capture_step: Saves a step that has not failed, for `torchrepro verify`.

To go on training after a failure:
    restore: Loads the weights and the optimizer's state that were rescued from the failed job.

To use a capture:
    replay: Runs a capture again and returns a `Replay`, which may hold a `Failure`.
    minimize: Shrinks the failure to a short script and returns a `Minimized`.
    load: Opens a capture as a `Capture`, which lists each `Op`, `BatchTensor` and `Loss`.

Other names:
    TorchreproError: The exception that these functions raise.
    cmake_dir: The folder to give CMake as `torchrepro_DIR`, to use the C++ API. Reading it raises
        `TorchreproError` if torchrepro has no build for the installed torch.
"""

# `torchrepro record` imports this package into every Python process of the job, so the package
# loads its modules, and torch, only when they are used.
import sys

TYPE_CHECKING = False  # Importing typing would slow down every start.
if TYPE_CHECKING:
    from ._builds import TorchreproError
    from ._capture import BatchTensor, Capture, Op, load
    from ._commands import Failure, Loss, Minimized, Replay, minimize, replay
    from ._record_block import record
    from ._restore import restore

__all__ = [
    "BatchTensor",
    "Capture",
    "Failure",
    "Loss",
    "Minimized",
    "Op",
    "Replay",
    "TorchreproError",
    "capture_step",
    "cmake_dir",
    "load",
    "minimize",
    "record",
    "replay",
    "restore",
    "step",
]

cmake_dir: str
"""The folder to give CMake as `torchrepro_DIR`, to use the C++ API."""


def step() -> None:
    """Ends a training step in a loop that has no `torch.optim` optimizer.

    Call it after the weights have been updated. It does nothing if an optimizer has ended a step
    since the last call, or if the process is not being recorded. It may be called from a function
    that `torch.compile` has compiled.
    """
    steps = sys.modules.get(f"{__name__}._steps")
    if steps:
        steps.end_step()


def capture_step() -> None:
    """Saves one training step in full for `torchrepro verify`, while the job continues.

    The step in progress is saved if all its inputs so far have been saved, and otherwise the next
    step is. The capture goes into the recording's output folder. The call does nothing if the
    process is not being recorded.
    """
    steps = sys.modules.get(f"{__name__}._steps")
    if steps:
        steps.request_capture()


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports the module that defines a name when the name is first used."""
        import importlib

        # The extension modules and the CMake files are in the build for the installed torch.
        if name in ("_native", "_samples", "cmake_dir"):
            builds = importlib.import_module(f"{__name__}._builds")
            if name == "cmake_dir":
                return str(builds.folder() / "cmake")
            return builds.import_native(name)
        if name == "restore":
            return importlib.import_module(f"{__name__}._restore").restore
        parts = ("_builds", "_commands", "_record_block", "_capture") if name in __all__ else ()
        for part in parts:
            found = getattr(importlib.import_module(f"{__name__}.{part}"), name, None)
            if found:
                return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
