"""One clip's window starts at an odd place, and a kernel reads it 16 bytes at a time."""

import ctypes
import sys

import torch
import torch.nn.functional as F
from extensions import load_launcher
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = sys.argv[-1] if len(sys.argv) > 1 else "cuda"
torch.manual_seed(0)
WINDOW = 1024


launch_swish = load_launcher(__file__, "launch_swish")
launch_swish.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p]


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        x = x.contiguous()
        out = torch.empty_like(x)
        stream = torch.cuda.current_stream().cuda_stream
        status = launch_swish(x.data_ptr(), out.data_ptr(), x.numel(), stream)  # culprit
        if status:
            raise RuntimeError(f"launch failed with CUDA error {status}")
        ctx.save_for_backward(x)
        return out

    @staticmethod
    def backward(ctx, upstream):
        (x,) = ctx.saved_tensors
        gate = x.sigmoid()
        return upstream * gate * (1 + x * (1 - gate))


class KeywordModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.filter = nn.Linear(2048, 2048)
        self.head = nn.Sequential(nn.Linear(WINDOW, 64), nn.ReLU(), nn.Linear(64, 6))

    def forward(self, clip, onset):
        window = self.filter(clip)[:, onset : onset + WINDOW]
        return self.head(Swish.apply(window))


def main():
    clips, labels = torch.randn(10, 2048), torch.randint(0, 6, (10,))
    onsets = 160 * torch.randint(0, 6, (10,))
    onsets[6] = 441
    model = KeywordModel().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step, (clip, onset, label) in enumerate(
        DataLoader(TensorDataset(clips, onsets, labels), batch_size=1)
    ):
        clip, label = clip.to(device), label.to(device)
        loss = F.cross_entropy(model(clip, int(onset)), label)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step} loss {loss.item():.4f}", flush=True)


if __name__ == "__main__":
    main()
