"""Benign infinities and NaNs: masks, missing values, uninitialised memory, skipped AMP steps."""

import hashlib
import sys

import torch
import torch.nn.functional as F

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
kind = torch.device(device).type
body, head = torch.nn.Linear(8, 8).to(device), torch.nn.Linear(8, 3).to(device)
params = [*body.parameters(), *head.parameters()]
opt = torch.optim.SGD(params, lr=0.05)
scaler = torch.amp.GradScaler(kind, init_scale=2.0**21, growth_interval=3)
hidden_keys = torch.ones(6, 6, dtype=torch.bool, device=device).triu(1)
hidden_keys[2] = True  # A fully masked row, whose softmax is NaN.
digest, skipped = hashlib.sha256(), []
for _step in range(16):
    opt.zero_grad()
    torch.full((64, 8), torch.nan, device=device)  # Leaves NaNs for the allocator to hand back.
    scratch = torch.empty(64, 8, device=device)
    scratch[:6] = torch.randn(6, 8, device=device)
    x = scratch.clone()[:6]
    x[x > 1.2] = torch.nan
    x = torch.where(x.isnan(), x.nanmean(), x)
    x = x + x.relu().log().nan_to_num(neginf=0.0)
    scores = (x @ x.t()).masked_fill(hidden_keys, -torch.inf)
    x = x + scores.softmax(1).nan_to_num(0.0) @ x
    with torch.autocast(kind, dtype=torch.float16):
        hidden = body(x).tanh()
        mask = torch.full((6, 6), -torch.inf, device=device).triu(1)
        logits = head((hidden @ hidden.t() + mask).softmax(1) @ hidden)
        loss = F.cross_entropy(logits, torch.arange(6, device=device) % 3)
    scale = scaler.get_scale()
    scaler.scale(loss).backward()
    scaler.unscale_(opt)
    torch.nn.utils.clip_grad_norm_(params, 1.0)
    scaler.step(opt)
    scaler.update()
    skipped.append(scaler.get_scale() < scale)
    digest.update(repr((loss.item(), scale, [p.tolist() for p in params])).encode())
assert skipped[0] and not all(skipped) and any(skipped[skipped.index(False) :]), skipped
assert all(p.isfinite().all() for p in params)
print("skipped steps", [step for step, skip in enumerate(skipped) if skip])
print("digest", digest.hexdigest())
