"""Saves steps that `verify` can check completely, or only in part."""

import torch
import torchrepro
from scenarios import run_all, scenario


def saved(work):
    """Registers a scenario that saves its work as a requested step."""

    def run():
        torchrepro.capture_step()
        work()
        torchrepro.step()

    return scenario(run, work.__name__)


@saved
def whole():
    weight = torch.ones(4, requires_grad=True)
    weight.square().sum().backward()
    torch.optim.SGD([weight]).step()


@saved
def optimizer_alone():
    weight = torch.ones(4, requires_grad=True)
    weight.grad = torch.ones(4)
    torch.optim.Adam([weight]).step()


@saved
def mostly_custom_ops():
    @torch.library.custom_op("tests::double", mutates_args=())
    def double(values: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(values.numpy() * 2)

    values = torch.ones(4)
    for _ in range(5):
        values = double(values)


@scenario
def fails_halfway():
    torch.ones(4).exp().tanh()[torch.tensor([4])]


@scenario
def weights_not_saved():
    weight = torch.ones(2048, 2048, requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    for _ in range(4):
        (torch.ones(2, 2048) @ weight).tanh().sum().backward()
        optimizer.step()
    raise KeyError("typo")


run_all()
