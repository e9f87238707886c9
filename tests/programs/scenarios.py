"""Runs many small failing jobs for the price of one `import torch`.

Each scenario runs in a forked child, which is recorded on its own and names its capture.
SCENARIOS_AT_ONCE says how many may run at a time.
"""

import multiprocessing
import multiprocessing.connection
import os
import sys

import torch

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


def run_all():
    # The first optimizer imports much of torch, which each child would otherwise do again.
    torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()
    running = []
    for name, function in _scenarios:
        if len(running) >= int(os.environ.get("SCENARIOS_AT_ONCE", "1")):
            ended = multiprocessing.connection.wait([child.sentinel for child in running])
            running = [child for child in running if child.sentinel not in ended]
        sys.argv[0] = name
        running.append(multiprocessing.get_context("fork").Process(target=_run, args=(function,)))
        running[-1].start()
    for child in running:
        child.join()
