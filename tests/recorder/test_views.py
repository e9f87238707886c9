"""View ops take a cheaper path through the recorder, which must lose none of their errors."""

import pytest
from product import DEVICES

FORWARD = """import sys, torch
weight = torch.ones(4, 6, device=sys.argv[1], requires_grad=True)
(weight.t() @ weight).sum().backward()
(weight * 2).t().view(24)
"""
BACKWARD = """import sys, torch
weight = torch.ones(4, 6, device=sys.argv[1], requires_grad=True)
doubled = weight * 2
doubled.register_hook(lambda gradient: gradient.view(5, 5))
doubled.exp().sum().backward()
"""


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("code", "phase"), [(FORWARD, "forward"), (BACKWARD, "backward")])
def test_error_in_a_view_is_named(product, device, code, phase):
    product.use(device).record_code(code)
    failure = product.failure(product.capture())
    assert (failure["op"], failure["phase"]) == ("aten::view", phase)
    assert failure["line"] in ((4,) if phase == "forward" else (3, 4))


def test_views_of_gradients_are_left_out_and_other_views_are_kept(product):
    product.record_code(FORWARD)
    ops = product.json("inspect", product.capture())["ops"]
    assert [op["phase"] for op in ops if op["op"] == "aten::t"] == ["forward", "forward"]
    assert "backward" in [op["phase"] for op in ops if op["op"] == "aten::mm"]
