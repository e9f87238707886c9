"""`record` stays silent about a NaN or an inf that the job handles."""

from pathlib import Path

import pytest
from product import DEVICES_WITH_GPU

SCENARIOS = "healthy_losses.py"
PROGRAM = Path(__file__).with_name(SCENARIOS)
SHARDED_SCALER = """
import torch, torch.distributed as dist
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
model = torch.nn.Linear(8, 4)
scaler, optimizer = ShardedGradScaler("cpu", 4.0), torch.optim.SGD(model.parameters(), 0.01)
for step in range(6):
    optimizer.zero_grad()
    scaler.scale(model(torch.ones(8) / (step != 3)).square().mean()).backward()
    scaler.step(optimizer)
    scaler.update()
print("skipped one" if scaler.get_scale() == 2 else scaler.get_scale())
"""


@pytest.mark.parametrize("device", DEVICES_WITH_GPU)
def test_healthy_jobs_finish_and_get_no_capture(scenarios, device):
    captures = scenarios(device)
    assert (list(captures), set(captures.exit_codes.values())) == ([], {0})


def test_nan_guard_does_not_stop_a_step_that_a_loss_scaler_skips(product):
    names = ["own_scaler", "one_skipped_loss"]
    captures = product.record_scenarios(PROGRAM, ["--nan"], names)
    assert (list(captures), captures.exit_codes) == ([], dict.fromkeys(names, 0))
    result = product.record_code(SHARDED_SCALER, ["--nan"])
    assert (result.returncode, result.stdout, product.captures()) == (0, "skipped one\n", [])
