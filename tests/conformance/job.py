"""Runs PyTorch's own OpInfo samples, as a job for `torchrepro record`.

Usage: job.py SHARE SEED

Each OpInfo's samples, and each error input, run in a forked child that then fails, and so leaves a
capture. manifest.jsonl says what each capture holds, and which children crashed.
"""

import json
import multiprocessing
import random
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# driver.cpp finds this op in the trace, and compares its first two arguments.
LIBRARY = torch.library.Library("conformance", "DEF")
LIBRARY.define("expect(Tensor actual, Tensor expected_bytes, int sample) -> ()")
LIBRARY.impl("expect", lambda *_: None, "CompositeExplicitAutograd")


def note(**entry):
    with open("manifest.jsonl", "a") as manifest:
        manifest.write(json.dumps(entry) + "\n")


def call(info, sample):
    return info.op(sample.input, *sample.args, **sample.kwargs)


def run_samples(info, samples, capture):
    compared = []
    for number, sample in enumerate(samples):
        try:
            results = tree_leaves(call(info, sample))
        except Exception:  # The sample does not suit this build of torch.
            continue
        tensors = [result for result in results if isinstance(result, torch.Tensor)]
        for tensor in tensors:
            actual = tensor.to_dense().resolve_conj().resolve_neg()
            # The bytes go through NumPy, so that the recorder saves them and a replay cannot
            # compute them.
            flat = torch.empty(actual.shape, dtype=actual.dtype).copy_(actual).view(-1)
            expected = torch.from_numpy(flat.view(torch.uint8).numpy().copy())
            torch.ops.conformance.expect(actual, expected, number)
        compared += [number] if tensors else []
    note(kind="samples", capture=capture, op=info.full_name, samples=compared)
    raise RuntimeError("all samples have run")


class SeesBackendErrors(TorchDispatchMode):
    seen = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        try:
            return op(*args, **(kwargs or {}))
        except Exception:
            self.seen = True
            raise


def run_error(info, sample, capture):
    # A dispatch mode decides whether a backend op raised. If the recorder decided, an error that it
    # misses would not count against it.
    with SeesBackendErrors() as mode:
        try:
            call(info, sample)
        except Exception:
            in_backend = mode.seen
        else:
            return
    try:
        call(info, sample)
    except Exception as error:
        message = str(error).strip().partition("\n")[0].strip()
        note(kind="error", capture=capture, op=info.full_name, message=message, backend=in_backend)
        raise


def in_child(work, info, inputs, capture):
    sys.argv[0] = capture
    child = multiprocessing.get_context("fork").Process(target=work, args=(info, inputs, capture))
    child.start()
    child.join()
    if child.exitcode < 0:
        note(kind="crash", capture=capture, op=info.full_name)


def main():
    share, seed = float(sys.argv[1]), int(sys.argv[2])
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    chosen = random.Random(seed).sample(range(len(op_db)), round(share * len(op_db)))
    for index in sorted(chosen):
        info = op_db[index]
        if torch.float32 in info.supported_dtypes("cpu"):
            samples = list(info.sample_inputs("cpu", torch.float32))
            in_child(run_samples, info, samples, f"samples{index}")
        for number, error in enumerate(info.error_inputs("cpu") if info.error_inputs_func else []):
            in_child(run_error, info, error.sample_input, f"error{index}_{number}")


main()
