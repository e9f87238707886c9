"""The whole job on an NVIDIA GPU. `make test-gpu` runs these, with the other tests marked gpu.

The same tests run on simgpu, which checks the tests themselves, with TORCHREPRO_TEST_GPU=simgpu.
"""

import importlib.util
import json
import os
import re

import pytest
from product import BUILD, CORPUS, line_of

pytestmark = pytest.mark.gpu
GPU = os.environ.get("TORCHREPRO_TEST_GPU", "cuda")
SCENARIOS = "streams.py"
EXPECTED = json.loads((CORPUS / "expected.json").read_text())
FAULTS = [
    name
    for name, expected in EXPECTED.items()
    if expected["kind"] in ("op_error", "nan") and (GPU == "cuda" or not expected.get("cpu_only"))
]
SMALL_CAPTURE = 300_000


@pytest.fixture
def load(request):
    return request.getfixturevalue("load_simgpu") if GPU == "simgpu" else []


@pytest.mark.parametrize("name", FAULTS)
def test_corpus_in_every_mode(product, load, name):
    program, expected = CORPUS / f"{name}.py", EXPECTED[name]
    for package in re.findall(
        r"^from (torchvision|transformers)", program.read_text(), re.MULTILINE
    ):
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"needs {package}")
    flags = ["--nan"] if expected["kind"] == "nan" else []
    product.use(GPU).record("python", program, GPU, flags=flags)
    answer = product.json("compare", product.capture(), *load)
    assert answer["verdict"] == "program"
    assert answer["modes"]["gpu"]["outcome"] == "failed"
    for mode in ("cpu", "blocking", "no_cudnn"):
        failure = answer["modes"][mode]["failure"]
        assert failure["line"] == line_of(program, "# culprit")
        assert failure["op"].removeprefix("aten::") in expected["ops"]
        if expected.get("must_name_samples"):
            assert (failure["value"], failure["samples"]) == (
                expected.get("value"),
                expected["samples"],
            )
    if GPU == "cuda" and product.capture().stat().st_size < SMALL_CAPTURE:
        stored = CORPUS / "captures" / f"{name}.cuda.repro"
        assert product.run(BUILD / "strip_paths", product.capture(), stored).returncode == 0


def test_pinned_bytes_survive_an_assert(product, load):
    answer = product.use(GPU).json("doctor", "--self-test", *load)
    assert "label 7 is out of range" in answer["findings"][-1]["text"]


@pytest.mark.skipif(GPU != "cuda", reason="simgpu has one queue and no graphs")
@pytest.mark.parametrize("name", ["side_stream", "after_a_graph"])
def test_streams_and_graphs(product, scenarios, name):
    failure = product.failure(scenarios(GPU)[name])
    assert (failure["value"], failure["limit"], failure["values"]) == (5, 3, "exact")
