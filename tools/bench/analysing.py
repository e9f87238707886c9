"""Measures saving, replaying, comparing and verifying one step of a language model.

As a program, this file is the job: analysing.py DEVICE MILLIONS_OF_PARAMETERS
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rescuing import time_dd
from runner import ENVIRONMENT, TORCHREPRO, start

PRETRAINED = "HuggingFaceTB/SmolLM2-135M"
# Maps millions of parameters to a Llama's vocabulary size, width and layer count.
LLAMAS = {13: (16384, 256, 12), 40: (24576, 384, 17), 400: (49152, 960, 32)}
SIZES = {"cpu": [13, 135], "cuda": [40, 400]}
SAVED_STEP = 3


def train(device: str, millions: int) -> None:
    """Prints the times of the last two steps, and then waits for a line of input."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    if millions in LLAMAS:
        words, width, layers = LLAMAS[millions]
        config = transformers.LlamaConfig(
            vocab_size=words,
            hidden_size=width,
            intermediate_size=width * 8 // 3,
            num_hidden_layers=layers,
            num_attention_heads=width // 64,
            tie_word_embeddings=True,
        )
        model = transformers.LlamaForCausalLM(config).to(device)
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(PRETRAINED, dtype=torch.float32)
    on_gpu = device == "cuda"
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=on_gpu)
    seconds = []
    for _ in range(SAVED_STEP + 1):
        began = time.monotonic()
        tokens = torch.randint(model.config.vocab_size, (4, 256) if on_gpu else (2, 128)).to(device)
        with torch.autocast(device, torch.bfloat16, enabled=on_gpu):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        seconds.append(time.monotonic() - began)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps([*seconds[-2:], peak]), flush=True)
    sys.stdin.readline()


def save_step(job: list[object], folder: Path) -> tuple[Path, float, float]:
    """Returns the capture, the seconds of its step, and those from then until it is on the disk."""
    record = start(job, True, "-o", str(folder), "--at-step", str(SAVED_STEP))
    assert record.stdout is not None
    _, step, _ = json.loads(record.stdout.readline())
    began = time.monotonic()
    while not (captures := list(folder.glob("*.repro"))):
        assert record.poll() is None, "no step was saved"
        time.sleep(0.01)
    writing = time.monotonic() - began
    record.communicate()
    return captures[0], step, writing


def run_command(*arguments: object) -> tuple[float, int]:
    """Returns the seconds and the peak resident KiB of a command of torchrepro, which must pass."""
    began = time.monotonic()
    command = list(map(str, [TORCHREPRO, *arguments]))
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{command} did not pass"
    return time.monotonic() - began, usage.ru_maxrss


def measure(device: str, millions: int, scratch: Path) -> dict[str, str]:
    job: list[object] = [__file__, device, millions]
    *steps, job_peak = json.loads(start(job, False).communicate()[0])
    step = min(steps)
    capture, saved_step, writing = save_step(job, scratch / "out")
    size = capture.stat().st_size
    copying, dd = saved_step - step, time_dd(size, scratch / "zeros")
    direct_dd = time_dd(size, scratch / "zeros", "oflag=direct")
    mode = ["--mode", "cpu" if device == "cpu" else "gpu"]
    opening, _ = run_command("inspect", capture)
    column = {
        "The step": f"{step:.2f} s",
        "The job's peak host memory": f"{job_peak / 1024:,.0f} MiB",
        "The capture": f"{size / 1e9:.2f} GB",
        "`dd` of as many bytes": f"{dd:.2f} s, or {direct_dd:.2f} s with `oflag=direct`",
        "Saving: the job's copy": f"{copying:.1f} s, {copying / dd:.1f} times `dd`",
        "Saving: writing the file": f"{writing:.1f} s, {writing / dd:.1f} times `dd`",
        "`inspect`, which reads the whole file": f"{opening:.1f} s",
    }
    commands = [["replay", *mode], ["verify", *mode]] + ([] if device == "cpu" else [["compare"]])
    for name, *flags in commands:
        seconds, peak = run_command(name, capture, *flags)
        column[f"`{name}`"] = f"{seconds:.1f} s, {seconds / step:.1f} steps"
        column[f"`{name}`, peak host memory"] = f"{peak / job_peak:.2f} of the job's"
    return column


def report(device: str, sizes: list[int] | None) -> None:
    columns = {}
    for millions in sizes or SIZES[device]:
        with tempfile.TemporaryDirectory(dir=".") as scratch:
            columns[f"{millions}M parameters"] = measure(device, millions, Path(scratch))
    print(f"\nAnalysing a step on {device}\n\n| | {' | '.join(columns)} |")
    print("|---" * (len(columns) + 1) + "|")
    for row in next(iter(columns.values())):
        print(f"| {row} | {' | '.join(column[row] for column in columns.values())} |", flush=True)


if __name__ == "__main__":
    train(sys.argv[1], int(sys.argv[2]))
