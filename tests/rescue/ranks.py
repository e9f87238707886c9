"""Trains on two gloo ranks, of which rank 1 fails at BAD_STEP. See resuming.py.

Usage: ranks.py DEVICE KIND

KIND is ddp, ddp_rank_killed, fsdp, fsdp_both_fail, fsdp_rank_killed or fsdp1.
"""

import os
import signal
import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from resuming import BAD_STEP, STEPS, fail_or_resume
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

DEVICE, KIND = sys.argv[1:]
IS_KILLED = KIND.endswith("rank_killed")
os.environ["GLOO_SOCKET_IFNAME"] = "lo"


def parallel(net):
    if KIND.startswith("ddp"):
        return nn.parallel.DistributedDataParallel(net)
    if KIND == "fsdp1":
        return FullyShardedDataParallel(net, device_id=torch.device(DEVICE))
    mesh = dist.device_mesh.init_device_mesh(DEVICE, (dist.get_world_size(),))
    fully_shard(net[0], mesh=mesh)
    return fully_shard(net, mesh=mesh)


def train(run):
    rank = dist.get_rank()
    # The last layer's 5 rows do not divide evenly among the ranks.
    model = parallel(nn.Sequential(nn.Linear(8, 32), nn.Dropout(), nn.Linear(32, 5)).to(DEVICE))
    optimizer = torch.optim.AdamW(model.parameters())
    torch.manual_seed(torch.initial_seed() + 10 * rank)
    generator = torch.Generator().manual_seed(rank)
    inputs = torch.randn(STEPS, 4, 8, generator=generator).to(DEVICE)
    labels = torch.randint(5, (STEPS, 4), generator=generator).to(DEVICE)
    if run.fails and (rank == 1 or KIND == "fsdp_both_fail") and not IS_KILLED:
        labels[BAD_STEP, 2] = 37
    for step in range(run.restore(model, optimizer), STEPS):
        if IS_KILLED and run.fails and (rank, step) == (1, BAD_STEP):
            os.kill(os.getpid(), signal.SIGKILL)
        optimizer.zero_grad()
        F.cross_entropy(model(inputs[step]), labels[step]).backward()
        optimizer.step()
    return model, optimizer


# The launcher's SIGTERM would end the surviving rank before it notices the loss of its peer.
if IS_KILLED:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
dist.init_process_group("gloo")
torch.manual_seed(0)
fail_or_resume(train)
dist.destroy_process_group()
