"""Runs many small jobs, called scenarios, for the price of one `import torch`.

A test program marks its functions with `@scenario`, and ends with `run_all()`. Its usage is then

    python PROGRAM DEVICE [SCENARIO...]

Each scenario runs in a forked child, which is recorded as a separate process. The child's capture
is named after the scenario. The last line on stderr gives each child's exit code, which
`Product.record_scenarios` reads.
"""

import json
import os
import sys
from functools import partial

import torch
from children import in_children

DEVICE = sys.argv[1]
_scenarios = {}
# Libraries ask whether there is a GPU as they are imported. torch's default check starts CUDA's
# driver, which a forked child then cannot use.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"


def scenario(function, name=None):
    """Registers a function as a scenario, by default under the function's name."""
    name = name or function.__name__
    assert name not in _scenarios, f"two scenarios are named {name}"
    _scenarios[name] = function
    return function


def _run(function):
    torch.manual_seed(0)
    function()
    torch.zeros(1, device=DEVICE).item()  # Waits for the device, so that a device fault is raised.


def _jobs(names):
    for name in names:
        sys.argv[0] = name  # The recorder names a capture after the process's program.
        yield partial(_run, _scenarios[name])


def run_all():
    """Runs the scenarios that the command line names, or else all of them."""
    names = sys.argv[2:] or list(_scenarios)
    # The first optimizer imports much of torch, which each child would otherwise do again.
    torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()
    exit_codes = dict(zip(names, in_children(_jobs(names))))
    print(f"exit codes of the scenarios: {json.dumps(exit_codes)}", file=sys.stderr)
