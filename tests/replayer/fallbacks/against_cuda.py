"""Runs each case on the CPU and on cuda. Prints how the two differ, or "", by case, as JSON.

Usage: against_cuda.py LIBRARY_OF_FORMS

On simcuda this shows that torch's CUDA code takes the case and gives the same shapes. An op that
simcuda has no arithmetic for gets its values from the form itself.
"""

import json
import signal
import sys
import traceback
from functools import partial
from pathlib import Path

import torch
from cases import CASES, run
from children import in_children


def compare(name):
    torch.testing.assert_close(
        run(name, "cpu", True), run(name, "cuda", True), rtol=2e-2, atol=2e-2
    )


def in_child(name):
    signal.alarm(60)
    try:
        compare(name)
        Path(name).write_text("")
    except Exception:
        Path(name).write_text(traceback.format_exc())


torch.ops.load_library(sys.argv[1])
# A process for each case, since one fault would fail all that come after it.
for name in CASES:
    Path(name).write_text("it crashed or hung")
in_children(partial(in_child, name) for name in CASES)
print(json.dumps({name: Path(name).read_text() for name in CASES}))
