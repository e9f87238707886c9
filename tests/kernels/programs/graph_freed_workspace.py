"""One long prompt makes a workspace grow, and a CUDA graph still writes to the old one."""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

device = sys.argv[-1] if len(sys.argv) > 1 else "cuda"
torch.manual_seed(0)
CODES, DIM, BEAMS = 32768, 256, 8


class Prompts(Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        length = 12 if index == 5 else 3 + index % 4
        return torch.randint(0, 400, (length,), generator=torch.Generator().manual_seed(index))


class Workspace:
    def __init__(self):
        self.buffer = None

    def take(self, rows):
        if self.buffer is None or len(self.buffer) < rows:
            self.buffer = torch.empty(rows, CODES, DIM, device=device)  # cause
            torch.cuda.empty_cache()
        return self.buffer[:rows]


class CodebookModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Embedding(400, DIM), nn.Linear(DIM, DIM), nn.GELU())
        self.codes = nn.Parameter(torch.randn(CODES, DIM))
        self.head = nn.Linear(DIM, 400)
        self.workspace = Workspace()

    def forward(self, tokens):
        hidden = self.body(tokens)
        scratch = self.workspace.take(len(tokens))
        torch.sub(hidden[:, None], self.codes, out=scratch)  # culprit
        nearness = scratch.square_().sum(2).neg().softmax(1)
        return self.head(hidden + nearness @ self.codes)


@torch.no_grad()
def main():
    model = CodebookModel().to(device).eval()
    model.workspace.take(BEAMS)
    beams = torch.zeros(BEAMS, dtype=torch.long, device=device)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        model(beams)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = model(beams)

    for request, prompt in enumerate(DataLoader(Prompts(), batch_size=1)):
        beams.copy_(model(prompt[0].to(device))[-1].topk(BEAMS).indices)
        graph.replay()
        print(f"request {request} next {logits.argmax(1).tolist()}", flush=True)


if __name__ == "__main__":
    main()
