"""One task measures the same point twice and the kernel matrix gets no jitter, so is singular."""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)


class GaussianProcess(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_lengthscale = nn.Parameter(torch.zeros(5))

    def forward(self, x, y):
        x = x / self.log_lengthscale.exp()
        kernel = (-0.5 * (x.unsqueeze(1) - x.unsqueeze(2)).square().sum(-1)).exp()
        factor = torch.linalg.cholesky(kernel)
        white = torch.linalg.solve_triangular(factor, y.unsqueeze(2), upper=False)
        log_det = factor.diagonal(dim1=1, dim2=2).log().sum(1)
        return (0.5 * white.square().sum((1, 2)) + log_det).mean()


points = torch.randn(32, 10, 5)
points[22, 1] = points[22, 0]
loader = DataLoader(TensorDataset(points, points.sum(2).sin()), batch_size=4)
model = GaussianProcess().to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for x, y in loader:
    loss = model(x.to(device), y.to(device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final loss {loss.item():.4f}")
