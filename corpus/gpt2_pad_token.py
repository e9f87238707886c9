"""A padding token was added to the vocabulary without resizing the model's embeddings."""

import sys

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from transformers import GPT2Config, GPT2LMHeadModel

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
VOCAB = 96
PAD = VOCAB  # the first free id, as a tokenizer would assign it


def collate(texts):
    ids = pad_sequence(texts, batch_first=True, padding_value=PAD)
    keep = ids != PAD
    return {"input_ids": ids, "attention_mask": keep.long(), "labels": ids.masked_fill(~keep, -100)}


texts = [torch.randint(0, VOCAB, (16,)) for _ in range(32)]
texts[18] = texts[18][:11]
loader = DataLoader(texts, batch_size=4, collate_fn=collate)
config = GPT2Config(
    vocab_size=VOCAB, n_positions=32, n_embd=16, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
)
model = GPT2LMHeadModel(config).to(device).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
for batch in loader:
    batch = {name: value.to(device) for name, value in batch.items()}
    loss = model(**batch).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final loss {loss.item():.4f}")
