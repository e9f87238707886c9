"""Plain training loops that fail at BAD_STEP, and resume from their rescues. See resuming.py."""

import contextlib
import gc
import os
import sys
import time
from functools import partial

import torch
import torch.nn.functional as F
from resuming import BAD_STEP, STEPS, resumable
from scenarios import DEVICE, run_all
from torch import nn
from torch.optim import lr_scheduler

# `make test-gpu` asks for 22 layers that are 4096 wide, which have 369M parameters.
WIDTH, LAYERS = map(int, os.environ.get("MODEL_SIZE", "48 2").split())
CLASSES = 5


def mlp():
    with torch.device(DEVICE):
        hidden = [nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)]
        return nn.Sequential(*hidden, nn.LayerNorm(WIDTH), nn.Dropout(), nn.Linear(WIDTH, CLASSES))


def batches(run, shape=(WIDTH,), *, has_bad_label=True):
    generator = torch.Generator().manual_seed(7)
    inputs = torch.randn(STEPS, 4, *shape, generator=generator)
    labels = torch.randint(CLASSES, (STEPS, 4), generator=generator)
    if run.fails and has_bad_label:
        labels[BAD_STEP, 2] = 37
    return inputs.to(DEVICE), labels.to(DEVICE)


def set_gradients(model, loss):
    """The recorder waits for the device after a backward pass, so a far-ahead host runs none."""
    if os.environ.get("SIMCUDA_NO_IMPLICIT_WAITS"):
        for parameter in model.parameters():
            parameter.grad = parameter.detach() * loss.detach()
    else:
        loss.backward()


def loop(run, make=mlp, optimize=torch.optim.AdamW, shape=(WIDTH,), fail=None, **variables):
    """Trains with a scheduler. `fail` is called after the bad step's backward pass."""
    os.environ.update(variables)
    model = make()
    optimizer = optimize(model.parameters(), lr=1e-3)
    scheduler = lr_scheduler.ExponentialLR(optimizer, 0.9)
    inputs, labels = batches(run, shape, has_bad_label=fail is None)
    first = scheduler.last_epoch = run.restore(model, optimizer)
    for step in range(first, STEPS):
        optimizer.zero_grad()
        set_gradients(model, F.cross_entropy(model(inputs[step]), labels[step]))
        if fail and run.fails and step == BAD_STEP:
            fail()
        optimizer.step()
        scheduler.step()
    torch.zeros(1, device=DEVICE).item()
    return model, optimizer


def variant(name, **options):
    resumable(partial(loop, **options), name)


def raise_error():
    raise KeyError("a typo")


def convolutions():
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Conv2d(8, CLASSES, 2), nn.Flatten()]
    return nn.Sequential(*layers).to(DEVICE, memory_format=torch.channels_last)


class CountsInPython(torch.optim.Optimizer):
    """An optimizer whose step count is a Python number, as in many libraries."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                state = self.state[parameter]
                state["step"] = state.get("step", 0) + 1
                state.setdefault("sum", torch.zeros_like(parameter)).add_(parameter.grad)
                parameter.sub_(state["sum"], alpha=group["lr"] / state["step"])


variant("bad_label")
variant("any_exception", fail=raise_error)
variant("batch_norm", make=convolutions, shape=(3, 4, 4))
variant("momentum", optimize=partial(torch.optim.SGD, momentum=0.9))
if DEVICE == "cuda":
    far_ahead = {"SIMCUDA_LAG": "100000", "SIMCUDA_NO_IMPLICIT_WAITS": "1"}
    variant("host_ahead", **far_ahead)
    variant("host_ahead_of_batch_norm", make=convolutions, shape=(3, 4, 4), **far_ahead)
    variant("host_ahead_with_python_counts", optimize=CountsInPython, **far_ahead)
    variant("fused", optimize=partial(torch.optim.AdamW, fused=True), **far_ahead)
    variant("out_of_memory", fail=lambda: torch.empty(1 << 42, device=DEVICE))
    variant("abort", SIMCUDA_ABORT="1")
    variant("watchdog", SIMCUDA_ABORT="2")
    variant("expandable", PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")


@resumable
def exits_in_its_handler(run):
    try:
        return loop(run)
    except (IndexError, RuntimeError):
        sys.exit(3)


@resumable
def fails_in_evaluation(run):
    model = convolutions()
    optimizer = torch.optim.AdamW(model.parameters())
    inputs, labels = batches(run, (3, 4, 4))
    for step in range(run.restore(model, optimizer), STEPS):
        with torch.no_grad():
            F.cross_entropy(model.eval()(inputs[step]), labels[step]).item()
        F.cross_entropy(model.train()(inputs[step]), labels[step]).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model, optimizer


def scheduled(run, schedule, steps_per_epoch=1):
    """Follows the guide's recipe for a scheduler."""
    model = mlp()
    optimizer = torch.optim.AdamW(model.parameters())
    inputs, labels = batches(run)
    first = run.restore(model, optimizer)
    for group in optimizer.param_groups:
        group["lr"] = group.get("initial_lr", group["lr"])
    scheduler = schedule(optimizer)
    for _ in range(first // steps_per_epoch):
        scheduler.step()
    for step in range(first, STEPS):
        F.cross_entropy(model(inputs[step]), labels[step]).backward()
        optimizer.step()
        optimizer.zero_grad()
        if (step + 1) % steps_per_epoch == 0:
            scheduler.step()
    torch.zeros(1, device=DEVICE).item()
    return model, optimizer


def warm_up_and_restarts(optimizer):
    warm_up = lr_scheduler.LinearLR(optimizer, total_iters=1)
    restarts = lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 3)
    return lr_scheduler.SequentialLR(optimizer, [warm_up, restarts], [1])


