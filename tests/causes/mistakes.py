"""Small jobs whose failures no op raises, and sound jobs that resemble them."""

import collections

import torch
import torch.nn.functional as F
from scenarios import DEVICE, run_all, scenario
from torch import nn
from torch.utils.data import DataLoader


def make_model():
    return nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 3)).to(DEVICE)


def train(loss_of, steps=4, model=None, optimizer=None):
    model = model or make_model()
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.1)
    for step in range(steps):
        loss = loss_of(model, torch.randn(4, 8, device=DEVICE), step)
        optimizer.zero_grad()
        loss.backward()  # runs the backward pass
        optimizer.step()  # updates the weights


def plain_loss(model, inputs, step):
    return model(inputs).square().mean()


@scenario
def in_place():
    def loss_of(model, inputs, step):
        hidden = model(inputs).sigmoid()  # needs its result
        other = hidden.exp().clone()
        other += 1  # A harmless change of another tensor.
        if step == 2:
            hidden *= 2  # changes that result
        return (hidden + other).sum()

    train(loss_of)


@scenario
def in_place_by_optimizer():
    model = make_model()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    scores = model(torch.randn(4, 8, device=DEVICE))  # needs the weight
    scores.sum().backward(retain_graph=True)
    optimizer.step()  # steps too early
    scores.mean().backward()


@scenario
def carried_state():
    state = torch.zeros(4, 3, device=DEVICE)

    def loss_of(model, inputs, step):
        nonlocal state
        scores = model(inputs)
        state = (scores + state).tanh()  # carries the state
        return state.sum()

    train(loss_of)


@scenario
def two_losses():
    scores = make_model()(torch.randn(4, 8, device=DEVICE)).exp()  # is shared by both losses
    first, second = scores.sum(), scores.square().sum()
    first.backward()  # frees the shared graph
    second.backward()


def cut_in_step_2(cut):
    train(lambda *given: cut(*given[:2]) if given[2] == 2 else plain_loss(*given))


@scenario
def detached():
    def cut(model, inputs):
        scores = model(inputs).detach()  # detaches
        return scores.square().mean()

    cut_in_step_2(cut)


@scenario
def grad_off():
    def cut(model, inputs):
        with torch.no_grad():
            scores = model(inputs)  # runs without gradients
        return scores.square().mean()

    cut_in_step_2(cut)


@scenario
def not_differentiable():
    def cut(model, inputs):
        classes = model(inputs).argmax(1)  # takes the classes
        return classes.float().mean()

    cut_in_step_2(cut)


@scenario
def rebuilt():
    def cut(model, inputs):
        parts = [row.sum().item() for row in model(inputs)]
        return torch.tensor(parts).mean()  # rebuilds the loss

    cut_in_step_2(cut)


@scenario
def all_frozen():
    model = make_model().requires_grad_(False)  # freezes all
    train(plain_loss, model=model)


def loss_of_trainable_input(model, inputs, step):
    return model(inputs.requires_grad_()).square().mean()


@scenario
def learns_nothing_frozen():
    model = make_model()
    for weight in model.parameters():
        weight.requires_grad = False  # freezes each weight
    train(loss_of_trainable_input, 40, model)


@scenario
def learns_nothing_other_weights():
    old = nn.Linear(8, 3, device=DEVICE)  # makes the old weights
    new = nn.Linear(8, 3, device=DEVICE)  # makes the new weights
    train(plain_loss, 40, new, torch.optim.SGD(old.parameters(), 0.1))


@scenario
def learns_nothing_cleared():
    model = make_model()
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(40):
        plain_loss(model, torch.randn(4, 8, device=DEVICE), step).backward()
        optimizer.zero_grad()
        optimizer.step()


@scenario
def sound_warm_up_and_frozen_part():
    model = make_model()
    model[0].requires_grad_(False)
    train(plain_loss, 40, model, torch.optim.SGD(model.parameters(), 0))


@scenario
def sound_idle_second_optimizer():
    model, critic = make_model(), make_model()
    optimizers = [torch.optim.SGD(one.parameters(), 0.01) for one in (critic, model)]
    for step in range(40):
        plain_loss(model, torch.randn(4, 8, device=DEVICE), step).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


@scenario
def sound_update_by_hand():
    model = make_model()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(40):
        plain_loss(model, torch.randn(4, 8, device=DEVICE), step).backward()
        for weight in model.parameters():
            weight.data -= 0.01 * weight.grad
            weight.grad = None
        optimizer.step()


