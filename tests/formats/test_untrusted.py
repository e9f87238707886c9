"""Captures open in the ways that people send them, and a replay stays inside its sandbox."""

import gzip
import os
import shutil
import tarfile
import zipfile

import pytest
from product import BUILD, CORPUS

SCENARIOS = "misbehaving.py"
STORED = CORPUS / "captures" / "label_equals_class_count.v1.repro"
LOAD = ["--load", BUILD / "libcustom_ops.so"]


def zipped(path, entries):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)


def read_error(product, name, *flags):
    """Replays a file that must be rejected within small limits, and returns the one-line error."""
    capped = ["prlimit", f"--data={1 << 30}", "--cpu=20"]
    result = product.run(*capped, "torchrepro", "replay", name, *flags)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert name in result.stderr
    return result.stderr


@pytest.mark.parametrize(
    "name",
    [
        "my step (1).TXT",
        "no-extension",
        "packed.zip",
        "a.gz",
        "misnamed.repro",
        "folder",
        "download",
    ],
)
def test_capture_as_people_send_it(product, name):
    whole, path = STORED.read_bytes(), product.folder / name
    if name.endswith(".zip"):
        zipped(path, {"log.txt": "text", "__MACOSX/._a.repro": "\0\5", "../out/a.repro": whole})
    elif name in ("a.gz", "misnamed.repro"):
        path.write_bytes(gzip.compress(whole))
    elif name == "folder":
        (path / "torchrepro-out").mkdir(parents=True)
        os.mkfifo(path / "pipe")
        shutil.copy(STORED, path / "torchrepro-out" / "a")
    elif name == "download":
        path.mkdir()
        zipped(path / "a.zip", {"a.repro": whole})
    else:
        path.write_bytes(whole)
    assert product.failure(name, "--mode", "CPU", "--memory", "1.5gb")["samples"] == [93]
    assert list(product.folder.iterdir()) == [path]


def folder_with_a_cut_capture(product):
    folder, whole = product.folder / "out", STORED.read_bytes()
    (folder / "step-min").mkdir(parents=True)
    (folder / "step.repro").write_bytes(whole)
    (folder / "half.repro").write_bytes(whole[: len(whole) // 2])
    (folder / "nothing.repro").touch()
    shutil.copy(CORPUS / "captures" / "nan_sqrt_zero_distance.v2.repro", folder / "step-min")
    return folder


@pytest.mark.parametrize("name", ["out", "out.tar", "out.tar.gz", "out.zip"])
def test_cut_capture_is_named_and_the_whole_one_is_used(product, name):
    folder = folder_with_a_cut_capture(product)
    for kind in ("tar", "gztar", "zip"):
        shutil.make_archive(folder, kind, product.folder, "out")
    assert product.failure(name)["samples"] == [93]
    warnings = product.run("torchrepro", "inspect", name).stderr.splitlines()
    assert sorted("half.repro" in line for line in warnings) == [False, True]
    assert sorted("nothing.repro" in line for line in warnings) == [False, True]


def test_damaged_files_do_not_hide_a_capture_below_them(product):
    folder_with_a_cut_capture(product)
    (product.folder / "dataset.tar.gz").write_bytes(gzip.compress(os.urandom(9999))[:5000])
    (product.folder / "half.repro").write_bytes(STORED.read_bytes()[:999])
    assert product.failure(".")["samples"] == [93]


def test_every_command_takes_a_tar_gz(product):
    shutil.make_archive(folder_with_a_cut_capture(product), "gztar", product.folder, "out")
    assert product.json("compare", "out.tar.gz")["verdict"] == "program"
    assert product.json("inspect", "out.tar.gz") == product.json("inspect", STORED)
    assert not product.json("doctor", "out.tar.gz")["fault"]
    assert product.json("minimize", "out.tar.gz")["folder"] == "out-min"


def test_tar_gz_that_is_cut_gives_the_captures_before_the_cut(product):
    (product.folder / "noise").write_bytes(os.urandom(1 << 20))
    with tarfile.open(product.folder / "whole.tgz", "w:gz") as archive:
        archive.add(STORED, "a.repro")
        archive.add(product.folder / "noise", "noise")
    whole = (product.folder / "whole.tgz").read_bytes()
    (product.folder / "late.tgz").write_bytes(whole[: -(1 << 18)])
    (product.folder / "early.tgz").write_bytes(whole[:2000])
    assert product.run("torchrepro", "replay", "whole.tgz").stderr == ""
    result = product.run("torchrepro", "replay", "late.tgz")
    assert (result.returncode, "cut short" in result.stderr) == (1, True)
    assert "cut short" in read_error(product, "early.tgz")


def test_archives_that_cannot_be_read(product):
    whole = STORED.read_bytes()
    (product.folder / "empty").mkdir()
    zipped(product.folder / "logs.zip", {"log.txt": "text"})
    zipped(product.folder / "whole.zip", {"a.repro": whole})
    (product.folder / "cut.zip").write_bytes((product.folder / "whole.zip").read_bytes()[:-30])
    (product.folder / "cut.gz").write_bytes(gzip.compress(whole)[:-300])
    (product.folder / "bomb.gz").write_bytes(gzip.compress(whole[:16] + bytes(1 << 26)) * 16)
    assert "holds no torchrepro capture" in read_error(product, "empty")
    assert "holds no torchrepro capture" in read_error(product, "logs.zip")
    assert "cut short" in read_error(product, "cut.zip")
    assert "cut short" in read_error(product, "cut.gz")
    assert "--limit archive=" in read_error(product, "bomb.gz")


def test_limit_can_be_lowered_and_raised_as_the_read_error_says(product):
    message = read_error(product, str(STORED), "--limit", "ops=5")
    assert product.failure(STORED, "--limit", "ops=5", *message.split()[-2:])["value"] == 10
    for setting in ("ops", "ops=many", "size=1", "tensors=-1G"):
        assert product.run("torchrepro", "replay", STORED, "--limit", setting).returncode == 2


def test_custom_op_runs_only_if_loaded_and_then_confined(product, scenarios):
    capture = scenarios()["reaches_out"]
    target = capture.parents[1] / "written"
    target.unlink()  # The job, which is not confined, wrote the file.
    assert "faulty::reach_out" in product.replay(capture, outcome="inconclusive")["reason"]
    message = product.failure(capture, *LOAD)["message"]
    assert message == "socket refused, write refused, exec refused"
    assert not target.exists()


def test_crash_is_a_result_that_names_the_op(product, scenarios):
    failure = product.failure(scenarios()["crashes"], *LOAD)
    assert failure["message"] == "faulty::crash crashed with SIGSEGV"


def test_op_that_opens_a_file_is_not_run_even_with_a_library(product, scenarios):
    result = product.replay(scenarios()["opens_a_file"], *LOAD, outcome="inconclusive")
    assert result["reason"] == "aten::from_file is not run in a replay"


def test_replay_keeps_to_its_memory(product, scenarios):
    capture = scenarios()["large_step"]
    result = product.replay(capture, "--memory", "64M", outcome="inconclusive")
    assert "memory" in result["reason"]
    product.replay(capture, "--memory", "2GiB", outcome="passed")


def test_source_text_comes_from_the_capture(product):
    recorded_file = "seed_gru_label.py"  # The program had this name when the capture was made.
    (product.folder / recorded_file).write_text("planted\n" * 100)
    failure = product.failure(STORED)
    assert failure["file"] == recorded_file
    assert failure["source"].startswith("loss = criterion(")
