"""Activates the recorder in a Python in which torchrepro is not installed.

`torchrepro record` puts this folder on PYTHONPATH, so Python imports this file at start-up. The
file then imports the sitecustomize module that it hides, if there is one. A job may start any
version of Python, so this file keeps to the syntax of Python 2.7.
"""

# ruff: noqa: ANN001, ANN002, ANN202, UP036

import os
import sys


class _TorchWatcher:
    """An import finder that reports, when torch is imported, that this Python is too old."""

    def find_spec(self, name, *_):
        # type: (str, object) -> None
        if name != "torch":
            return
        import socket

        reason = "%s is Python %d.%d, and torchrepro needs 3.10 or later"
        reason %= (sys.executable, sys.version_info[0], sys.version_info[1])
        collector = socket.socket(socket.AF_UNIX)
        try:
            collector.connect("\0" + os.environ["TORCHREPRO_SOCKET"])
            collector.sendall(b"X" + reason.encode())
        except Exception:
            pass  # The job's import must continue.
        finally:
            collector.close()

    find_module = find_spec  # Python 2 calls the method by this name.


def _activate(package):
    # type: (str) -> None
    """Imports the package from the folder `package`, without adding to sys.path."""
    if sys.version_info < (3, 10):
        sys.meta_path.insert(0, _TorchWatcher())
        return
    import importlib.util

    if "torchrepro" not in sys.modules:
        spec = importlib.util.spec_from_file_location(
            "torchrepro", os.path.join(package, "__init__.py")
        )
        if spec is None or spec.loader is None:
            return
        sys.modules["torchrepro"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["torchrepro"])
    importlib.import_module("torchrepro._activate")


def _import_hidden_sitecustomize(folder):
    # type: (str) -> None
    """Removes `folder` from sys.path, and imports the sitecustomize that this file hides."""
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    # Python 2 clears the globals of an unreferenced module, so keep this one under another name.
    ours = sys.modules["_torchrepro_sitecustomize"] = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        sys.modules["sitecustomize"] = ours
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise


try:
    if "TORCHREPRO_SOCKET" in os.environ:
        _activate(os.path.dirname(os.path.dirname(__file__)))
finally:
    _import_hidden_sitecustomize(os.path.dirname(__file__))