@scenario
def sound_update_by_hand_after_idle_optimizer():
    model = make_model()
    optimizer = torch.optim.SGD(make_model().parameters(), 0.1)
    for step in range(40):
        plain_loss(model, torch.randn(4, 8, device=DEVICE), step).backward()
        optimizer.step()
        for weight in model.parameters():
            weight.data -= 0.01 * weight.grad


@scenario
def sound_optimizer_that_rarely_steps():
    model = make_model()
    model[0].requires_grad_(False)
    idle, rare = (torch.optim.SGD(one.parameters(), 0.01) for one in (model[0], model[1:]))
    for step in range(40):
        plain_loss(model, torch.randn(4, 8, device=DEVICE), step).backward()
        idle.step()
        if step % 16 == 15:
            rare.step()


@scenario
def gan_without_detach():
    generator, critic = make_model(), torch.nn.Linear(3, 1).to(DEVICE)
    fake = generator(torch.randn(4, 8, device=DEVICE))  # makes the fake
    critic(fake).mean().backward()  # trains the critic
    (-critic(fake).mean()).backward()


def run_out_of_memory():
    torch.empty(1 << 46, dtype=torch.uint8, device=DEVICE)


def keep_and_fail(keep, kept):
    def loss_of(model, inputs, step):
        wide = model(inputs).repeat(1, 20_000).tanh()  # makes the wide tensor
        kept.append(keep(wide))
        if step == 12:
            try:
                run_out_of_memory()
            finally:
                inputs.clone()  # Lightning also runs ops while the error passes through it.
        return wide.mean()

    train(loss_of, 20)


def summarize(wide):
    return wide.exp().sin().mean()  # is kept with its graph


scenario(lambda: keep_and_fail(summarize, []), "leak_of_graph")
scenario(lambda: keep_and_fail(torch.detach, []), "leak_of_tensors")
scenario(lambda: keep_and_fail(torch.detach, collections.deque(maxlen=2)), "no_leak")


def train_and_fail(in_each_step):
    def loss_of(model, inputs, step):
        in_each_step()
        if step == 70:
            run_out_of_memory()
        return plain_loss(model, inputs, step)

    train(loss_of, 80)


@scenario
def leak_in_one_tensor():
    joined = [torch.ones(0, device=DEVICE)]

    def join():
        joined[0] = torch.cat([joined[0], torch.ones(5000, device=DEVICE)])  # joins

    train_and_fail(join)


@scenario
def steady_queue():
    queue = collections.deque(maxlen=20)
    train_and_fail(lambda: queue.append(torch.ones(5000, device=DEVICE)))


@scenario
def steady_preloaded_data():
    loaded = [batch.to(DEVICE) * 2 for batch in DataLoader(torch.ones(20, 5000))]
    train_and_fail(lambda: loaded[0].sum())


def train_on_batches(count, loss_of):
    model = make_model()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for inputs in DataLoader(torch.randn(count, 8), batch_size=4):
        optimizer.zero_grad()
        loss_of(model(inputs.to(DEVICE))).backward()
        optimizer.step()


@scenario
def last_batch_of_one():
    def loss_of(scores):
        best = scores.amax(1, keepdim=True).squeeze()  # drops too much
        return torch.cat([best.unsqueeze(-1), scores], 1).sum()

    train_on_batches(13, loss_of)


@scenario
def last_batch_and_fixed_size():
    train_on_batches(14, lambda scores: (scores + torch.ones(4, 3, device=DEVICE)).sum())


@scenario
def last_batch_in_batch_norm():
    norm = torch.nn.BatchNorm1d(3).to(DEVICE)
    train_on_batches(13, lambda scores: norm(scores).sum())


@scenario
def last_batch_and_harmless_squeeze():
    def loss_of(scores):
        scaled = scores * scores.mean(1).squeeze().view(-1, 1)
        return torch.cat([scaled, torch.ones(4, 3, device=DEVICE)], 1).sum()

    train_on_batches(13, loss_of)


@scenario
def same_shapes_and_bad_label():
    labels = iter([0, 1, 7])
    train_on_batches(
        12, lambda scores: F.cross_entropy(scores, torch.full([4], next(labels), device=DEVICE))
    )


run_all()
