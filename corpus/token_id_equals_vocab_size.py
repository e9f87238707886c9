"""The unknown-word id equals the vocabulary size, and first appears 62% into the epoch."""

import sys

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence
from torch.utils.data import DataLoader

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
VOCAB = 120
UNKNOWN = VOCAB


class BiGRU(nn.Module):
    def __init__(self, width=16, classes=4):
        super().__init__()
        self.words = nn.Embedding(VOCAB, width, padding_idx=0)
        self.gru = nn.GRU(width, width, bidirectional=True)
        self.out = nn.Linear(2 * width, classes)

    def forward(self, tokens, lengths):
        vectors = self.words(tokens.t())
        self.gru.flatten_parameters()
        _, last = self.gru(pack_padded_sequence(vectors, lengths, enforce_sorted=False))
        return self.out(torch.cat([last[0], last[1]], dim=1))


def collate(rows):
    sentences, labels = zip(*rows, strict=True)
    lengths = torch.tensor([len(sentence) for sentence in sentences])
    return pad_sequence(sentences, batch_first=True), lengths, torch.tensor(labels)


corpus = [(torch.randint(1, VOCAB, (3 + i % 5,)), i % 4) for i in range(200)]
corpus[126][0][2] = UNKNOWN
loader = DataLoader(corpus, batch_size=4, collate_fn=collate)
model = BiGRU().to(device)
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
total = 0.0
for tokens, lengths, labels in loader:
    loss = criterion(model(tokens.to(device), lengths), labels.to(device))
    total += loss.item()
    model.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final loss {total / len(loader):.4f}")
