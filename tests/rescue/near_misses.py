"""Jobs whose state is not, or not wholly, that of one step. Each writes its report to NAME.txt."""

import contextlib
import os
import sys
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
import torchrepro
from scenarios import DEVICE, run_all, scenario
from torch import nn


class Job:
    """Trains for three steps in its constructor."""

    def __init__(self, optimize=torch.optim.AdamW, *layers, width=8):
        self.model = nn.Sequential(nn.Linear(4, width), *layers, nn.Linear(width, 3)).to(DEVICE)
        self.optimizer = optimize(self.model.parameters(), lr=0.01)
        for _ in range(3):
            self.step()

    def backward(self, label=0):
        labels = torch.full((6,), label, device=DEVICE)
        F.cross_entropy(self.model(torch.rand(6, 4, device=DEVICE)), labels).backward()

    def step(self, label=0):
        self.optimizer.zero_grad()
        self.backward(label)
        self.optimizer.step()


def reported(function):
    def run():
        recording = torchrepro.record("out", rescue="always")
        with contextlib.suppress(Exception), recording:
            kept_alive = function()  # noqa: F841
            torch.zeros(1, device=DEVICE).item()
            raise KeyError("a typo")
        Path(f"{sys.argv[0]}.txt").write_text(recording.report)
        os._exit(0)

    return scenario(run, function.__name__)


def fail():
    F.nll_loss(torch.zeros(1, 2, device=DEVICE), torch.full((1,), 7, device=DEVICE))


class Descent(torch.optim.Optimizer):
    """Calls `between` after each parameter's update."""

    between = None

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            self.update(parameter)
            if self.between:
                self.between()

    def update(self, parameter):
        parameter.sub_(parameter.grad, alpha=0.01)


class UnseenDescent(Descent):
    def update(self, parameter):
        parameter.numpy()[...] -= 0.01 * parameter.grad.numpy()


@reported
def inside_the_update():
    job = Job(Descent)
    job.optimizer.between = fail
    job.step()
    return job


if DEVICE == "cpu":

    @reported
    def inside_an_unseen_update():
        job = Job(UnseenDescent)
        job.optimizer.between = lambda: 1 / 0
        job.step()


@reported
def between_two_optimizers():
    model = Job(torch.optim.SGD).model
    optimizers = [torch.optim.SGD(layer.parameters()) for layer in model]
    for step in range(3):
        model(torch.rand(4, device=DEVICE)).sum().backward()
        optimizers[0].step()
        if step == 2:
            return model, optimizers
        optimizers[1].step()


@reported
def weights_not_finite():
    job = Job()
    job.backward()
    job.model[1].bias.detach().fill_(torch.nan)
    job.optimizer.step()
    return job


@reported
def moments_not_finite():
    """The square of the gradient overflows, and the weight then stays as it is."""
    job = Job()
    job.backward()
    job.model[1].bias.grad.fill_(1e30)
    job.optimizer.step()
    return job


@reported
def weights_changed_in_forward():
    job = Job()
    job.backward()
    job.model[0].weight.data.mul_(2)
    return job


@reported
def weights_replaced_in_forward():
    job = Job()
    job.backward()
    job.model[0].weight.data = job.model[0].weight.data * 2
    return job


@reported
def moments_replaced():
    job = Job()
    job.backward()
    state = job.optimizer.state[job.model[0].bias]
    state["exp_avg"] = state["exp_avg"] * 2
    return job


@reported
def weights_clipped_between_steps():
    job = Job()
    job.model[0].weight.data.clamp_(-0.1, 0.1)
    job.backward()
    return job


@reported
def statistics_of_accumulated_batches():
    job = Job(torch.optim.AdamW, nn.BatchNorm1d(8))
    for inputs in torch.utils.data.DataLoader(torch.rand(600, 4), 2):
        loss = job.model(inputs.to(DEVICE)).sum()
        loss.backward()
        loss.item()
    return job


@reported
def buffer_overwritten_in_forward():
    """The first layer overwrites `_u` without reading it, and before any op builds a graph."""
    job = Job()
    nn.utils.parametrizations.spectral_norm(job.model[0])
    job.step()
    job.backward()
    return job


