"""An all-zero sample gives NaN gates, so a custom op chooses no expert and reads far away."""

import ctypes
import sys

import torch
from extensions import load_launcher
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = sys.argv[-1] if len(sys.argv) > 1 else "cuda"
torch.manual_seed(0)
EXPERTS, WIDTH = 8, 256


launch_combine = load_launcher(__file__, "launch_combine")
launch_combine.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_int] * 3 + [ctypes.c_void_p]


@torch.library.custom_op("tiny_moe::combine", mutates_args=())
def combine(answers: torch.Tensor, gates: torch.Tensor) -> torch.Tensor:
    answers, gates = answers.contiguous(), gates.contiguous()
    tokens, experts, width = answers.shape
    out = answers.new_empty(tokens, width)
    stream = torch.cuda.current_stream().cuda_stream
    status = launch_combine(
        answers.data_ptr(), gates.data_ptr(), out.data_ptr(), tokens, experts, width, stream
    )
    if status:
        raise RuntimeError(f"launch failed with CUDA error {status}")
    return out


@combine.register_fake
def _(answers, gates):
    return answers.new_empty(answers.shape[0], answers.shape[2])


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(40, WIDTH, bias=False)
        self.router = nn.Linear(WIDTH, EXPERTS)
        self.experts = nn.Linear(WIDTH, EXPERTS * WIDTH)
        self.head = nn.Sequential(nn.GELU(), nn.Linear(WIDTH, 10))

    def forward(self, features):
        hidden = self.embed(features)
        direction = hidden / hidden.norm(dim=1, keepdim=True)  # cause
        gates = self.router(direction).softmax(1)
        answers = self.experts(hidden).view(-1, EXPERTS, WIDTH)
        mixed = torch.ops.tiny_moe.combine(answers, gates)  # culprit
        return self.head(hidden + mixed)


@torch.no_grad()
def main():
    features = torch.randn(56, 40)
    features[37] = 0
    model = Mixture().to(device).eval()
    for batch, (feature,) in enumerate(DataLoader(TensorDataset(features), batch_size=8)):
        print(f"batch {batch} classes {model(feature.to(device)).argmax(1).tolist()}", flush=True)


if __name__ == "__main__":
    main()
