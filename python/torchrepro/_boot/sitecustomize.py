"""Reaches a Python that torchrepro is not installed in: `record` puts this folder on PYTHONPATH.

It then steps aside for the sitecustomize that it hides.
"""

import importlib
import importlib.util
import os
import sys


def _activate(package: str) -> None:
    if "torchrepro" not in sys.modules:
        spec = importlib.util.spec_from_file_location(
            "torchrepro", os.path.join(package, "__init__.py")
        )
        if spec is None or spec.loader is None:
            return
        sys.modules["torchrepro"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["torchrepro"])
    importlib.import_module("torchrepro._activate")


def _step_aside(folder: str) -> None:
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    ours = sys.modules.pop("sitecustomize")
    if importlib.util.find_spec("sitecustomize") is None:
        sys.modules["sitecustomize"] = ours
    else:
        importlib.import_module("sitecustomize")


if "TORCHREPRO_SOCKET" in os.environ:
    _activate(os.path.dirname(os.path.dirname(__file__)))
_step_aside(os.path.dirname(__file__))
