"""An attention kernel builds tanh from exponentials, and one loud sample gives inf / inf."""

import sys

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = sys.argv[-1] if len(sys.argv) > 1 else "cuda"
torch.manual_seed(0)
LENGTH, DIM, CAP = 32, 64, 50.0


@triton.jit
def capped_attention_kernel(
    q, k, v, out, LENGTH: tl.constexpr, DIM: tl.constexpr, CAP: tl.constexpr
):
    cells = (
        tl.program_id(0) * LENGTH * DIM
        + tl.arange(0, LENGTH)[:, None] * DIM
        + tl.arange(0, DIM)[None, :]
    )
    ratio = tl.dot(tl.load(q + cells), tl.trans(tl.load(k + cells))) * (0.125 / CAP)
    rising, falling = tl.exp(ratio), tl.exp(-ratio)
    scores = CAP * ((rising - falling) / (rising + falling))
    weights = tl.exp(scores - tl.max(scores, 1)[:, None])
    weights = weights / tl.sum(weights, 1)[:, None]
    tl.store(out + cells, tl.dot(weights.to(tl.float16), tl.load(v + cells)).to(tl.float16))


class CappedAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v):
        out = torch.empty_like(q)
        capped_attention_kernel[(len(q),)](q, k, v, out, LENGTH, DIM, CAP)  # culprit
        ctx.save_for_backward(q, k, v)
        return out

    @staticmethod
    def backward(ctx, upstream):
        q, k, v = (saved.float() for saved in ctx.saved_tensors)
        upstream = upstream.float()
        capped = torch.tanh(q @ k.mT * (0.125 / CAP))
        weights = (CAP * capped).softmax(-1)
        d_weights = upstream @ v.mT
        d_scores = (
            weights
            * (d_weights - (d_weights * weights).sum(-1, keepdim=True))
            * (1 - capped**2)
            * 0.125
        )
        return (d_scores @ k).half(), (d_scores.mT @ q).half(), (weights.mT @ upstream).half()


class SensorModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(12, DIM)
        self.qkv = nn.Linear(DIM, 3 * DIM)
        self.head = nn.Sequential(nn.LayerNorm(DIM), nn.Linear(DIM, 4))

    def forward(self, readings):
        hidden = self.embed(readings)
        q, k, v = (part.contiguous() for part in self.qkv(hidden).half().chunk(3, -1))
        hidden = hidden + CappedAttention.apply(q, k, v).float()
        return self.head(hidden.mean(1))


def main():
    readings, labels = torch.randn(32, LENGTH, 12), torch.randint(0, 4, (32,))
    readings[22] *= 300
    model = SensorModel().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for step, (reading, label) in enumerate(
        DataLoader(TensorDataset(readings, labels), batch_size=4)
    ):
        loss = F.cross_entropy(model(reading.to(device)), label.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step} loss {loss.item():.4f}", flush=True)


if __name__ == "__main__":
    main()
