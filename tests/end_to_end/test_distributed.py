"""The rank that caused a failure is named. The ranks are real processes, on gloo over loopback."""

import signal
import socket
import threading
from pathlib import Path

import pytest
import torchrepro
from product import line_of

HERE = Path(__file__).parent
PROGRAM = HERE / "distributed.py"
CULPRIT = {"rank": 1, "step": 3, "value": 7, "samples": [29], "line": line_of(PROGRAM, "# culprit")}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def torchrun(kind, *options, port=None, program=PROGRAM):
    address = ["--master-addr", "127.0.0.1", "--master-port", port or free_port()]
    return ["python", "-m", "torch.distributed.run", *options, *address, program, kind]


def report_in(result):
    assert result.returncode == 1
    assert result.stderr.count("\ntorchrepro: ") == 1, result.stderr
    return result.stderr.partition("\ntorchrepro: ")[2]


def summary(failure):
    return {key: failure[key] for key in CULPRIT}


@pytest.mark.parametrize("kind", ["ddp", "fsdp"])
def test_report_leads_with_the_rank_that_failed_first(product, kind):
    product.env["SLURM_JOB_ID"] = "4711"
    report = report_in(product.record(*torchrun(kind, "--nproc-per-node", 2), flags=["--full"]))
    assert report.startswith("step 3 failed on rank 1: label 7 is out of range for 3 classes")
    assert "  Others    rank 0: " in report
    other, failed = product.captures()
    assert failed.name == "distributed-job4711-rank1-step3.repro"
    assert other.stat().st_size < 600_000
    assert summary(product.failure("out")) == CULPRIT
    # The rank's forward pass replays without its peer, from the saved results of the collectives.
    (loss,) = [op for op in torchrepro.load(failed).ops if op.error]
    assert loss.inputs()["self"].exp().sum(1).tolist() == pytest.approx([1] * 4)


def test_nan_that_a_rank_produced_differs_from_one_that_it_received(product):
    report = report_in(product.record(*torchrun("nan", "--nproc-per-node", 2), flags=["--nan"]))
    assert report.startswith("step 3 failed on rank 1: ")
    received, made = (product.failure(path) for path in product.captures())
    assert (received["op"], received["non_finite"]["source"]) == ("c10d::allreduce_", "received")
    assert (made["non_finite"]["source"], made["phase"]) == ("made", "backward")
    assert made["line"] == line_of(PROGRAM, "# no slope")
    assert product.failure("out")["rank"] == 1


def test_one_record_on_each_node_and_a_shared_folder(product):
    port = free_port()
    record = ["torchrepro", "record", "-o", "out", "--"]
    nodes = [
        product.start(*record, *torchrun("ddp", "--nnodes", 2, "--node-rank", node, port=port))
        for node in (0, 1)
    ]
    first, second = (node.communicate(timeout=300)[1] for node in nodes)
    assert "Probably on another node" in first
    assert "label 7 is out of range" in second
    assert summary(product.failure("out")) == CULPRIT


def test_rank_that_hung_comes_before_the_one_that_its_watchdog_ended(product):
    report = report_in(product.record(*torchrun("hang", "--nproc-per-node", 2)))
    assert report.startswith("step 0 ended on rank 1 ")
    assert "it may have hung" in report
    assert "  Others    rank 0: timed out waiting." in report
    peer = product.captures()[0]
    assert product.replay(peer, outcome="inconclusive")["reported"] == "SIGABRT"
    assert "SIGABRT, after Watchdog caught" in product.run("torchrepro", "replay", peer).stdout


