"""Faults in custom ops and in kernels that bypass the dispatcher, beside innocent neighbours."""

import torch
import torch.nn.functional as F
from scenarios import DEVICE, run_all, scenario

ILLEGAL_ADDRESS, MEMORY_CHIP_ERROR = 700, 214


def launch_kernel(error=None):
    """Launches a kernel that the dispatcher does not see."""
    import simcuda_kernels

    def work():
        if error:
            raise simcuda_kernels.Fault(error)

    simcuda_kernels.launch(work)


@torch.library.custom_op("demo::blend", mutates_args=())
def blend(values: torch.Tensor, error: int) -> torch.Tensor:
    launch_kernel(error)
    return values.clone()


def ones(*shape):
    return torch.ones(shape, device=DEVICE)


def call_blend(last_input, error=ILLEGAL_ADDRESS):
    for _ in range(5):
        blend(ones(4, 6), 0)
    blend(last_input, error).exp()  # calls the custom op


scenario(lambda: call_blend(ones(4, 6)), "same_input")
scenario(lambda: call_blend(ones(4, 7)), "new_shape")
scenario(lambda: call_blend(ones(6, 4).t()), "new_strides")
scenario(lambda: call_blend(ones(25)[1:].view(4, 6)), "new_alignment")
scenario(lambda: call_blend(ones(4, 6), MEMORY_CHIP_ERROR), "hardware_error")


@scenario
def unseen_between_custom_ops():
    values = blend(ones(4, 6), 0)  # is the last to complete
    launch_kernel(ILLEGAL_ADDRESS)
    blend(values, 0)  # is the first not to run


@scenario
def unseen_among_stock_ops():
    values = ones(4, 6).exp()
    launch_kernel(ILLEGAL_ADDRESS)
    values.sin().sum().item()


@scenario
def unseen_before_bad_label():
    scores = ones(2, 3)
    launch_kernel(ILLEGAL_ADDRESS)
    F.cross_entropy(blend(scores, 0), torch.tensor([0, 7]).to(DEVICE, non_blocking=True))


class FaultsInBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, values):
        launch_kernel()
        return values.clone()

    @staticmethod
    def backward(context, upstream):
        launch_kernel(ILLEGAL_ADDRESS)
        return upstream


@scenario
def unseen_in_backward():
    FaultsInBackward.apply(ones(3).requires_grad_()).sum().backward()


def launch_as_graph(work):
    work(0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = work(ILLEGAL_ADDRESS)
    graph.replay()
    out.sum().item()


@scenario
def in_a_graph():
    values = ones(4, 6)

    def work(error):
        first = blend(values + 1, 0)
        return blend(blend(first.exp(), error), 0)  # has the graph's faulting op

    launch_as_graph(work)


@scenario
def unseen_in_a_graph():
    values = ones(4, 6)

    def work(error):
        first = blend(values, 0)
        launch_kernel(error)
        return blend(first, 0)

    launch_as_graph(work)


@scenario
def in_a_graph_with_branches():
    values, side = ones(4, 6), torch.cuda.Stream()

    def work(error):
        side.wait_stream(torch.cuda.current_stream())
        first = blend(values, error)
        with torch.cuda.stream(side):
            second = values.exp()
        torch.cuda.current_stream().wait_stream(side)
        return first + second

    launch_as_graph(work)


@scenario
def before_a_waiting_stream():
    values, side = ones(4, 6), torch.cuda.Stream()
    with torch.cuda.stream(side):
        values.exp()
    torch.cuda.synchronize()
    values = blend(values, ILLEGAL_ADDRESS)  # faults while another stream waits
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        values.exp().sin()
    torch.cuda.synchronize()


run_all()
