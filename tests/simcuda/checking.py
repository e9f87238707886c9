"""What simcuda's checks share. Each runs in a forked child, since a device fault kills all GPUs."""

import ctypes
import json
import os
import sys
import traceback
from collections import Counter

import torch

CHECKS = []
runtime = ctypes.CDLL(None)
runtime.simcuda_counters.restype = ctypes.c_char_p


def check(function):
    CHECKS.append(function)


def counters():
    return Counter(json.loads(runtime.simcuda_counters()))


def plant_fault():
    torch.zeros(3, device="cuda")[torch.full((1,), 5, device="cuda")]


def in_child(function):
    """Runs the function in a forked child, and returns the child's exit code."""
    if (child := os.fork()) == 0:
        try:
            function()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def run_checks():
    """Runs the checks that the command line names, or else all, and exits."""
    failures = 0
    for function in CHECKS:
        if sys.argv[1:] and function.__name__ not in sys.argv[1:]:
            continue
        code = in_child(function)
        print(f"FAILED ({code})" if code else "ok", function.__name__, flush=True)
        failures += code != 0
    sys.exit(failures)