@reported
def scheduler_is_behind():
    job = Job()
    job.scheduler = torch.optim.lr_scheduler.StepLR(job.optimizer, 1, last_epoch=-1)
    job.scheduler.last_epoch = 2
    return job


@reported
def weights_swapped_for_a_long_evaluation():
    job = Job()
    job.model[0].weight.data.copy_(torch.ones(8, 4))
    with torch.no_grad():
        for inputs in torch.utils.data.DataLoader(torch.rand(200, 4), 2):
            job.model(inputs.to(DEVICE)).sum().item()
    return job


@reported
def weights_swapped_by_reference():
    average = torch.ones(8, 4, device=DEVICE)
    job = Job()
    job.model[0].weight.data = average
    return job


def job_with_an_average():
    job = Job()
    job.model.register_buffer("average", torch.zeros(3, device=DEVICE))
    job.step()
    return job, lambda: job.model.average.lerp_(job.model[1].bias.detach(), 0.1)


@reported
def average_not_yet_updated():
    return job_with_an_average()


@reported
def average_updated_at_the_boundary():
    job, update = job_with_an_average()
    update()
    job.backward()
    return job


@reported
def average_updated_before_a_batch():
    job, update = job_with_an_average()
    update()
    next(iter(torch.utils.data.DataLoader(torch.rand(4))))
    job.backward()
    return job


@reported
def scaler_not_yet_updated():
    job, scaler = Job(), torch.amp.GradScaler(DEVICE)
    for is_last in (False, True):
        scaler.scale(job.model(torch.rand(4, device=DEVICE)).sum()).backward()
        scaler.step(job.optimizer)
        if not is_last:
            scaler.update()
    return job, scaler


@reported
def extra_state():
    class Counter(nn.Identity):
        def get_extra_state(self):
            return 3

    job = Job(torch.optim.AdamW, Counter())
    job.backward()
    return job


@reported
def optimizers_take_turns():
    jobs = [Job(), Job()]
    jobs[0].step()
    return jobs


@reported
def new_optimizer_not_yet_called():
    job = Job()
    job.optimizer = torch.optim.SGD(job.model.parameters())
    job.backward()
    return job


@reported
def part_of_a_scheduler_is_behind():
    job = Job()
    parts = [torch.optim.lr_scheduler.ExponentialLR(job.optimizer, 0.9) for _ in range(2)]
    job.scheduler = torch.optim.lr_scheduler.SequentialLR(job.optimizer, parts, [1])
    for _ in range(3):
        job.scheduler.step()
    return job


@reported
def sparse_buffer():
    job = Job()
    job.model.register_buffer("graph", torch.eye(3).to_sparse())
    return job


@reported
def before_any_step():
    model = nn.Linear(4, 3, device=DEVICE)
    model(torch.rand(4, device=DEVICE)).sum().backward()


if DEVICE == "cuda":

    @reported
    def optimizer_replaced_after_the_fault():
        os.environ.update(SIMCUDA_LAG="100000", SIMCUDA_NO_IMPLICIT_WAITS="1")
        job = Job()
        fail()  # No backward pass follows, so the recorder does not wait for the device.
        job.optimizer.step()
        job.optimizer = torch.optim.SGD(job.model.parameters())
        job.optimizer.step()
        return job

    @reported
    def no_sharing():
        os.environ["SIMCUDA_NO_IPC"] = "1"
        job = Job()
        job.step(label=7)
        return job

    @reported
    def kernel_of_the_optimizer_faults():
        """Only the optimizer takes a square root, and only the added parameter is large enough."""
        os.environ["SIMCUDA_BROKEN"] = "sqrt:1000"
        job = Job(partial(torch.optim.AdamW, foreach=False))
        job.model.extra = nn.Parameter(torch.ones(1000, device=DEVICE))
        job.optimizer.add_param_group({"params": [job.model.extra]})
        job.model.extra.sum().backward()
        job.backward()
        job.optimizer.step()
        return job

    @reported
    def illegal_address():
        os.environ["SIMCUDA_BROKEN"] = "exp:1000"
        job = Job()
        job.backward()
        torch.ones(1000, device=DEVICE).exp()
        job.optimizer.step()
        return job


run_all()
