"""Jobs whose model is too large to be copied in each step, and which meet a NaN and go on.

Each job writes a digest of its losses, gradients and random state to SCENARIO.digest. On a real GPU
the model has 360M parameters.
"""

import contextlib
import hashlib
import os
import signal
import sys
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from scenarios import DEVICE, run_all, scenario
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

IS_SIMULATED = DEVICE == "cpu" or os.environ.get("LD_PRELOAD")
WORDS, WIDTH, LAYERS = (8192, 512, 3) if IS_SIMULATED else (49_152, 2048, 62)
BAD_SAMPLE = 21


class Distance(nn.Module):
    def forward(self, one, other):
        return (one - other).square().sum(1).sqrt()  # has no gradient at 0


class Model(nn.Module):
    def __init__(self, dropout=0.0, call=lambda layer, hidden: layer(hidden)):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))
        self.dropout, self.distance, self.call = nn.Dropout(dropout), Distance(), call
        self.head = nn.Linear(WIDTH, 5)

    def forward(self, words, labels, counted):
        hidden = self.words(words)
        for layer in self.layers:
            hidden = hidden + self.dropout(self.call(layer, hidden).tanh())
        each = F.cross_entropy(self.head(hidden).transpose(1, 2), labels, reduction="none")
        means = (each * counted).sum(1) / counted.sum(1)  # divides by an empty mask
        return means.mean() + 0.01 * self.distance(hidden[:, 0], hidden[:, 1]).mean()


EMPTY_MASK = {"counted": torch.zeros(2)}
SAME_WORDS = {"words": torch.tensor([7, 7])}


def batches(bad_fields, bad_samples=(BAD_SAMPLE,), count=32, size=4):
    words = torch.randperm(WORDS)[: 2 * count].view(count, 2)
    samples = [
        {"name": f"chat-{i}", "words": row, "labels": row % 5, "counted": torch.ones(2)}
        for i, row in enumerate(words)
    ]
    for index in bad_samples:
        samples[index] |= bad_fields
    return DataLoader(samples, size)


def make_model(**options):
    with torch.device(DEVICE):
        return Model(**options)


def loss_of(model, batch):
    return model(*(batch[key].to(DEVICE) for key in ("words", "labels", "counted")))


def write_digest(*tensors):
    tensors = (*tensors, torch.rand(4), torch.rand(4, device=DEVICE))
    parts = (one.detach().cpu().reshape(-1).view(torch.uint8).numpy() for one in tensors)
    Path(f"{sys.argv[0]}.digest").write_text(hashlib.sha256(b"".join(parts)).hexdigest())


def train(bad_fields, make=make_model, optimize=torch.optim.AdamW, accumulate=1, **loader_options):
    model = make()
    optimizer = optimize([one for one in model.parameters() if one.requires_grad], 1e-4)
    seen = []
    for index, batch in enumerate(batches(bad_fields, **loader_options), 1):
        loss = loss_of(model, batch)
        loss.backward()
        if index % accumulate == 0:
            optimizer.step()
            seen += [loss.detach(), optimizer.param_groups[0]["params"][-1].grad]
            optimizer.zero_grad()
    write_digest(*seen, *model.parameters())


class Adapted(nn.Module):
    """A frozen layer with a LoRA adapter."""

    def __init__(self, base):
        super().__init__()
        self.base = base
        self.down, self.up = nn.Linear(WIDTH, 4, device=DEVICE), nn.Linear(4, WIDTH, device=DEVICE)

    def forward(self, hidden):
        return self.base(hidden) + self.up(self.down(hidden))


def with_adapters():
    model = make_model().requires_grad_(False)
    model.layers = nn.ModuleList(map(Adapted, model.layers))
    return model


