"""Trains the model of large_nans.py on two gloo ranks. Rank 1 meets the bad sample in step 2.

Usage: large_nans_on_ranks.py DEVICE ddp|fsdp forward|backward
"""

import os
import sys
from datetime import timedelta

import torch
import torch.distributed as dist
from large_nans import DEVICE, EMPTY_MASK, SAME_WORDS, batches, loss_of, make_model
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler

KIND, PHASE = sys.argv[2:]
os.environ["GLOO_SOCKET_IFNAME"] = "lo"

dist.init_process_group("gloo", timeout=timedelta(seconds=60))
torch.manual_seed(0)
model = make_model()
if KIND == "ddp":
    model = torch.nn.parallel.DistributedDataParallel(model)
else:
    mesh = dist.device_mesh.init_device_mesh(DEVICE, (2,))
    for part in (*model.layers, model):
        fully_shard(part, mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
samples = batches(EMPTY_MASK if PHASE == "forward" else SAME_WORDS).dataset
for batch in DataLoader(samples, 4, sampler=DistributedSampler(samples, shuffle=False)):
    loss_of(model, batch).backward()
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
