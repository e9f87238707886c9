"""Failures that could be blamed on the wrong op, or on a value that the recorder did not save."""

import contextlib
import ctypes
import os

import torch
import torch.nn.functional as F
from scenarios import DEVICE, run_all, scenario


def t(*values):
    return torch.tensor(values, device=DEVICE)


def z(*sizes):
    return torch.zeros(sizes, device=DEVICE)


@scenario
def python_error():
    z(3).exp()
    raise ValueError("not from an op")


@scenario
def error_that_was_caught():
    with contextlib.suppress(RuntimeError):
        z(2, 3) @ z(2, 3)
    raise ValueError("not from an op")


@scenario
def after_trying_a_missing_device():
    with contextlib.suppress(RuntimeError):
        torch.ones(1).to("ve")
    z(3)[t(3)]


@scenario
def wrapped_error():
    try:
        z(2, 3) @ z(2, 3)  # wrapped
    except RuntimeError as error:
        raise ValueError("the model failed") from error


@scenario
def bad_view():
    z(2, 3).view(4)


@scenario
def bad_shape_beside_bad_label():
    F.nll_loss(z(1, 3), t(7), weight=z(2))


@scenario
def in_backward():
    source = torch.ones(3, device=DEVICE, requires_grad=True)
    index = t(0, 1)
    picked = source.gather(0, index)  # forward
    index.data[1] = 5
    picked.sum().backward()


@scenario
def in_optimizer():
    class Broken(torch.optim.SGD):
        @torch.no_grad()
        def step(self):
            z(2)[t(2)]

    weight = torch.ones(1, requires_grad=True)
    for _ in range(3):
        weight.sum().backward()
        torch.optim.SGD([weight]).step()
    Broken([weight]).step()


@scenario
def random_index():
    z(3)[torch.randint(5, 6, (1,), device=DEVICE)]


@scenario
def inside_custom_op():
    @torch.library.custom_op("endings::pick", mutates_args=())
    def pick(table: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        return table[index + 1]

    pick(z(3), t(1))
    pick(z(3), t(2))


@scenario
def custom_op_raises():
    @torch.library.custom_op("endings::reject", mutates_args=())
    def reject(tensor: torch.Tensor) -> torch.Tensor:
        raise ValueError("rejected")

    reject(z(1) + z(1))


@scenario
def written_behind_the_hook():
    index = torch.zeros(2, dtype=torch.long)
    ctypes.c_int64.from_address(index.data_ptr()).value = 7
    z(3)[index.to(DEVICE)]


@scenario
def weights_too_large_to_copy():
    os.environ["SIMCUDA_NO_IPC"] = "1"
    table = torch.nn.Embedding(4096, 1024, device=DEVICE)
    torch.optim.SGD(table.parameters()).step()
    table(t(1)).sum().item()
    table(t(4096))


run_all()