VARIANTS = {
    "plain": {},
    "fused": {"optimize": partial(torch.optim.AdamW, fused=True)},
    "accumulated": {"accumulate": 4},
    "lora": {"make": with_adapters},
    "checkpointed": {"make": partial(make_model, call=partial(checkpoint, use_reentrant=False))},
    "reentrant": {"make": partial(make_model, call=partial(checkpoint, use_reentrant=True))},
    "compiled": {"make": lambda: torch.compile(make_model(), backend="aot_eager")},
}
for name, options in VARIANTS.items():
    scenario(partial(train, EMPTY_MASK, **options), f"forward_{name}")
    scenario(partial(train, SAME_WORDS, **options), f"backward_{name}")
scenario(partial(train, EMPTY_MASK, partial(make_model, dropout=0.1)), "forward_dropout")
scenario(partial(train, {}), "healthy")


def with_recomputed_dropout():
    def call(layer, hidden):
        def with_one_mask_for_all_words(one):
            return layer(one) * F.dropout(torch.ones_like(one[:, :1]), 0.1)

        return checkpoint(with_one_mask_for_all_words, hidden, use_reentrant=False)

    return make_model(call=call)


scenario(partial(train, SAME_WORDS, with_recomputed_dropout), "backward_recomputed_dropout")


@scenario
def forward_beside_a_cleaned_nan():
    """Every step makes a NaN and cleans it, and the empty mask comes from that cleaning."""

    def clean_mask(_, arguments):
        words, labels, counted = arguments
        with_gaps = torch.cat([counted, counted * 0]).log().softmax(1)
        return words, labels, with_gaps.nan_to_num()[: len(words)]

    def make():
        model = make_model()
        model.register_forward_pre_hook(clean_mask)
        return model

    train(EMPTY_MASK, make)


class OwnDescent(torch.optim.Optimizer):
    def __init__(self, parameters, rate):
        super().__init__(parameters, {"lr": rate})

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.sub_(parameter.grad, alpha=self.defaults["lr"])


scenario(partial(train, SAME_WORDS, optimize=OwnDescent), "backward_own_optimizer")

# The longer sample has no other batch of its shape to be compared with.
LONGER = {"words": torch.arange(3), "labels": torch.arange(3), "counted": torch.zeros(3)}
scenario(partial(train, LONGER, count=24, size=1), "alone_forward")
scenario(partial(train, SAME_WORDS, count=24, size=1), "alone_backward")


@scenario
def alone_and_innocent():
    """Two rows of the table become equal, whatever the sample."""

    def optimize(parameters, rate):
        optimizer = torch.optim.SGD(parameters, rate)
        optimizer.register_step_post_hook(
            lambda *_: next(steps) == 3 and parameters[0].data.zero_()
        )
        return optimizer

    steps = iter(range(8))
    train({}, optimize=optimize, bad_samples=(), count=8, size=1)


@scenario
def alone_with_a_factor_of_zero():
    """The divisor comes from the sample, but a schedule makes it 0."""
    model = make_model()
    optimizer = torch.optim.SGD(model.parameters())
    for step, batch in enumerate(batches({}, (), count=4, size=1)):
        (loss_of(model, batch) / (batch["counted"].sum() * (3 - step))).backward()
        optimizer.step()
        optimizer.zero_grad()


def train_with_closure(bad_fields):
    model = make_model()
    optimizer = torch.optim.LBFGS(model.parameters(), lr=1e-3, max_iter=1, history_size=1)

    def compute_loss(batch):
        optimizer.zero_grad()
        loss = loss_of(model, batch)
        loss.backward()
        return loss

    write_digest(*(optimizer.step(partial(compute_loss, batch)) for batch in batches(bad_fields)))


scenario(partial(train_with_closure, EMPTY_MASK), "forward_closure")
scenario(partial(train_with_closure, SAME_WORDS), "backward_closure")


@scenario
def backward_lightning():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch, _):
            return loss_of(self.model, batch)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), 1e-4)

    lightning.Trainer(accelerator=DEVICE, devices=1, max_epochs=1, barebones=True).fit(
        Module(), batches(SAME_WORDS)
    )


def compiled_with_dropout():
    model = make_model()
    model.head = nn.Sequential(nn.Dropout(0.1), model.head)
    return torch.compile(model)


