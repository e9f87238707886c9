"""torch.compile with the Inductor CPU backend, and Triton."""

import json

import pytest
import torchrepro
from product import PROGRAMS, line_of

PROGRAM = PROGRAMS / "compiled.py"


def test_model_stays_compiled_as_it_was(product):
    plain = product.run("python", PROGRAM, "healthy").stdout
    assert json.loads(plain)[:2] == [1, 0]  # One graph, and no break.
    assert product.record("python", PROGRAM, "healthy").stdout == plain
    eager = json.loads(product.record("python", PROGRAM, "healthy", flags=["--eager"]).stdout)
    assert (eager[0], eager[3:]) == (0, ["_orig_mod.0.weight"])


def test_fault_inside_keeps_the_batch_and_says_how_to_see_it(product):
    report = product.record("python", PROGRAM, "bad_token").stderr
    assert f"inside torch.compile's code at {PROGRAM}:{line_of(PROGRAM, '# region')}" in report
    assert "`torchrepro record --eager`" in report
    assert "compiled code" in product.replay(product.capture(), outcome="inconclusive")["reason"]
    batch = torchrepro.load(product.capture()).batch[-1]
    assert (batch.samples, batch.tensor.tolist()) == ([12, 13, 14, 15], [0, 9, 2, 0])

    product.capture().unlink()
    product.record("python", PROGRAM, "bad_token", flags=["--eager"])
    failure = product.failure(product.capture())
    assert (failure["op"], failure["value"], failure["samples"]) == ("aten::embedding", 9, [13])


def test_fault_after_the_region_is_found(product):
    product.record("python", PROGRAM, "bad_label")
    failure = product.failure(product.capture())
    assert (failure["step"], failure["value"], failure["samples"]) == (3, 9, [13])
    assert failure["line"] == line_of(PROGRAM, "# loss")


@pytest.mark.parametrize(("name", "position"), [("overwritten", [1]), ("by_triton", [0])])
def test_what_they_write_is_never_stale(product, name, position):
    if name == "by_triton":
        pytest.importorskip("triton")
    product.record("python", PROGRAM, name)
    failure = product.failure(product.capture(), "--recompute")
    assert (failure["value"], failure["position"]) == (8, position)
    assert failure["origin"]["changed_by"][-1]["op"] == "torchrepro::compiled"
