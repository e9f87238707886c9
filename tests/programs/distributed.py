"""Trains on several gloo ranks. Sample 29, which rank 1 of 2 meets at step 3, is bad.

Usage: distributed.py ddp|fsdp|nan|spawn
"""

import os
import sys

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
    torch.multiprocessing.spawn(train, nprocs=2) if KIND == "spawn" else train()
