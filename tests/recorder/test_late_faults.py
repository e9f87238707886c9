"""A device reports a fault some ops after its cause, and the diagnosis keeps the two apart."""

import pytest

# Only the job's own process has a `tanh` that faults on large inputs, so no replay finds the cause.
JOB = """
import os, torch
os.environ["SIMCUDA_BROKEN"] = "tanh:500"
model = torch.nn.Linear(4, 3).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
inputs, labels = torch.ones(2, 4).cuda(), torch.tensor([0, 1]).cuda()
side = torch.cuda.Stream()
for step in range(9):
    if {two_streams}:
        with torch.cuda.stream(side):
            inputs.sum()
    torch.ones(500 if step == 4 else 1, device="cuda").tanh()
    # A backward pass would make the recorder wait for the device in each step.
    torch.nn.functional.cross_entropy(model(inputs), labels)
    optimizer.step()
    if step % 3 == 0:
        torch.cuda.synchronize()
"""
BACKWARD = """import torch
layers = torch.nn.Sequential(*[torch.nn.Linear(3, 3) for _ in range(40)]).cuda()
scores = layers(torch.ones(2, 3).cuda())
loss = torch.nn.functional.cross_entropy(scores, torch.tensor([0, 7]).cuda())
loss.backward()
"""


@pytest.mark.parametrize(
    ("two_streams", "named"), [(False, "step 4 ended"), (True, "one of steps 4 to 6 ended")]
)
def test_step_is_named_only_as_far_as_it_is_known(product, two_streams, named):
    product.use("cuda").env |= {"SIMCUDA_LAG": "1000"}
    report = product.record_code(JOB.format(two_streams=two_streams)).stderr
    assert f"torchrepro: {named}" in report


def test_error_in_backward_is_reported_at_the_call_of_backward(product):
    report = product.use("cuda").record_code(BACKWARD).stderr
    assert "Where     job.py:4 " in report
    assert "Reported  later, at job.py:5, as" in report
