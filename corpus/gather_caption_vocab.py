"""The captioner's output layer is smaller than the vocabulary used to encode the captions."""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
VOCAB, OUTPUTS = 60, 48


class Captioner(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Linear(20, 16)
        self.words = nn.Embedding(VOCAB, 16)
        self.rnn = nn.GRU(16, 16, batch_first=True)
        self.out = nn.Linear(16, OUTPUTS)

    def forward(self, features, words):
        states, _ = self.rnn(self.words(words), self.image(features).tanh().unsqueeze(0))
        return self.out(states).log_softmax(-1)


def caption_loss(log_probs, words):
    picked = log_probs.gather(2, words.unsqueeze(2)).squeeze(2)
    real = words > 0
    return -(picked * real).sum() / real.sum()


captions = torch.randint(1, OUTPUTS, (64, 9))
captions[::3, 7:] = 0
captions[41, 4] = 55
loader = DataLoader(TensorDataset(torch.randn(64, 20), captions), batch_size=8)
model = Captioner().to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
for features, caption in loader:
    features, caption = features.to(device), caption.to(device)
    loss = caption_loss(model(features, caption[:, :-1]), caption[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final loss {loss.item():.4f}")
