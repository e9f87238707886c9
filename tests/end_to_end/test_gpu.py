"""The corpus goes through record, replay, compare and minimize on `cuda`."""

import importlib.util
import re
from pathlib import Path

import pytest
import torchrepro
from product import BUILD, CORPUS, EXPECTED, GPU_OUTPUT, culprit_line

pytestmark = pytest.mark.gpu
FAILING_PROGRAMS = [
    name
    for name, expected in EXPECTED.items()
    if expected["kind"] in ("op_error", "nan") and not expected.get("cpu_only")
]


def keep(product, name, folder):
    """Copies the capture into the folder, without the machine's paths, and returns the new name.

    Only a capture from a real GPU is called NAME.cuda.repro.
    """
    gpu = torchrepro.load(product.capture()).facts.get("gpu", "unknown")
    kept = Path(folder) / f"{name}.{gpu if gpu in ('simcuda', 'unknown') else 'cuda'}.repro"
    assert product.run(BUILD / "strip_paths", product.capture(), kept).returncode == 0
    return kept.name


@pytest.mark.parametrize("name", FAILING_PROGRAMS)
def test_corpus_in_every_mode(product, name):
    program, expected = CORPUS / f"{name}.py", EXPECTED[name]
    for package in re.findall(
        r"^from (torchvision|transformers)", program.read_text(), re.MULTILINE
    ):
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"needs {package}")
    flags = ["--nan"] if expected["kind"] == "nan" else []
    recorded = product.use("cuda").record("python", program, "cuda", flags=flags)
    assert product.captures(), recorded.stderr
    kept = keep(product, name, GPU_OUTPUT or product.folder)
    assert GPU_OUTPUT or kept == f"{name}.simcuda.repro"
    result = product.json("compare", product.capture())
    assert result["verdict"] == "program"
    assert result["modes"]["gpu"]["outcome"] == "failed"
    for mode in ("cpu", "blocking", "no_cudnn"):
        failure = result["modes"][mode]["failure"]
        assert failure["line"] == culprit_line(name)
        assert failure["op"].removeprefix("aten::") in expected["ops"]
        if expected.get("must_name_samples"):
            assert (failure["value"], failure["samples"]) == (
                expected.get("value"),
                expected["samples"],
            )


def test_bad_label_from_its_assert_to_a_script(product):
    recorded = product.use("cuda").record("python", CORPUS / "label_equals_class_count.py", "cuda")
    assert "label 10 is out of range for 10 classes" in recorded.stderr
    assert "device-side assert" in product.json("inspect", "out")["facts"]["device_error"]
    assert product.failure("out")["samples"] == [93]
    assert product.json("compare", "out")["verdict"] == "program"
    result = product.json("minimize", "out", "-o", "min")
    assert (result["ops"], result["script_confirmed"]) == (1, True)


def test_self_test_reads_pinned_bytes_after_an_assert(product):
    result = product.use("cuda").json("doctor", "--self-test")
    assert "label 7 is out of range" in result["findings"][-1]["text"]
