"""Runs many small failing jobs for the price of one `import torch`.

Each scenario runs in a forked child, which is recorded on its own and names its capture.
"""

import multiprocessing
import sys

import torch

DEVICE = sys.argv[1]
_scenarios = []


def scenario(function, name=None):
    _scenarios.append((name or function.__name__, function))
    return function


def _run(function):
    torch.manual_seed(0)
    function()
    torch.zeros(1, device=DEVICE).item()  # Waits for the device.


def run_all():
    # The first optimizer imports much of torch, which each child would otherwise do again.
    torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()
    for name, function in _scenarios:
        sys.argv[0] = name
        child = multiprocessing.get_context("fork").Process(target=_run, args=(function,))
        child.start()
        child.join()
