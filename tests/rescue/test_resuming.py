"""A job that resumes from its rescue ends bit for bit as a job that never failed."""

import json
import re
import shutil
import socket
from pathlib import Path

import pytest
from product import DEVICES, DEVICES_WITH_GPU, ON_REAL_GPU

HERE = Path(__file__).parent
ALWAYS = ["--rescue", "always"]
SHARDS = {"model-rank0", "model-rank1", "optimizer-rank0", "optimizer-rank1"}


def exit_codes_in(result):
    assert result.returncode == 0, result.stderr
    return json.loads(re.search(r"exit codes of the scenarios: (\{.*?\})", result.stderr)[1])


def fail_and_resume(product, program, *names):
    """Returns the exit code of each failed job."""
    command = ["python", HERE / program, product.device, *names]
    failed = product.record(*command, flags=ALWAYS)
    codes = exit_codes_in(failed)
    assert all(codes.values()), failed.stderr
    assert failed.stderr.count("  Resume    step = torchrepro.restore(") == len(codes), (
        failed.stderr
    )
    assert "  Caveat " not in failed.stderr, failed.stderr
    product.env["RESUME"] = "1"
    resumed = product.run(*command)
    assert exit_codes_in(resumed) == dict.fromkeys(codes, 0), resumed.stderr
    return codes


@pytest.mark.parametrize("device", DEVICES)
def test_plain_loops(product, device):
    codes = fail_and_resume(product.use(device), "loops.py")
    assert (codes["bad_label"], codes["exits_in_its_handler"]) == (1, 3)
    if device == "cuda":
        assert (codes["abort"], codes["watchdog"]) == (-6, -6)
        # The capture is named by the host's count of steps, which was ahead of the device's.
        assert list(product.folder.glob("out/host_ahead-step[6-9].rescue"))


def test_full_gpu_is_read_after_the_job_has_ended(product):
    """The job's context takes 300 MB, which leaves no room for the context of a reader."""
    product.use("cuda").env |= {
        "SIMCUDA_SHARED": str(product.folder),
        "SIMCUDA_DEVICES": "1",
        "SIMCUDA_MEGABYTES": "500",
    }
    command = ["python", HERE / "loops.py", "cuda", "bad_label"]
    refused = product.record(*command, flags=ALWAYS)
    assert "could not be read: the GPU is too full" in refused.stderr.partition("Rescued")[2]
    product.env["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    fail_and_resume(product, "loops.py", "bad_label")


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["bad_label", "fused", "expandable", "out_of_memory"])
def test_large_model(product, name):
    """Has 369M parameters on a real GPU. On simcuda its weights exceed what a step may copy."""
    product.use("cuda").env["MODEL_SIZE"] = "4096 22" if ON_REAL_GPU else "1024 3"
    fail_and_resume(product, "loops.py", name)
    shutil.rmtree(product.folder / "out")


@pytest.mark.parametrize("device", DEVICES_WITH_GPU)
def test_trainer_and_lightning(product, device):
    for package in ("transformers", "accelerate", "peft", "lightning"):
        if ON_REAL_GPU:
            pytest.importorskip(package)
    fail_and_resume(product.use(device), "trainers.py")


def torchrun(product, kind, ranks=2):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = ["--master-addr", "127.0.0.1", "--master-port", server.getsockname()[1]]
    launcher = ["python", "-m", "torch.distributed.run", "--nproc-per-node", ranks, *address]
    return [*launcher, HERE / "ranks.py", product.device, kind]


@pytest.mark.parametrize(
    ("kind", "device", "stems"),
    [
        ("ddp", "cpu", {"model", "optimizer"}),
        ("ddp", "cuda", {"model", "optimizer"}),
        ("fsdp", "cpu", SHARDS),
        ("fsdp", "cuda", SHARDS),
        ("fsdp_both_fail", "cpu", SHARDS),
    ],
)
def test_ranks(product, kind, device, stems):
    failed = product.use(device).record(*torchrun(product, kind), flags=ALWAYS)
    assert failed.stderr.count("  Rescued ") == failed.stderr.count("  Resume ") == 1, failed.stderr
    (rescue,) = (product.folder / "out").glob("*.rescue")
    found = {path.stem for path in rescue.glob("*.safetensors")}
    assert found == stems | {"random-rank0", "random-rank1"}
    product.env["RESUME"] = "1"
    resumed = product.run(*torchrun(product, kind))
    assert resumed.returncode == 0, resumed.stderr
    if (kind, device) == ("fsdp", "cpu"):
        alone = product.run(*torchrun(product, kind, ranks=1))
        assert "holds the separate states of 2 ranks, but this job has 1" in alone.stderr


def test_surviving_rank_of_ddp_is_rescued(product):
    failed = product.record(*torchrun(product, "ddp_rank_killed"), flags=ALWAYS)
    assert "the weights and the optimizer after 5 finished steps" in failed.stderr


def test_sharded_job_on_two_machines(product):
    """Each launcher stands for a machine, and has its own `record`."""

    def run_on_both(*prefix):
        command = torchrun(product, "fsdp", ranks=1)
        nodes = [
            product.start(*prefix, *command[:3], "--nnodes", 2, "--node-rank", node, *command[3:])
            for node in (0, 1)
        ]
        return [(node.communicate(timeout=300)[1], node.returncode) for node in nodes]

    for report, _ in run_on_both("torchrepro", "record", "-o", "out", *ALWAYS, "--"):
        assert "  Caveat    This machine ran 1 of 2 ranks." in report
    product.env["RESUME"] = "1"
    for errors, exit_code in run_on_both():
        assert exit_code == 0, errors
    index = next(product.folder.glob("out/*rank0*.rescue/rescue.json"))
    index.write_text(json.dumps(json.loads(index.read_text()) | {"finished_steps": 4}))
    for errors, _ in run_on_both():
        assert "need rescues of one step, but have those of the steps [4, 5]" in errors


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("fsdp_rank_killed", "1 rank of the job could not be reached"),
        ("fsdp1", "FullyShardedDataParallel is not supported"),
    ],
)
def test_sharded_job_that_cannot_be_rescued(product, kind, reason):
    failed = product.record(*torchrun(product, kind), flags=ALWAYS)
    assert f"  Rescued   nothing: {reason}" in failed.stderr, failed.stderr
    assert not list((product.folder / "out").glob("*.rescue"))
