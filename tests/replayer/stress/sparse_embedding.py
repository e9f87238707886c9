"""Uncoalesced sparse gradients, a long-lived sparse matrix and max_norm renormalisation."""

import torch
import torch.nn.functional as F
from fingerprint import fingerprint

torch.manual_seed(0)

embed = torch.nn.Embedding(20, 3, sparse=True, max_norm=1.0)
bag = torch.nn.EmbeddingBag(20, 3, sparse=True, mode="mean")
opt = torch.optim.SparseAdam([embed.weight, bag.weight], lr=0.1)
graph = torch.randn(6, 6).relu().to_sparse()
edges = graph.values()
for step in range(4):
    opt.zero_grad()
    edges.mul_(0.9)
    for _micro in range(2):
        tokens = torch.randint(20, (6, 4))
        logits = torch.sparse.mm(graph, embed(tokens).sum(1) + bag(tokens))
        F.cross_entropy(logits, tokens[:, 0] % 3).backward()
    if step == 3:
        raw, merged = embed.weight.grad, bag.weight.grad.coalesce()
        target = fingerprint(raw._indices(), raw._values(), merged.to_dense(), embed.weight)
        F.cross_entropy(logits[:1].cpu(), target)
    opt.step()
