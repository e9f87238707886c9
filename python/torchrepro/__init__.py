"""Records the step in which a PyTorch job fails, replays it, and shrinks it to a few lines.

`torchrepro record` imports this package into every Python that it starts, so it loads its parts,
and torch, only when they are used.
"""

import sys

TYPE_CHECKING = False  # Importing typing would slow down every start.
if TYPE_CHECKING:
    from ._block import record
    from ._builds import TorchreproError
    from ._capture import BatchTensor, Capture, Op, load
    from ._commands import Failure, Loss, Minimized, Replay, minimize, replay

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
    "step",
]

cmake_dir: str
"""What to give CMake as `torchrepro_DIR`."""


def step() -> None:
    """Ends a step, in a loop with no `torch.optim` optimizer. Does nothing unless recorded."""
    if steps := sys.modules.get(f"{__name__}._steps"):
        steps.end_by_hand()


def capture_step() -> None:
    """Saves a step in full for `torchrepro verify`, and lets the job go on.

    That is the step in progress if all of it so far has been saved, and otherwise the next. Does
    nothing unless recorded.
    """
    if steps := sys.modules.get(f"{__name__}._steps"):
        steps.request_capture()


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        import importlib

        # These lie in the folder of the build for this torch.
        if name in ("_native", "_samples", "cmake_dir"):
            builds = importlib.import_module(f"{__name__}._builds")
            if name == "cmake_dir":
                return str(builds.folder() / "cmake")
            return builds.import_native(name)
        for part in ("_builds", "_commands", "_block", "_capture") if name in __all__ else ():
            if found := getattr(importlib.import_module(f"{__name__}.{part}"), name, None):
                return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
