"""Failures with the word "secret" in each place from which an export could leak the job's text."""

import torch
import torch.nn.functional as F
from scenarios import DEVICE, run_all, scenario
from torch import nn
from torch.utils.data import DataLoader


class SecretError(Exception):
    pass


def use_bad_label():
    F.nll_loss(torch.zeros(2, 3, device=DEVICE), torch.tensor([0, 7], device=DEVICE)).item()


@scenario
def secret_class():
    try:
        use_bad_label()
    except Exception as error:
        raise SecretError(error) from error


@scenario
def secret_around_the_error():
    try:
        use_bad_label()
    except Exception as error:
        line = str(error).splitlines()[0]
        raise RuntimeError(f"secret before: {line} for secret after") from error


@scenario
def secret_inside_a_cuda_error():
    try:
        use_bad_label()
    except Exception as error:
        raise RuntimeError("CUDA error: secret CUDNN_STATUS_SECRET") from error


@scenario
def secret_at_a_nan():
    weight = torch.ones(2, device=DEVICE, requires_grad=True)
    loss = (weight * 0).log().sum()
    loss.backward()
    raise FloatingPointError(f"secret patient has the loss {loss.item()}")


@scenario
def secret_assertion():
    torch._assert_async(torch.zeros(1, device=DEVICE), "secret patient\nsecret dose")


@scenario
def secret_equation():
    torch.einsum("secret,x->x", torch.zeros(2, device=DEVICE), torch.zeros(2, device=DEVICE))


@scenario
def secret_choice():
    torch.div(torch.ones(2, device=DEVICE), 2, rounding_mode="secret")


@scenario
def secret_beside_a_known_choice():
    index = torch.tensor([9], device=DEVICE)
    values = torch.zeros(3, device=DEVICE)
    values.scatter_reduce(0, index, values, "amax")


@scenario
def secret_names():
    class SecretRecords(list):
        pass

    @torch.library.custom_op("secret_library::secret_op", mutates_args=())
    def secret_op(ids: torch.Tensor, secret_option: str) -> torch.Tensor:
        return ids.clone()

    model = nn.ModuleDict({"secret_layer": nn.Embedding(3, 2)}).to(DEVICE)
    records = SecretRecords({"secret_field": index, "text": "secret text"} for index in range(4))
    for batch in DataLoader(records, 4):
        model["secret_layer"](secret_op(batch["secret_field"].to(DEVICE), "secret"))


@scenario
def secret_version():
    import torchrepro._native

    torchrepro._native.set_fact("torch", torch.__version__.partition("+")[0].encode() + b"+secret")
    use_bad_label()


run_all()
