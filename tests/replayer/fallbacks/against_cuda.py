"""Compares each case of cases.py on the CPU and on cuda. Prints each difference, or "", as JSON.

Usage: against_cuda.py LIBRARY_OF_FALLBACKS

On a real GPU this compares the values of each CPU fallback with those of the CUDA kernel. simcuda
computes on the CPU, often just as the fallback does. There this comparison shows only that torch's
CUDA code accepts the case, and gives the same shapes and dtypes.

An RNN gets a second check, which does not depend on simcuda's arithmetic: see `FallbackRnnValues`.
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
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


class FallbackRnnValues(TorchDispatchMode):
    """Overwrites the results of cuDNN's RNN ops with the CPU fallback's values.

    torch's own CUDA code then chooses the ops' arguments. A fallback that misreads an argument,
    such as the number of the cell type, makes the module disagree with the same module on the CPU.
    """

    def __init__(self):
        super().__init__()
        self.calls = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        results = op(*args, **(kwargs or {}))
        if op.name() in ("aten::_cudnn_rnn", "aten::_cudnn_rnn_backward"):
            self.calls += 1
            values = op(*tree_map_only(torch.Tensor, torch.Tensor.cpu, args))
            for result, value in zip(tree_leaves(results), tree_leaves(values)):
                if value is not None and value.numel() > 0:
                    result.copy_(value)
        return results


def compare(name):
    torch.testing.assert_close(
        run(name, "cpu", True), run(name, "cuda", True), rtol=2e-2, atol=2e-2
    )
    if name.startswith("rnn"):
        with FallbackRnnValues() as mode:
            on_cuda = run(name, "cuda", False)
        assert mode.calls == 2, "the module must call cuDNN's forward op and its backward op"
        torch.testing.assert_close(on_cuda, run(name, "cpu", False), rtol=1e-4, atol=1e-4)


def in_child(name):
    signal.alarm(60)
    try:
        compare(name)
        Path(name).write_text("")
    except Exception:
        Path(name).write_text(traceback.format_exc())


torch.ops.load_library(sys.argv[1])
# Each case gets a process, since one device fault would fail all later cases.
for name in CASES:
    Path(name).write_text("it crashed or hung")
in_children(partial(in_child, name) for name in CASES)
print(json.dumps({name: Path(name).read_text() for name in CASES}))
