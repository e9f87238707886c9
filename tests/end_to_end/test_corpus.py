"""Each program of corpus/ is recorded, replayed and minimized."""

import ast
import math
import os
import re
import shutil
from pathlib import Path

import pytest
import torchrepro
from product import CORPUS, DEVICES, EXPECTED, culprit_line, samples_of

# These programs fail on a dtype or on a whole matrix, so no single value can be repaired.
WITHOUT_A_VALUE_TO_REPAIR = {"boolean_labels", "cholesky_duplicate_points"}
ADVICE = {
    "bce_target_two": "Scale the targets to 0 to 1",
    "bert_label_minus_one": "ignore_index=-1",
    "cholesky_duplicate_points": "Look for duplicate rows",
    "embedding_bag_range": "the vocabulary that this table was sized for",
    "gather_caption_vocab": "disagree on a size",
    "generate_multinomial": "A row is masked out entirely",
    "gpt2_pad_token": "resize_token_embeddings",
    "nan_adam_half": "Keep the weights in float32",
    "nan_empty_answer": "The mask of this row is empty",
    "nan_input_pixel": "Fix or drop the data",
    "nan_log_zero_box": "Keep its argument above 0",
    "nan_masked_softmax": "A row is masked out entirely",
    "nan_sqrt_zero_distance": "Add a small epsilon inside it",
    "normal_negative_std": "learn its logarithm",
    "one_hot_negative": "before this op",
    "repeat_negative_duration": "A count cannot be negative",
    "token_id_equals_vocab_size": "give the table 121 rows",
    "boolean_labels": ".long()",
    "box_label_too_large": "give the last layer 13 outputs",
    "extra_class_folder": "If 3 is a real class",
    "label_equals_class_count": "Label 0 occurs too",
    "seg_void_255": "ignore_index=255",
}


def programs(*kinds):
    return [
        (name, device)
        for name, expected in EXPECTED.items()
        if expected["kind"] in kinds
        for device in (["cpu"] if expected.get("cpu_only") else DEVICES)
    ]


def assert_same_failure(failure, expected):
    assert failure["op"].removeprefix("aten::") in expected["ops"]
    nan_message = r" (makes|is given) -?(nan|inf)"
    assert re.search(
        nan_message if expected["kind"] == "nan" else expected["message"], failure["message"]
    )
    if "value" in expected:
        assert math.isclose(failure["value"], expected["value"], rel_tol=0.01)
        assert failure["limit"] == expected.get("limit")


def assert_shrinks(product, name, expected):
    result = product.json("minimize", product.capture(), "-o", "min")
    assert result["ops"] == 1
    inputs = product.json("inspect", "min/min.repro")["ops"][0]["inputs"]
    assert max(math.prod(tensor["shape"]) for tensor in inputs) <= expected["smallest_elements"]
    assert result["elements"] <= expected["smallest_elements"] + 4
    assert result["script_confirmed"]
    assert result["repair_passes"] is (None if name in WITHOUT_A_VALUE_TO_REPAIR else True)
    assert_same_failure(product.failure("min/min.repro"), expected)
    script = (product.folder / "min" / "repro.py").read_text()
    assert [
        ast.unparse(node) for node in ast.parse(script).body if isinstance(node, ast.Import)
    ] == ["import torch"]
    assert len(script) < 2048
    assert "torch.ops" not in script
    report = (product.folder / "min" / "report.md").read_text()
    assert script in report
    assert str(CORPUS) not in report


@pytest.mark.parametrize(("name", "device"), programs("op_error", "nan"))
def test_failure_is_found_and_shrunk(product, name, device):
    program, expected = CORPUS / f"{name}.py", EXPECTED[name]
    culprit = culprit_line(name)
    flags = ["--nan"] if expected["kind"] == "nan" else []
    recorded = product.use(device).record("python", program, device, flags=flags)
    assert recorded.returncode == 1
    report = recorded.stderr.partition("torchrepro: step")[2]
    assert f"{name}.py:{culprit}  " in report
    assert ADVICE[name] in report.partition("  Next  ")[2].partition("\n")[0]
    product.unplug()  # The capture must open without the device.
    if kept := os.environ.get("TORCHREPRO_KEEP"):  # `make test-versions` keeps the captures.
        shutil.copy(product.capture(), Path(kept) / f"{name}.{device}.repro")

    failure = product.failure(product.capture())
    assert_same_failure(failure, expected)
    assert (Path(failure["file"]), failure["line"]) == (program, culprit)
    for key in {"phase", "step", "position"} & expected.keys():
        assert failure[key] == expected[key]
    assert failure["samples"] == samples_of(name)
    # The search runs on the CPU for both devices, so only the harder case, a GPU's capture, is
    # minimized.
    if device != "cpu" or expected.get("cpu_only") or kept:
        assert_shrinks(product, name, expected)


@pytest.mark.parametrize(("name", "device"), programs("outside_ops"))
def test_error_that_no_kernel_raised_blames_no_innocent_op(product, name, device):
    assert product.use(device).record("python", CORPUS / f"{name}.py", device).returncode == 1
    # This program fails in batch_norm's argument check, which is Python code.
    is_argument_error = name == "deeplab_batch_of_one"
    result = product.replay(product.capture(), outcome="failed" if is_argument_error else "passed")
    assert EXPECTED[name]["message"] in result["reported"]
    assert not is_argument_error or result["failure"]["op"] == "aten::batch_norm"
    capture = torchrepro.load(product.capture())
    assert "Traceback" in capture.facts["traceback"]
    assert not capture.batch[0].tensor.is_meta


@pytest.mark.parametrize(("name", "device"), programs("healthy"))
def test_healthy_program_is_not_disturbed(product, name, device):
    command = ["python", CORPUS / f"{name}.py", device]
    baseline = product.use(device).run(*command)
    recorded = product.record(*command)
    assert (recorded.returncode, recorded.stdout, recorded.stderr) == (
        0,
        baseline.stdout,
        baseline.stderr,
    )
    assert list(product.folder.iterdir()) == []
