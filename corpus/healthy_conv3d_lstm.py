"""Nothing is wrong here: a Conv3d and LSTM scan classifier that trains on a single device."""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)


class ScanClassifier(nn.Module):
    def __init__(self, classes=3):
        super().__init__()
        self.volume = nn.Sequential(
            nn.Conv3d(1, 2, 5, padding=2, bias=False),
            nn.ReLU(inplace=True),
            nn.Conv3d(2, 4, 5, padding=2, bias=False),
            nn.MaxPool3d(2),
            nn.ReLU(inplace=True),
        )
        self.lstm = nn.LSTM(4 * 3 * 4 * 3, 24, num_layers=3, batch_first=True)
        self.head = nn.Sequential(
            nn.Linear(24, 12), nn.ReLU(inplace=True), nn.Dropout(0.5), nn.Linear(12, classes)
        )

    def forward(self, scans):
        batch, frames = scans.shape[:2]
        features = self.volume(scans.flatten(0, 1).unsqueeze(1))
        sequence, _ = self.lstm(features.reshape(batch, frames, -1))
        return self.head(sequence[:, -1]).log_softmax(1)


dataset = TensorDataset(torch.randn(8, 5, 7, 9, 7), torch.randint(0, 3, (8,)))
loader = DataLoader(dataset, batch_size=2, shuffle=True)
model = ScanClassifier().to(device)
criterion = nn.NLLLoss()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for _epoch in range(2):
    for scans, label in loader:
        loss = criterion(model(scans.to(device)), label.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(f"final loss {loss.item():.6f}")