for phase, fields in {"forward": EMPTY_MASK, "backward": SAME_WORDS}.items():
    scenario(partial(train, fields, compiled_with_dropout), f"{phase}_inductor")


@scenario
def half_adamw():
    train({}, lambda: make_model().half())


@scenario
def skips_its_nans():
    """Every other batch has a NaN, which the job leaves out. Its weights stay finite."""
    model = make_model(dropout=0.1)
    optimizer = torch.optim.SGD(model.parameters(), 1e-2)
    for batch in batches(EMPTY_MASK, range(5, 160, 8), count=160):
        loss = loss_of(model, batch)
        loss.backward()
        if not loss.isfinite():
            optimizer.zero_grad()
        optimizer.step()
        optimizer.zero_grad()
    assert all(one.isfinite().all() for one in model.parameters())
    write_digest(*model.parameters())


@scenario
def corrupted_after_harmless_nans():
    """Skips six batches with an empty mask, and then applies a bad gradient in step 14."""
    model = make_model()
    optimizer = torch.optim.SGD(model.parameters(), 1e-2)
    loader = batches(EMPTY_MASK, range(5, 72, 12), count=96)
    loader.dataset[81] |= SAME_WORDS
    for batch in loader:
        optimizer.zero_grad()
        loss = loss_of(model, batch)
        loss.backward()
        if loss.isfinite():
            optimizer.step()


def train_with_scaler(extra_loss):
    """From step 3 on, every loss has `extra_loss` of a negative number added."""
    model = make_model()
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    scaler = torch.amp.GradScaler(DEVICE)
    for step, batch in enumerate(batches({}, (), count=60)):
        loss = loss_of(model, batch)
        scaler.scale(loss + extra_loss(loss if step < 3 else -loss)).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


scenario(partial(train_with_scaler, torch.sqrt), "scaler_skips_every_step")
# The logarithm of a negative number has a finite gradient, so the updates go on.
scenario(partial(train_with_scaler, torch.log), "scaler_skips_no_step")


@scenario
def interrupted_in_the_pause():
    """The signal is sent by a child that the pause has forked, and a second child follows."""
    job = os.getpid()
    signal.signal(signal.SIGUSR1, lambda *_: sys.exit(3))
    os.register_at_fork(before=lambda: None, after_in_child=lambda: os.kill(job, signal.SIGUSR1))
    train(EMPTY_MASK)


@scenario
def scaler_skips_a_step():
    model = make_model()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    scaler = torch.amp.GradScaler(DEVICE)
    for batch in batches(SAME_WORDS):
        scaler.scale(loss_of(model, batch)).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    write_digest(*model.parameters())


@scenario
def cleans_its_gradients():
    model = make_model()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    for batch in batches(SAME_WORDS):
        loss_of(model, batch).backward()
        for parameter in model.parameters():
            parameter.grad.nan_to_num_()
        optimizer.step()
        optimizer.zero_grad()
    write_digest(*model.parameters())


@scenario
def cleans_its_gradients_in_a_hook():
    def optimize(parameters, rate):
        def clean(*_):
            for parameter in parameters:
                parameter.grad.nan_to_num_()

        optimizer = torch.optim.AdamW(parameters, rate)
        optimizer.register_step_pre_hook(clean)
        return optimizer

    train(SAME_WORDS, optimize=optimize)


if DEVICE == "cuda":

    @scenario
    def forward_full_gpu():
        """Takes all the memory that the first step has left over."""
        ballast = []

        def fill_gpu(*_):
            with contextlib.suppress(torch.OutOfMemoryError):
                while not ballast or torch.cuda.mem_get_info()[0] > total // 20:
                    ballast.append(torch.empty(total // 100, dtype=torch.uint8, device=DEVICE))

        def optimize(*arguments):
            optimizer = torch.optim.SGD(*arguments)
            optimizer.register_step_post_hook(fill_gpu)
            return optimizer

        total = torch.cuda.mem_get_info()[1]
        train(EMPTY_MASK, optimize=optimize)


if __name__ == "__main__":
    run_all()
