"""The errors of DDP's reducer name the parameter, and say why it got no gradient or two."""

import json

import pytest

JOB = """import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
torch.distributed.init_process_group("gloo", "file://{folder}/store", rank=0, world_size=1)

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.extra = nn.Linear(4, 4), nn.Linear(4, 4, bias=False)

    def forward(self, inputs):
        hidden = self.body(inputs)
        return {result}

model = nn.parallel.DistributedDataParallel(Model(), find_unused_parameters={finds_unused})
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(3):
    optimizer.zero_grad()
    model(torch.ones(2, 4))[0].sum().backward()
    optimizer.step()
"""


@pytest.mark.parametrize(
    ("result", "finds_unused", "problem", "use", "says"),
    [
        ("[hidden]", False, "unused", "not_run", "did not use extra"),
        ("[hidden, self.extra(hidden)]", False, "unused", "does_not_reach_loss", "extra ran at"),
        (
            "[checkpoint(self.extra, hidden, use_reentrant=True)]",
            True,
            "reached_twice",
            None,
            "use_reentrant=False",
        ),
    ],
)
def test_parameter_is_named(product, result, finds_unused, problem, use, says):
    code = JOB.format(folder=product.folder, result=result, finds_unused=finds_unused)
    assert says in product.record_code(code).stderr
    cause = json.loads(product.run("torchrepro", "replay", "--json", "out").stdout)["cause"]
    assert cause["problem"] == problem
    assert [(one["name"], one["use"]) for one in cause["parameters"]] == [("extra.weight", use)]