resumable(partial(scheduled, schedule=warm_up_and_restarts), "sequential_schedule")
resumable(
    partial(scheduled, schedule=partial(lr_scheduler.StepLR, step_size=1), steps_per_epoch=2),
    "schedule_by_epoch",
)


@resumable
def group_added_later(run):
    if DEVICE == "cuda":
        os.environ.update(far_ahead)
    model = mlp()
    optimizer = torch.optim.AdamW(model[1:].parameters())
    inputs, labels = batches(run)
    for step in range(run.restore(model, optimizer), STEPS):
        if step == BAD_STEP + 1:
            optimizer.add_param_group({"params": model[0].parameters()})
        model.zero_grad()
        F.cross_entropy(model(inputs[step]), labels[step]).backward()
        optimizer.step()
    torch.zeros(1, device=DEVICE).item()
    return model, optimizer


@resumable
def closure(run):
    """The optimizer calls the forward pass, and keeps lists of tensors as its state."""
    model = nn.Linear(WIDTH, CLASSES, device=DEVICE)
    optimizer = torch.optim.LBFGS(model.parameters(), lr=0.1, max_iter=2)
    inputs, labels = batches(run)

    def compute_loss(step):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(inputs[step]), labels[step])
        loss.backward()
        return loss

    for step in range(run.restore(model, optimizer), STEPS):
        optimizer.step(partial(compute_loss, step))
    return model


@resumable
def loss_scaler(run):
    """The scaler skips step 2, and grows its scale after every other step."""
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters())
    scaler = torch.amp.GradScaler(DEVICE, init_scale=8, growth_interval=2)
    inputs, labels = batches(run)
    for step in range(run.restore(model, optimizer, scaler=scaler), STEPS):
        optimizer.zero_grad()
        scaler.scale(F.cross_entropy(model(inputs[step]), labels[step])).backward()
        if step == 2:
            model[0].bias.grad.fill_(torch.inf)
        scaler.step(optimizer)
        scaler.update()
    return model, optimizer, scaler


@resumable
def several_of_each(run):
    """Has two models, two optimizers, a parameter in no module, and one that is first used late."""
    if DEVICE == "cuda":
        os.environ.update(far_ahead)
    body, head = mlp(), nn.Linear(CLASSES, CLASSES, device=DEVICE)
    scale, late = (torch.rand((), device=DEVICE, requires_grad=True) for _ in range(2))
    optimizers = [
        torch.optim.AdamW([{"params": body.parameters()}, {"params": [scale, late], "lr": 0.1}]),
        torch.optim.SGD(head.parameters(), momentum=0.5),
    ]
    if run.rescue:
        optimizers.reverse()
    inputs, labels = batches(run)
    for step in range(run.restore([head, body], optimizers), STEPS):
        scores = head(body(inputs[step])) * scale * (late if step > BAD_STEP else 1)
        F.cross_entropy(scores, labels[step]).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    torch.zeros(1, device=DEVICE).item()
    return body, head, scale, late


if DEVICE == "cuda":

    @resumable
    def catches_the_fault(run):
        """The model has gone out of scope by the time that the collector asks for it."""
        with contextlib.suppress(RuntimeError):
            return loop(run)
        gc.collect()
        time.sleep(3)
        os._exit(4)

    @resumable
    def cuda_graph(run):
        """The graph has the forward and the backward pass, and the optimizer runs after it."""
        os.environ.update(far_ahead)
        model = nn.Linear(WIDTH, CLASSES, device=DEVICE)
        optimizer = torch.optim.AdamW(model.parameters())
        inputs, labels = batches(run)
        first = run.restore(model, optimizer)
        x, y = inputs[0].clone(), labels[0].clone()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            F.cross_entropy(model(x), y).backward()
        for step in range(first, STEPS):
            x.copy_(inputs[step])
            y.copy_(labels[step])
            graph.replay()
            optimizer.step()
        torch.cuda.synchronize()
        return model, optimizer


@resumable
def compiled(run):
    """The failed job's model is compiled, and the resumed job's is not."""
    return loop(run, lambda: torch.compile(mlp(), backend="eager") if run.fails else mlp())


run_all()
