"""Jobs that simcuda cannot run, or that depend on a real GPU's timing.

Sample 13, which comes in step 3, has the label 7 for 3 classes, unless a scenario says otherwise.
"""

import os
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
import torchvision
import triton
import triton.language as tl
from scenarios import run_all, scenario
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, TensorDataset
from transformers import GPT2Config, GPT2LMHeadModel


def bad_label(*shape):
    labels = torch.arange(64) % 3
    labels[13] = 7
    return TensorDataset(torch.rand(64, *shape), labels)


def small_model():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3)).cuda()


def train(model, dataset, before_each_step=lambda: None, workers=0):
    """Trains in a loop that never waits for the device."""
    optimizer = torch.optim.AdamW(model.parameters())
    for batch in DataLoader(dataset, 4, pin_memory=True, num_workers=workers):
        before_each_step()
        inputs, labels = (tensor.cuda(non_blocking=True) for tensor in batch)
        optimizer.zero_grad()
        F.cross_entropy(model(inputs), labels).backward()  # culprit
        optimizer.step()


def keep_the_device_busy():
    torch.cuda._sleep(200_000_000)  # This many cycles take about a tenth of a second.


@scenario
def host_far_ahead():
    train(small_model(), bad_label(8), keep_the_device_busy)


@scenario
def nan_with_the_host_far_ahead():
    features = torch.rand(64, 8)
    features[13, 2] = torch.nan
    train(small_model(), TensorDataset(features, torch.arange(64) % 3), keep_the_device_busy)


@scenario
def resnet50_in_bfloat16():
    model = torchvision.models.resnet50(num_classes=3).to("cuda", memory_format=torch.channels_last)
    model.forward = torch.autocast("cuda", torch.bfloat16)(model.forward)
    torch.backends.cudnn.benchmark = True
    train(model, bad_label(3, 224, 224), workers=2)


@scenario
def gpt2_in_bfloat16():
    """The sample has the first token past the vocabulary."""
    model = GPT2LMHeadModel(GPT2Config(use_cache=False)).to("cuda", torch.bfloat16)
    tokens = torch.randint(50257, (64, 256))
    tokens[13, 100] = 50257
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for batch in DataLoader(tokens, 4):
        optimizer.zero_grad()
        model(input_ids=batch.cuda(), labels=batch.cuda()).loss.backward()
        optimizer.step()


@scenario
def expandable_segments():
    torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    train(small_model(), bad_label(8))


def join_nccl(name):
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.cuda.set_device(0)
    dist.init_process_group("nccl", init_method=Path(name).resolve().as_uri(), rank=0, world_size=1)


@scenario
def ddp_on_nccl():
    join_nccl("ddp_store")
    train(nn.parallel.DistributedDataParallel(small_model()), bad_label(8))


@scenario
def fsdp_on_nccl():
    join_nccl("fsdp_store")
    train(fully_shard(small_model()), bad_label(8))


@triton.jit
def store(destination, offset, value):
    tl.store(destination + offset, value)


@scenario
def index_from_triton():
    """The kernel writes a 7 over an index that was valid."""
    table, index = torch.zeros(3, device="cuda"), torch.tensor([1], device="cuda")
    table[index]
    store[(1,)](index, 0, 7)
    table[index]


@scenario
def illegal_address_in_triton():
    model = small_model()
    hidden = model(torch.rand(4, 8).cuda())
    store[(1,)](hidden, 1 << 40, 0.0)
    F.cross_entropy(hidden, torch.tensor([0, 1, 2, 0]).cuda()).backward()


@scenario
def kept_activations():
    torch.cuda.set_per_process_memory_fraction(0.01)
    kept = []
    while True:
        kept.append(torch.empty(16 << 20, device="cuda"))  # kept


run_all()
