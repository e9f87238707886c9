"""An alignment with two boundaries out of order gives one phoneme a negative duration."""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)


class Synthesizer(nn.Module):
    def __init__(self):
        super().__init__()
        self.phonemes = nn.Embedding(40, 16)
        self.to_mel = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 10))

    def forward(self, phonemes, durations):
        frames = []
        for vectors, counts in zip(self.phonemes(phonemes), durations):
            frames.append(vectors.repeat_interleave(counts, dim=0))
        return self.to_mel(torch.stack(frames))


boundaries = torch.arange(0, 33, 4).repeat(40, 1)
boundaries[:, 1:-1] += torch.randint(-1, 2, (40, 7))
boundaries[26, 4] = boundaries[26, 5] + 2
dataset = TensorDataset(torch.randint(0, 40, (40, 8)), boundaries.diff(), torch.randn(40, 32, 10))
model = Synthesizer().to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
for batch in DataLoader(dataset, batch_size=4):
    phonemes, durations, mel = (part.to(device) for part in batch)
    loss = F.l1_loss(model(phonemes, durations), mel)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final loss {loss.item():.4f}")
