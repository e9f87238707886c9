"""Measures the host memory that `record --nan` takes, beside that of a default recording.

As a program, this file is the job: nan_memory.py OPTIMIZER
"""

import json
import sys

from footprint import resident_megabytes
from runner import run_json

OPTIMIZERS = {"SGD": ("SGD", False), "AdamW": ("AdamW", False), "AdamW, fused": ("AdamW", True)}


def train(name: str) -> dict[str, float]:
    import torch

    model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(8)))
    kind, fused = OPTIMIZERS[name]
    optimizer = getattr(torch.optim, kind)(model.parameters(), lr=1e-4, fused=fused)
    for _ in range(8):
        optimizer.zero_grad()
        model(torch.randn(16, 2048)).square().mean().backward()
        optimizer.step()
    weights = sum(weight.nbytes for weight in model.parameters()) / 2**20
    return {"weights": weights, "journal": resident_megabytes()["Shmem"]}


def report() -> None:
    print(
        "\nThe journal's resident memory after 8 steps\n\n"
        "| Optimizer | Weights, MiB | Default, MiB | `--nan`, MiB | As a ratio to the weights |\n"
        "|---|---|---|---|---|"
    )
    for name in OPTIMIZERS:
        default, nan = (run_json([__file__, name], True, *flags) for flags in ([], ["--nan"]))
        print(
            f"| {name} | {nan['weights']:.0f} | {default['journal']:.0f} | {nan['journal']:.0f} "
            f"| {nan['journal'] / nan['weights']:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    print(json.dumps(train(sys.argv[1])))
