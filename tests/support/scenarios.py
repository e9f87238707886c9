"""Runs many small failing jobs for the price of one `import torch`.

Each scenario runs in a forked child, which is recorded on its own and names its capture.
The arguments are the device, and then the scenarios to run, if not all.
"""

import os
import sys
from functools import partial

import torch
from children import in_children

DEVICE = sys.argv[1]
_scenarios = []
# Libraries ask whether there is a GPU as they are imported. The usual way starts CUDA's driver,
# which a forked child then cannot use.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"


def scenario(function, name=None):
    _scenarios.append((name or function.__name__, function))
    return function


def _run(function):
    torch.manual_seed(0)
    function()
    torch.zeros(1, device=DEVICE).item()  # Waits for the device.


def _named():
    for name, function in _scenarios:
        if not sys.argv[2:] or name in sys.argv[2:]:
            sys.argv[0] = name
            yield partial(_run, function)


def run_all():
    # The first optimizer imports much of torch, which each child would otherwise do again.
    torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()
    in_children(_named())
