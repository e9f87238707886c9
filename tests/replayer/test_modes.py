"""`compare`, `doctor` and the options of the replay modes work on a simulated GPU."""

from pathlib import Path

import pytest
from product import CORPUS

HERE = Path(__file__).parent


@pytest.mark.parametrize(("bug", "verdict"), [("1", "device"), ("1:1", "multi_device")])
def test_verdict_holds_on_placeholder_values(product, bug, verdict):
    product.use("cuda").env["SIMCUDA_BROKEN"] = f"convolution_backward:{bug}"
    product.record("python", HERE / "split_model.py", flags=["--memory", "8M"])
    result = product.json("compare", product.capture())
    assert result["verdict"] == verdict
    assert result["modes"]["cpu"]["outcome"] == "passed"
    assert result["modes"]["blocking"]["ops_on_stand_ins"] > 0


def test_bad_label_in_each_mode(product):
    product.use("cuda").record("python", CORPUS / "box_label_too_large.py", "cuda")
    capture = product.capture()
    table = product.run("torchrepro", "compare", capture).stdout
    assert "Verdict   program. " in table
    assert "blocking  step 5 failed: label 12 is out of range for 12 classes" in table

    result = product.replay(capture, "--mode", "gpu", "--no-cudnn", "--repeat", 3)
    assert (result["failures"], result["runs"]) == (3, 3)
    result = product.replay(capture, "--timeout", 0.001, outcome="inconclusive")
    assert "was stopped after 0.001 s" in result["reason"]
    assert product.json("doctor", capture)["findings"] == []


def test_doctor_says_when_a_capture_has_no_facts_about_cuda(product):
    result = product.json("doctor", CORPUS / "captures" / "label_equals_class_count.v1.repro")
    assert [finding["rule"] for finding in result["findings"]] == ["facts"]


def test_doctor_tries_the_device(product):
    result = product.use("cuda").json("doctor", "--self-test")
    findings = {finding["rule"]: finding["text"] for finding in result["findings"]}
    assert "cuda:0 agree with the CPU" in findings["live"]
    assert "label 7 is out of range for 3 classes" in findings["self_test"]

    product.env["SIMCUDA_BROKEN"] = "convolution:1"
    result = product.json("doctor", exits=1)
    assert result["findings"][-1]["fault"]


def test_self_test_without_a_gpu_is_inconclusive(product):
    product.env["CUDA_VISIBLE_DEVICES"] = ""
    result = product.json("doctor", "--self-test", exits=125)
    assert "No GPU can be used" in result["findings"][-1]["text"]
