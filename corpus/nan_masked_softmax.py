"""An empty document is all padding, so attention takes a softmax over nothing but -inf."""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)


class TopicModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(60, 16, padding_idx=0)
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)
        self.out = nn.Linear(16, 4)

    def forward(self, tokens):
        x, padding = self.words(tokens), tokens == 0
        mixed, _ = self.attention(x, x, x, key_padding_mask=padding)
        return self.out(mixed[:, 0])


lengths = torch.randint(3, 11, (64, 1))
lengths[35] = 0
documents = torch.randint(1, 60, (64, 10)) * (torch.arange(10) < lengths)
loader = DataLoader(TensorDataset(documents, torch.randint(0, 4, (64,))), batch_size=8)
model = TopicModel().to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
for tokens, topic in loader:
    loss = F.cross_entropy(model(tokens.to(device)), topic.to(device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final loss {loss.item():.4f}")
