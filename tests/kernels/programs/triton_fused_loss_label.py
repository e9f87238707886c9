"""One document's -100 was stored as uint32, and a fused loss uses the label as a row."""

import sys

import torch
import triton
import triton.language as tl
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = sys.argv[-1] if len(sys.argv) > 1 else "cuda"
torch.manual_seed(0)
VOCABULARY, DIM = 1000, 256


@triton.jit
def target_logit_kernel(hidden, weight, labels, out, DIM: tl.constexpr):
    row, dims = tl.program_id(0), tl.arange(0, DIM)
    label = tl.load(labels + row)
    target = tl.load(weight + label * DIM + dims, mask=label != -100, other=0.0)
    tl.store(out + row, tl.sum(target * tl.load(hidden + row * DIM + dims), 0))


@triton.jit
def target_gradient_kernel(hidden, weight, labels, upstream, d_hidden, d_weight, DIM: tl.constexpr):
    row, dims = tl.program_id(0), tl.arange(0, DIM)
    label = tl.load(labels + row)
    if label != -100:
        scale = tl.load(upstream + row)
        tl.store(d_hidden + row * DIM + dims, scale * tl.load(weight + label * DIM + dims))
        tl.atomic_add(d_weight + label * DIM + dims, scale * tl.load(hidden + row * DIM + dims))


class TargetLogit(torch.autograd.Function):
    @staticmethod
    def forward(ctx, hidden, weight, labels):
        out = hidden.new_empty(len(labels))
        target_logit_kernel[(len(labels),)](hidden, weight, labels, out, DIM)  # culprit
        ctx.save_for_backward(hidden, weight, labels)
        return out

    @staticmethod
    def backward(ctx, upstream):
        hidden, weight, labels = ctx.saved_tensors
        d_hidden, d_weight = torch.zeros_like(hidden), torch.zeros_like(weight)
        target_gradient_kernel[(len(labels),)](
            hidden, weight, labels, upstream.contiguous(), d_hidden, d_weight, DIM
        )
        return d_hidden, d_weight, None


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Embedding(VOCABULARY, DIM), nn.Linear(DIM, DIM), nn.GELU(), nn.LayerNorm(DIM)
        )
        self.classifier = nn.Linear(DIM, VOCABULARY, bias=False)

    def forward(self, tokens, labels):
        hidden, labels = self.body(tokens).flatten(0, 1), labels.flatten()
        wanted = TargetLogit.apply(hidden, self.classifier.weight, labels)
        losses = self.classifier(hidden).logsumexp(1) - wanted
        counted = labels != -100
        return (losses * counted).sum() / counted.sum()


def main():
    text = torch.randint(0, VOCABULARY, (32, 13))
    tokens, labels = text[:, :-1].clone(), text[:, 1:].clone()
    labels[:, :2] = -100
    labels[18] %= 2**32
    model = LanguageModel().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for step, (token, label) in enumerate(DataLoader(TensorDataset(tokens, labels), batch_size=4)):
        loss = model(token.to(device), label.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step} loss {loss.item():.4f}", flush=True)


if __name__ == "__main__":
    main()
