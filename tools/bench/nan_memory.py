"""The host memory that `--nan` takes, beside that of a plain recording.

Run as a program, it is the job: nan_memory.py OPTIMIZER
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
        "| Optimizer | Weights, MiB | Plain, MiB | `--nan`, MiB | As a ratio to the weights |\n"
        "|---|---|---|---|---|"
    )
    for name in OPTIMIZERS:
        plain, nan = (run_json([__file__, name], True, *flags) for flags in ([], ["--nan"]))
        print(
            f"| {name} | {nan['weights']:.0f} | {plain['journal']:.0f} | {nan['journal']:.0f} "
            f"| {nan['journal'] / nan['weights']:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    print(json.dumps(train(sys.argv[1])))
