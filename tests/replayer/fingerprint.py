"""Lets the programs of stress/ fail on a value that only a bit-exact replay can compute."""

import torch


def fingerprint(*tensors):
    """Returns a label that is out of range, and that changes with any bit of these tensors."""
    flat = [tensor.detach().flatten().contiguous() for tensor in tensors]
    bits = torch.cat([tensor.view(torch.uint8) for tensor in flat]).cpu().long()
    return (bits * torch.arange(1, len(bits) + 1) ** 3).sum().view(1) % 1_000_000_007 + 1000
