"""Measures step time under the recorder and its alternatives, as ratios to an unrecorded run.

Each variant runs in a separate process. The processes take turns, so that all see the same load on
the machine. As a program, this file is one such process: step_time.py VARIANT WORKLOAD DEVICE
"""

import contextlib
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from runner import start, take_turn

STEPS_PER_TURN = {"tiny": 40}  # The other workloads take one step in each turn.
GPU_STEPS_PER_TURN = {"tiny": 100, "generate": 1}  # The other jobs take three.
WORKLOADS = {
    "cpu": ["tiny", "transformer", "cnn", "generate", "lora"],
    "cuda": ["finetune", "resnet50", "lora", "bert", "generate", "tiny"],
}
COMPILED_WORKLOADS = {"cpu": ["transformer"], "cuda": ["bert"]}
COMPILED = ", compiled"
WARM_UP = 4
# After a `record` block has ended, each op still passes through the dispatcher hook.
HOOK_ONLY = "hook, not recording"
VARIANTS = {
    "cpu": [
        "baseline",
        "torchrepro",
        HOOK_ONLY,
        "detect_anomaly",
        "TorchDispatchMode",
        "torch.save",
    ],
    "cuda": ["baseline", "torchrepro", "CUDA_LAUNCH_BLOCKING"],
}


@contextlib.contextmanager
def applied(variant: str, job: Any) -> Iterator[None]:
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    class PassThrough(TorchDispatchMode):
        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            return op(*args, **(kwargs or {}))

    with contextlib.ExitStack() as stack:
        if variant == HOOK_ONLY:
            import torchrepro

            with tempfile.TemporaryDirectory() as folder, torchrepro.record(folder):
                pass
        elif variant == "detect_anomaly":
            stack.enter_context(torch.autograd.detect_anomaly())
        elif variant == "TorchDispatchMode":
            stack.enter_context(PassThrough())
        elif variant == "torch.save":
            path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "step.pt"
            step = job.step

            def step_and_save() -> float:
                loss = step()
                torch.save((job.batch, job.model.state_dict(), job.optimizer.state_dict()), path)
                return loss

            job.step = step_and_save
        yield


def serve_on_gpu(variant: str, name: str, compiled: bool) -> None:
    """Waits for the GPU only at the end of a turn, so that the host can run ahead."""
    if variant == "CUDA_LAUNCH_BLOCKING":
        os.environ[variant] = "1"
    import gpu_jobs
    import torch

    torch.manual_seed(0)
    step, steps = gpu_jobs.JOBS[name](compiled), GPU_STEPS_PER_TURN.get(name, 3)
    for _ in sys.stdin:
        started = time.perf_counter()
        for _ in range(steps):
            step()
        torch.cuda.synchronize()
        print(json.dumps([(time.perf_counter() - started) / steps, None]), flush=True)


def serve(variant: str, workload: str, device: str) -> None:
    """For each line on stdin, takes a turn of steps, and prints their times and the last loss."""
    import workloads

    name = workload.removesuffix(COMPILED)
    if device == "cuda":
        return serve_on_gpu(variant, name, compiled=name != workload)
    job = workloads.job_named(name, device, compiled=name != workload)
    with applied(variant, job):
        for _ in sys.stdin:
            seconds = []
            for _ in range(STEPS_PER_TURN.get(name, 1)):
                started = time.perf_counter()
                loss = job.step()
                seconds.append(time.perf_counter() - started)
            print(json.dumps([statistics.median(seconds), loss]), flush=True)


def measure(workload: str, device: str, turns: int, variants: list[str]) -> list[float]:
    """Returns the baseline's seconds for a step, then each other variant's median ratio to it."""
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(
                start([__file__, variant, workload, device], recorded=variant == "torchrepro")
            )
            for variant in variants
        ]
        rounds = [[take_turn(process) for process in processes] for _ in range(WARM_UP + turns)]
    # Losses are compared only on the CPU, since two runs on a GPU differ even without the recorder.
    if device == "cpu" and any(baseline[1] != recorded[1] for baseline, recorded, *_ in rounds):
        sys.exit(f"recording changed the loss of {workload}")
    times = [[seconds for seconds, _ in one] for one in rounds[WARM_UP:]]
    ratios = [statistics.median(one[i] / one[0] for one in times) for i in range(1, len(variants))]
    return [statistics.median(one[0] for one in times), *ratios]


def measure_again(
    workload: str, device: str, starts: int, turns: int, variants: list[str]
) -> list[float]:
    """Returns the means of `measure` over several starts of the processes.

    A process's speed depends on the layout of its heap. The alternatives to the recorder cost far
    more than that effect, so they are started only once.
    """
    repeated = [variant for variant in variants if variant in ("baseline", "torchrepro", HOOK_ONLY)]
    rows = [measure(workload, device, turns, repeated if i else variants) for i in range(starts)]
    return [statistics.mean(row[i] for row in rows if i < len(row)) for i in range(len(variants))]


def report(
    device: str, starts: int, turns: int, workloads: list[str] | None, compiled: bool = False
) -> None:
    # The alternatives would change what is compiled.
    variants = VARIANTS[device][: 2 if compiled else None]
    if compiled:
        workloads = [f"{name}{COMPILED}" for name in workloads or COMPILED_WORKLOADS[device]]
    print(f"\nStep time relative to baseline, over {starts} starts of {turns} interleaved turns\n")
    print("| | " + " | ".join(variants) + " |\n|" + "---|" * (len(variants) + 1))
    for workload in workloads or WORKLOADS[device]:
        seconds, *ratios = measure_again(workload, device, starts, turns, variants)
        cells = " | ".join(f"{ratio:.2f}" for ratio in ratios)
        print(f"| {workload} | {seconds * 1e3:.3g} ms | {cells} |", flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
