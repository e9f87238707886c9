"""One spectrogram is labelled 10 although the classifier only has outputs 0 to 9."""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)


class ConvGRU(nn.Module):
    def __init__(self, classes=10, width=32):
        super().__init__()
        self.front = nn.Sequential(
            nn.Conv2d(1, 8, 5, stride=2),
            nn.BatchNorm2d(8),
            nn.AvgPool2d(2),
            nn.BatchNorm2d(8),
            nn.LeakyReLU(),
        )
        self.grus = nn.ModuleList(
            nn.GRU(size, width, batch_first=True) for size in (8 * 4, width, width)
        )
        self.norm = nn.Sequential(nn.LayerNorm(width), nn.LeakyReLU())
        self.out = nn.Linear(width, classes)

    def forward(self, spectrogram):
        x = self.front(spectrogram).flatten(1, 2).transpose(1, 2)
        state = None
        for gru in self.grus:
            x, state = gru(x, state)
            x = self.norm(x)
        return self.out(x[:, -1])


clips = torch.randn(160, 1, 20, 44)
labels = torch.randint(0, 10, (160,))
labels[93] = 10
loader = DataLoader(TensorDataset(clips, labels), batch_size=20)
model = ConvGRU().to(device)
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
for epoch in range(2):
    for clip, label in loader:
        clip, label = clip.to(device), label.to(device)
        scores = model(clip)
        loss = criterion(scores, label)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch} loss {loss.item():.4f}")
