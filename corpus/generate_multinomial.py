"""A decoding constraint allows only the end token while min_new_tokens still forbids it."""

import sys

import torch
from torch.utils.data import DataLoader
from transformers import LlamaConfig, LlamaForCausalLM

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
END = 2

config = LlamaConfig(
    vocab_size=64,
    hidden_size=16,
    intermediate_size=32,
    num_hidden_layers=2,
    num_attention_heads=2,
    max_position_embeddings=64,
    eos_token_id=END,
    pad_token_id=0,
)
model = LlamaForCausalLM(config).to(device).eval()


def answer(prompt, word_limit):
    def allowed(row, so_far):
        written = len(so_far) - prompt.shape[1]
        return [END] if written >= word_limit[row] else list(range(10, 40))

    options = {
        "do_sample": True,
        "min_new_tokens": 3,
        "max_new_tokens": 8,
        "prefix_allowed_tokens_fn": allowed,
        "attention_mask": torch.ones_like(prompt),
    }
    return model.generate(prompt, **options)


requests = [(torch.randint(3, 64, (5,)), 4 + i % 3) for i in range(10)]
requests[7] = (requests[7][0], 2)
for prompts, limits in DataLoader(requests, batch_size=2):
    print(answer(prompts.to(device), limits.tolist())[:, 5:].tolist())
