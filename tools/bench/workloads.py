"""Ordinary PyTorch training jobs with fixed seeds: python workloads.py WORKLOAD STEPS [DEVICE]"""

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

WARMUP = 3

# The model, its optimizer, the dataset, the batch size and the loss.
Workload = tuple[nn.Module, torch.optim.Optimizer, TensorDataset, int, Callable[..., Tensor]]


def classify(model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(model(inputs), labels)


def next_token(model: nn.Module, tokens: Tensor) -> Tensor:
    return model(input_ids=tokens, labels=tokens).loss


def continue_prompts(
    model: nn.Module, prompts: Tensor, tokens: int, do_sample: bool = False
) -> Tensor:
    return model.generate(
        prompts,
        attention_mask=torch.ones_like(prompts),
        use_cache=True,
        pad_token_id=0,
        do_sample=do_sample,
        min_new_tokens=tokens,
        max_new_tokens=tokens,
    )


def tiny(device: str) -> Workload:
    model = nn.Sequential(
        nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)
    )
    data = TensorDataset(torch.randn(4096, 32), torch.randint(10, (4096,)))
    return model.to(device), torch.optim.Adam(model.parameters(), 1e-3), data, 16, classify


def cnn(device: str) -> Workload:
    from torchvision.models import resnet18

    model = resnet18(num_classes=10).to(device)
    data = TensorDataset(torch.randn(256, 3, 64, 64), torch.randint(10, (256,)))
    return model, torch.optim.SGD(model.parameters(), 0.01, momentum=0.9), data, 16, classify


def transformer(device: str) -> Workload:
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(
        vocab_size=1024,
        n_positions=64,
        n_embd=128,
        n_layer=3,
        n_head=4,
        bos_token_id=0,
        eos_token_id=0,
        use_cache=False,
    )  # The default dropout is 0.1.
    model = GPT2LMHeadModel(config).to(device)
    model.loss_type = "ForCausalLM"
    data = TensorDataset(torch.randint(config.vocab_size, (1024, 64)))
    return model, torch.optim.AdamW(model.parameters(), 3e-4), data, 8, next_token


def resnet50(device: str) -> Workload:
    import torchvision

    model = torchvision.models.resnet50().to(device)
    data = TensorDataset(torch.randn(256, 3, 224, 224), torch.randint(1000, (256,)))
    return model, torch.optim.SGD(model.parameters(), 0.01, momentum=0.9), data, 64, classify


def gpt2(device: str) -> Workload:
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(use_cache=False)).to(device)
    data = TensorDataset(torch.randint(model.config.vocab_size, (64, 1024)))
    return model, torch.optim.AdamW(model.parameters(), 3e-4), data, 8, next_token


def with_lora(model: nn.Module, rank: int) -> nn.Module:
    import peft

    return peft.get_peft_model(model, peft.LoraConfig(r=rank, target_modules="all-linear"))


def lora(device: str) -> Workload:
    """The tensors are so small that the host's work decides the time, as it does on a fast GPU."""
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=256,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=8,
        num_attention_heads=2,
        use_cache=False,
    )
    model = with_lora(LlamaForCausalLM(config), rank=4).to(device)
    adapters = [weight for weight in model.parameters() if weight.requires_grad]
    data = TensorDataset(torch.randint(config.vocab_size, (1024, 16)))
    return model, torch.optim.AdamW(adapters, fused=True), data, 2, next_token


WORKLOADS = {
    workload.__name__: workload for workload in (tiny, cnn, transformer, resnet50, gpt2, lora)
}


class Job:
    def __init__(self, name: str, device: str = "cpu", compiled: bool = False) -> None:
        torch.manual_seed(0)
        self.device = device
        self.model, self.optimizer, self.data, batch_size, self.loss_fn = WORKLOADS[name](device)
        if compiled:
            self.model.compile()
        self.loader = DataLoader(
            self.data, batch_size, shuffle=True, generator=torch.Generator().manual_seed(0)
        )
        self.batches = (batch for _ in range(sys.maxsize) for batch in self.loader)

    def step(self) -> float:
        """Loads one batch, trains on it, and returns the loss, which waits for the device."""
        self.batch = [t.to(self.device) for t in next(self.batches)]
        self.optimizer.zero_grad()
        loss = self.loss_fn(self.model, *self.batch)
        loss.backward()
        self.optimizer.step()
        return loss.item()


class Generation(Job):
    """Inference: many small ops, with no backward pass and no optimizer."""

    def step(self) -> float:
        """Continues one prompt by 24 tokens, and returns their sum in place of a loss."""
        self.batch = [next(self.batches)[0][:1, :16].to(self.device)]
        return float(continue_prompts(self.model.eval(), self.batch[0], tokens=24).sum())


def job_named(name: str, device: str = "cpu", compiled: bool = False) -> Job:
    if name == "generate":
        return Generation("transformer", device, compiled)
    return Job(name, device, compiled)


def run(name: str, steps: int, device: str = "cpu") -> dict[str, float | str]:
    torch.set_num_threads(1)
    job, wall, cpu = job_named(name, device), [], []
    for _ in range(steps):
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        loss = job.step()
        wall.append(time.perf_counter() - wall_start)
        cpu.append(time.process_time() - cpu_start)
    skip = min(WARMUP, steps - 1)
    rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )
    return {
        "seconds_per_step": statistics.median(wall[skip:]),
        "cpu_seconds_per_step": statistics.median(cpu[skip:]),
        "loss": loss.hex(),
        "peak_rss_mb": round(rss, 1),
    }


if __name__ == "__main__":
    args = sys.argv[1:]
    if (
        len(args) not in (2, 3)
        or args[0] not in [*WORKLOADS, "generate"]
        or not args[1].isdigit()
        or int(args[1]) < 1
    ):
        sys.exit(__doc__)
    print(json.dumps(run(args[0], int(args[1]), *args[2:])))
