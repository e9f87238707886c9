"""Attention makes each pixel a batch entry, and one clip has more than a grid allows."""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.data import DataLoader, Dataset

device = sys.argv[-1] if len(sys.argv) > 1 else "cuda"
torch.manual_seed(0)
FRAMES, HEADS, DIM = 8, 2, 64


class Clips(Dataset):
    def __len__(self):
        return 7

    def __getitem__(self, index):
        height, width = (256, 272) if index == 4 else (24, 32)
        return torch.rand(
            height, width, FRAMES, 3, generator=torch.Generator().manual_seed(index)
        ), index % 3


class MotionModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(3, DIM)
        self.qkv = nn.Linear(DIM, 3 * DIM)
        self.head = nn.Sequential(nn.LayerNorm(DIM), nn.Linear(DIM, 3))

    def forward(self, clip):
        hidden = self.embed(clip.flatten(0, 2))
        q, k, v = self.qkv(hidden).view(-1, FRAMES, 3, HEADS, DIM // HEADS).permute(2, 0, 3, 1, 4)
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            mixed = F.scaled_dot_product_attention(q, k, v)  # culprit
        hidden = hidden + mixed.transpose(1, 2).flatten(2)
        return self.head(hidden.mean((0, 1))[None])


def main():
    model = MotionModel().to(device, torch.bfloat16)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step, (clip, label) in enumerate(DataLoader(Clips(), batch_size=1)):
        clip, label = clip.to(device, torch.bfloat16), label.to(device)
        loss = F.cross_entropy(model(clip).float(), label)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step} loss {loss.item():.4f}", flush=True)


if __name__ == "__main__":
    main()
