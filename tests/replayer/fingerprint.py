import torch


def fingerprint(*tensors):
    """A label that is out of range, and that changes with any bit of these tensors."""
    flat = [tensor.detach().flatten().contiguous() for tensor in tensors]
    bits = torch.cat([tensor.view(torch.uint8) for tensor in flat]).cpu().long()
    return (bits * torch.arange(1, len(bits) + 1) ** 3).sum().view(1) % 1_000_000_007 + 1000
