"""Runs the benchmark's workloads and the corpus in each precision, for verify_rates.py.

Usage: half_precision_jobs.py DEVICE [JOB...]

Each job runs in a forked child, whose capture is named after the job and the precision. A job stops
after its third step.
"""

import contextlib
import multiprocessing
import runpy
import sys
import warnings
from functools import partial
from pathlib import Path

import torch
import torchrepro
import torchvision  # noqa: F401 (Each child would import it again.)
from torch.optim.optimizer import register_optimizer_step_post_hook

ROOT = Path(__file__).resolve().parents[2]
DEVICE = sys.argv[1]
PRECISIONS = [("float32", False)] + [(n, a) for n in ("float16", "bfloat16") for a in (False, True)]


def run(program, arguments, dtype, autocast):
    steps = []

    def stop_after_three(*_):
        steps.append(None)
        if len(steps) == 3:
            sys.exit(0)

    register_optimizer_step_post_hook(stop_after_three)
    if "generate" in arguments:  # Generation has no optimizer, and so never reaches step 1.
        torchrepro.capture_step()
    sys.argv[1:] = [*arguments, DEVICE]
    if not autocast:
        torch.set_default_dtype(dtype)
    # Autocast's cache is off, since it would keep each weight as it was in the first step.
    with (
        torch.autocast(DEVICE, dtype, autocast, cache_enabled=False),
        contextlib.suppress(Exception),
    ):
        runpy.run_path(str(program), run_name="__main__")


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    jobs = {path.stem: (path, []) for path in sorted((ROOT / "corpus").glob("*.py"))}
    jobs |= {
        name: (ROOT / "tools/bench/workloads.py", [name, "3"])
        for name in ("tiny", "transformer", "cnn")
    }
    jobs["generate"] = (ROOT / "tools/bench/workloads.py", ["generate", "1"])
    for name, job in jobs.items():
        for dtype, autocast in PRECISIONS if not sys.argv[2:] or name in sys.argv[2:] else []:
            sys.argv[0] = f"{name}_{dtype}" + "_autocast" * autocast
            work = partial(run, *job, getattr(torch, dtype), autocast)
            child = multiprocessing.get_context("fork").Process(target=work)
            child.start()
            child.join()


main()