def test_traceback_does_not_wait_for_the_capture(product):
    (product.folder / "job.py").write_text("""
import sys, torch, torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
print("ready", flush=True)
sys.stdin.readline()
torch.zeros(3)[torch.tensor([7])]
""")
    product.env["GLOO_SOCKET_IFNAME"] = "lo"
    with product.start("torchrepro", "record", "-o", "out", "--", "python", "job.py") as record:
        assert "ready\n" in record.stdout
        record.send_signal(signal.SIGSTOP)
        rescue = threading.Timer(60, record.send_signal, [signal.SIGCONT])
        rescue.start()
        print(file=record.stdin, flush=True)
        assert any("IndexError" in line for line in record.stderr)
        printed_first = not rescue.finished.is_set()
        rescue.cancel()
        record.send_signal(signal.SIGCONT)
        record.communicate()
    assert printed_first
    assert product.failure("out")["value"] == 7


def test_spawned_children_are_recorded(product):
    report = report_in(product.record("python", PROGRAM, "spawn"))
    assert report.startswith("step 3 failed on rank 1: label 7")
    assert summary(product.failure("out")) == CULPRIT


DIFFER = HERE / "ranks_differ.py"
EACH_STEP = f"ranks_differ.py:{line_of(DIFFER, '# each step')}"


def report_when_rank_one(product, kind):
    report = report_in(product.record(*torchrun(kind, "--nproc-per-node", 2, program=DIFFER)))
    assert " on rank 1" in report.partition("\n")[0]
    assert "another node" not in report
    return report.replace(f"{HERE}/", "")


@pytest.mark.parametrize("kind", ["skips", "finishes", "hangs"])
def test_rank_that_did_not_join_is_named(product, kind):
    report = report_when_rank_one(product, kind)
    assert "rank 1 did not join a collective" in report
    assert f"rank 0: all_reduce of float32[6] at {EACH_STEP}, its call 4 in group 1" in report
    last = "barrier" if kind == "skips" else f"all_reduce of float32[6] at {EACH_STEP}, its call 3"
    assert f"rank 1: {last}" in report
    assert ("may have hung" in report) == (kind == "hangs")
    assert "rank 1 did not join" in product.run("torchrepro", "replay", "out").stderr


def test_rank_that_brought_another_size_is_named(product):
    report = report_when_rank_one(product, "brings_more")
    assert "rank 1 called a collective that differs" in report
    assert f"rank 0: all_reduce of float32[6] at {EACH_STEP}" in report
    assert f"rank 1: all_reduce of float32[9] at {EACH_STEP}" in report


@pytest.mark.parametrize(
    ("kind", "cause"), [("is_killed", "ended first"), ("has_a_typo", "KeyError")]
)
def test_rank_that_failed_is_not_blamed_for_a_missing_collective(product, kind, cause):
    report = report_when_rank_one(product, kind)
    assert cause in report
    assert "collective" not in report


def report_of_endings(product, *names):
    result = product.record("python", HERE / "rank_endings.py", *names)
    assert result.stderr.count("\ntorchrepro: ") == len(names), result.stderr
    return result.stderr.partition("\ntorchrepro: ")[2]


@pytest.mark.parametrize(
    ("name", "cause", "other"),
    [
        ("download_is_reset", "[13]", "stopped"),
        ("pipe_breaks", "BrokenPipeError", "stopped"),
        ("hangs_until_heartbeat", "rank 1 did not join a collective", "timed out waiting"),
        ("hangs_until_watchdog", "rank 1 did not join a collective", "aborted while waiting"),
        ("is_killed_and_peer_exits", "This process ended first", "failed too"),
    ],
)
def test_rank_at_fault_is_named_and_not_its_peer(product, name, cause, other):
    report = report_of_endings(product, name)
    assert " on rank 1" in report.partition("\n")[0]
    assert cause in report
    assert f"  Others    rank 0: {other}." in report
    assert "another node" not in report


def test_rank_that_aborts_in_no_collective_is_the_cause(product):
    report = report_of_endings(product, "peer_aborts_by_itself")
    assert report.startswith('step 3 ended on rank 0 with "SIGABRT"')
    assert "did not join" not in report


def test_jobs_that_share_rank_numbers_are_explained_apart(product):
    report = report_of_endings(product, "has_bad_index", "download_is_reset")
    assert "index 7 is out of range" in report
    assert "ConnectionResetError" in report
    assert "failed too" not in report
