"""A sentence pair without a gold label is stored as -1 and was never filtered out."""

import sys

import torch
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForSequenceClassification

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)

pairs = [
    {
        "input_ids": torch.randint(1, 100, (12,)),
        "token_type_ids": (torch.arange(12) >= 7).long(),
        "attention_mask": torch.ones(12, dtype=torch.long),
        "labels": i % 3,
    }
    for i in range(64)
]
pairs[29]["labels"] = -1
loader = DataLoader(pairs, batch_size=8, shuffle=True, generator=torch.Generator().manual_seed(1))
config = BertConfig(
    vocab_size=100,
    hidden_size=16,
    num_hidden_layers=2,
    num_attention_heads=2,
    intermediate_size=32,
    max_position_embeddings=32,
    num_labels=3,
)
model = BertForSequenceClassification(config).to(device).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
for batch in loader:
    batch = {name: value.to(device) for name, value in batch.items()}
    loss = model(**batch).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
print(f"final loss {loss.item():.4f}")
