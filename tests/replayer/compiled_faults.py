"""Failures inside code that torch.compile made. Sample 13 is the bad one, and comes in step 3."""

import torch
from scenarios import DEVICE, run_all, scenario
from torch import nn
from torch._inductor.cpu_vec_isa import valid_vec_isa_list
from torch._inductor.output_code import CompiledFxGraph
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, TensorDataset


def numbers(bad=1):
    values = torch.arange(24) % 3
    values[13] = bad
    return values


def train(loss_of, parameters, *fields, step=None, batches=None):
    optimizer = torch.optim.SGD(parameters, momentum=0.5)
    step = step(optimizer) if step else optimizer.step
    for batch in batches or DataLoader(TensorDataset(*fields), 4):
        optimizer.zero_grad()
        loss_of(*(tensor.to(DEVICE) for tensor in batch)).backward()  # calls the compiled code
        step()


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(5, 4)
        self.head = nn.Linear(4, 3)
        self.criterion = nn.CrossEntropyLoss()

    def embed(self, tokens):
        return self.words(tokens)  # embeds

    def forward(self, tokens, labels):
        hidden = self.embed(tokens)  # calls embed
        return self.criterion(self.head(hidden), labels)  # scores


def tag(tokens, labels, step=None, **options):
    model = Tagger().to(DEVICE)
    train(torch.compile(model, **options), model.parameters(), tokens, labels, step=step)


@scenario
def token():
    tag(numbers(9), numbers())


@scenario
def label():
    tag(numbers(), numbers(7))


@scenario
def reduced_overhead():
    tag(numbers(9), numbers(), mode="reduce-overhead")


@scenario
def without_inductor():
    tag(numbers(), numbers(7), backend="aot_eager")


@scenario
def compiled_optimizer():
    tag(numbers(9), numbers(), step=lambda optimizer: torch.compile(optimizer.step))


@scenario
def optimizer_with_no_graph_break():
    class Descent(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self):
            for weight in self.param_groups[0]["params"]:
                weight.sub_(weight.grad / 8)

    model = Tagger().to(DEVICE)
    optimizer = Descent(model.parameters(), {})
    step = torch.compile(lambda: optimizer.step(), backend="eager")
    for tokens, labels in DataLoader(TensorDataset(numbers(9), numbers()), 4):
        model(tokens.to(DEVICE), labels.to(DEVICE)).backward()
        step()


@scenario
def negative_id_beside_a_bad_one():
    tokens = numbers(9)
    tokens[12] = -1
    tag(tokens, numbers())


@scenario
def negative_id_before_a_bad_label():
    tokens = numbers()
    tokens[12] = -1
    tag(tokens, numbers(7))


@scenario
def negative_id_then_typo():
    model = torch.compile(Tagger().to(DEVICE))
    model(numbers(-1)[12:16].to(DEVICE), numbers()[:4].to(DEVICE))
    raise KeyError("typo")


@scenario
def healthy_then_typo():
    model = torch.compile(Tagger().to(DEVICE))
    model(numbers()[:4].to(DEVICE), numbers(-100)[12:16].to(DEVICE)).backward()
    raise KeyError("typo")


@scenario
def any_length_after_a_break():
    table = torch.rand(5, 3, device=DEVICE, requires_grad=True)

    @torch.compile(dynamic=True)
    def loss_of(tokens, picks):
        hidden = table[tokens].tanh()
        torch._dynamo.graph_break()
        picked = hidden.flatten(0, 1)[1:].gather(1, picks.flatten()[1:, None])  # picks
        return picked.sum()

    def collate(samples):
        return [pad_sequence(field, batch_first=True) for field in zip(*samples, strict=True)]

    samples = [torch.zeros(2, 4 + i // 3, dtype=torch.long).unbind() for i in range(24)]
    samples[13][1][2] = 3
    train(loss_of, [table], batches=DataLoader(samples, 4, collate_fn=collate))


class Reorder(torch.autograd.Function):
    @staticmethod
    def forward(ctx, values, order):
        ctx.save_for_backward(order)
        return values * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient[ctx.saved_tensors[0]], None  # reorders


@scenario
def backward():
    weight = torch.rand(4, device=DEVICE, requires_grad=True)
    loss_of = torch.compile(lambda order: Reorder.apply(weight, order).square().sum())  # applies
    train(loss_of, [weight], numbers(6))


@scenario
def after_a_custom_op():
    @torch.library.custom_op("tests::bump", mutates_args=["values"])
    def bump(values: torch.Tensor) -> None:
        values.numpy(force=True)
        values += 9

    @torch.compile
    def pick(table, index):
        index = index + 1
        bump(index)
        return table[index]

    pick(torch.zeros(3, device=DEVICE), torch.zeros(2, dtype=torch.long, device=DEVICE))


@scenario
def torch_without_the_graph():
    CompiledFxGraph.inductor_post_grad_graph_str = property(lambda _: None, lambda *_: None)
    tag(numbers(9), numbers())


@scenario
def graph_in_an_unknown_format():
    CompiledFxGraph.inductor_post_grad_graph_str = property(lambda _: "graph()", lambda *_: None)
    tag(numbers(9), numbers())


# This call takes seconds on a CPU with AVX-512, so it runs once before the children are forked.
valid_vec_isa_list()
run_all()
