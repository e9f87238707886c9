"""Ranks whose collectives diverge in step 3. The argument says what rank 1 does in that step."""

import datetime
import os
import signal
import sys
import time

import torch
import torch.distributed as dist

KIND = sys.argv[1]
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo")
weight = torch.ones(6, requires_grad=True)
optimizer = torch.optim.SGD([weight])
dist.barrier()
group = dist.new_group(timeout=datetime.timedelta(seconds=4))
for step in range(4):
    differs = step == 3 and dist.get_rank() == 1
    batch = torch.rand(1 << 18)
    (weight * batch[:6]).sum().backward()
    if differs and KIND == "finishes":
        sys.exit()
    if differs and KIND == "is_killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if differs and KIND == "has_a_typo":
        print({}["loss"])
    if differs and KIND == "hangs":
        time.sleep(300)
    if differs and KIND == "skips":
        break
    sent = torch.ones(9) if differs and KIND == "brings_more" else weight.grad
    dist.all_reduce(sent, group=group)  # each step
    optimizer.step()
dist.barrier()  # at the end
