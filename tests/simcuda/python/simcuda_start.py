"""Runs once in each Python process that starts the simulated driver, with FOLDER set.

It makes the modules beside it importable, and prepares Triton as soon as a program imports it.
"""

import importlib.machinery
import sys

sys.path.append(FOLDER)  # noqa: F821


def prepare_triton():
    import simcuda_triton

    simcuda_triton.install()


class AfterTriton:
    """A finder that lets the usual finder import Triton, and then prepares it."""

    def find_spec(self, name, path=None, target=None):
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == "triton" else None
        if spec is not None:
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (run(module), prepare_triton())
        return spec


if hasattr(sys.modules.get("triton"), "cdiv"):
    prepare_triton()
else:
    sys.meta_path.insert(0, AfterTriton())
