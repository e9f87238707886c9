"""Runs each case on the CPU and on cuda. Prints how the two differ, or "", by case, as JSON.

Usage: against_cuda.py LIBRARY_OF_FORMS

On simcuda this shows that torch's CUDA code takes the case and gives the same shapes. An op that
simcuda has no arithmetic for gets its values from the form itself.
"""

import json
import multiprocessing
import os
import sys
import traceback

import torch
from cases import CASES, run


def difference(name):
    try:
        torch.testing.assert_close(
            run(name, "cpu", True), run(name, "cuda", True), rtol=2e-2, atol=2e-2
        )
    except Exception:
        return traceback.format_exc()
    return ""


torch.ops.load_library(sys.argv[1])
# A process for each case, since one fault would fail all that come after it.
at_once = int(os.environ.get("SCENARIOS_AT_ONCE", "1"))
with multiprocessing.get_context("fork").Pool(at_once, maxtasksperchild=1) as pool:
    found = pool.map_async(difference, CASES, chunksize=1).get(timeout=600)
print(json.dumps(dict(zip(CASES, found))))
