"""Trains on several gloo ranks. Sample 29, which rank 1 of 2 meets at step 3, is bad.

Usage: distributed.py ddp|fsdp|nan|spawn|hang
"""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

KIND, BAD = sys.argv[1], 29
os.environ["GLOO_SOCKET_IFNAME"] = "lo"


def parallel(net):
    if KIND != "fsdp":
        return nn.parallel.DistributedDataParallel(net)
    from torch.distributed.fsdp import fully_shard

    mesh = dist.device_mesh.init_device_mesh("cpu", (dist.get_world_size(),))
    fully_shard(net[0], mesh=mesh)
    return fully_shard(net, mesh=mesh)


def hang():
    """Rank 1 hangs, and rank 0 ends as NCCL's watchdog would end it."""
    torch.ops.load_library(Path(__file__).parents[2] / "build" / "libcustom_ops.so")
    dist.init_process_group("gloo")
    dist.all_reduce(torch.ones(1))
    if dist.get_rank() == 1:
        time.sleep(300)
    torch.ops.faulty.throw_on_a_thread(
        torch.ones(1), "Watchdog caught collective operation timeout"
    )


def train(rank=None):
    by_hand = {"init_method": f"file://{os.getcwd()}/store", "rank": rank, "world_size": 2}
    dist.init_process_group("gloo", **({} if rank is None else by_hand))
    torch.manual_seed(0)
    features, labels = torch.rand(64, 1024), torch.arange(64) % 3
    if KIND == "nan":
        features[BAD] = 0
    else:
        labels[BAD] = 7
    dataset = TensorDataset(features, labels)
    model = parallel(nn.Sequential(nn.Linear(1024, 1024, bias=False), nn.Linear(1024, 3, False)))
    optimizer = torch.optim.SGD(model.parameters())
    for x, y in DataLoader(dataset, 4, sampler=DistributedSampler(dataset, shuffle=False)):
        optimizer.zero_grad()
        scores = model(x)
        length = scores.square().sum(1).sqrt()  # no slope at 0
        loss = F.cross_entropy(scores, y) + length.mean()  # culprit
        loss.backward()
        optimizer.step()


if __name__ == "__main__":
    if KIND == "spawn":
        torch.multiprocessing.spawn(train, nprocs=2)
    else:
        hang() if KIND == "hang" else train()
