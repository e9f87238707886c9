"""A Triton kernel is blamed for what it may have written, and not for what it only reads."""

from pathlib import Path

import pytest
from product import line_of

HERE = Path(__file__).parent
pytest.importorskip("triton")
SCENARIOS = "triton_jobs.py"


def text_of(product, capture):
    return product.run("torchrepro", "replay", capture).stdout


def test_label_that_a_kernel_only_reads_keeps_its_sample(product, scenarios):
    assert product.failure(scenarios()["only_reads"])["samples"] == [25]
    assert "Triton" not in text_of(product, scenarios()["only_reads"])


def test_label_that_a_kernel_may_have_written_is_not_said_to_be_computed(product, scenarios):
    assert product.failure(scenarios()["may_write"])["samples"] == [25]
    text = text_of(product, scenarios()["may_write"])
    assert "a tensor that the Triton kernel keep_labels" in text
    assert "may have written" in text


def test_nan_is_not_blamed_on_the_old_contents_of_the_output(product, scenarios):
    capture = scenarios()["makes_a_nan"]
    assert product.failure(capture)["op"] == "take_root"
    assert product.failure(capture)["line"] == line_of(HERE / SCENARIOS, "# takes the root")
    assert "the Triton kernel take_root makes nan" in text_of(product, capture)
    assert "roots[1] = nan" in text_of(product, capture)
    for command in ("replay", "inspect", "minimize", "compare"):
        result = product.run("torchrepro", command, capture)
        assert "torchrepro::" not in result.stdout + result.stderr, command
