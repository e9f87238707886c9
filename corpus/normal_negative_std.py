"""The policy learns its noise scale as a raw parameter, and the optimizer pushes it below 0."""

import sys

import torch
from torch import nn
from torch.distributions import Normal

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 3))
        self.std = nn.Parameter(torch.tensor([1.0, 0.3, 0.8]))

    def forward(self, observation):
        distribution = Normal(self.mean(observation), self.std, validate_args=False)
        action = distribution.sample()
        return action, distribution.log_prob(action).sum(1)


policy = Policy().to(device)
optimizer = torch.optim.Adam(policy.parameters(), lr=0.04)
for _update in range(60):
    observation = torch.randn(512, 6).to(device)
    action, log_prob = policy(observation)
    reward = -(action - 0.1 * observation[:, :3]).square().sum(1)
    loss = -(log_prob * (reward - reward.mean())).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final loss {loss.item():.4f}")
