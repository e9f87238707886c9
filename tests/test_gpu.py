"""The whole job on an NVIDIA GPU. `make test-gpu` runs these, with the other tests marked gpu.

The same tests run on simgpu, which checks the tests themselves, with TORCHREPRO_TEST_GPU=simgpu.
"""

import json
import os
import shutil

import pytest
from product import CORPUS, line_of

pytestmark = pytest.mark.gpu
GPU = os.environ.get("TORCHREPRO_TEST_GPU", "cuda")
SCENARIOS = "streams.py"
EXPECTED = json.loads((CORPUS / "expected.json").read_text())
SMALL_CAPTURE = 300_000


@pytest.fixture
def load(request):
    return request.getfixturevalue("load_simgpu") if GPU == "simgpu" else []


@pytest.mark.parametrize("name", [name for name in EXPECTED if "limit" in EXPECTED[name]])
def test_corpus_in_every_mode(product, load, name):
    product.use(GPU).record("python", CORPUS / f"{name}.py", GPU)
    answer = product.json("compare", product.capture(), *load)
    assert answer["verdict"] == "program"
    assert answer["modes"]["gpu"]["outcome"] == "failed"
    for mode in ("cpu", "blocking", "no_cudnn"):
        failure = answer["modes"][mode]["failure"]
        assert failure["line"] == line_of(CORPUS / f"{name}.py", "# culprit")
        assert (failure["value"], failure["samples"]) == (
            EXPECTED[name]["value"],
            EXPECTED[name]["samples"],
        )
    if GPU == "cuda" and product.capture().stat().st_size < SMALL_CAPTURE:
        shutil.copy(product.capture(), CORPUS / "captures" / f"{name}.cuda.repro")


def test_pinned_bytes_survive_an_assert(product, load):
    answer = product.use(GPU).json("doctor", "--self-test", *load)
    assert "label 7 is out of range" in answer["findings"][-1]["text"]


@pytest.mark.skipif(GPU != "cuda", reason="simgpu has one queue and no graphs")
@pytest.mark.parametrize("name", ["side_stream", "after_a_graph"])
def test_streams_and_graphs(product, scenarios, name):
    failure = product.failure(scenarios(GPU)[name])
    assert (failure["value"], failure["limit"], failure["values"]) == (5, 3, "exact")
