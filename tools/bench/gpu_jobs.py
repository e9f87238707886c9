"""The jobs whose steps are timed on a GPU. They have random weights, so nothing is downloaded.

They train as people do: in bfloat16 under autocast, with fused AdamW, clipped gradients and pinned
batches, and with no wait for the GPU within a step.
"""

import itertools
from collections.abc import Callable

import torch
import transformers
import workloads
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

Step = Callable[[], object]
BATCHES = 8  # In each dataset.


def llama(width: int, inner: int, layers: int, heads: tuple[int, int], words: int) -> nn.Module:
    config = transformers.LlamaConfig(
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_attention_heads=heads[0],
        num_key_value_heads=heads[1],
        vocab_size=words,
        tie_word_embeddings=True,
        use_cache=False,
    )
    with torch.device("cuda"):
        return transformers.LlamaForCausalLM(config)


def llama_1b() -> nn.Module:
    return llama(2048, 8192, 16, (32, 8), 128256).bfloat16()


def training(
    model: nn.Module,
    loss_of: Callable[..., Tensor],
    *data: Tensor,
    compiled: bool,
    autocasts: bool = True,
) -> Step:
    weights = [weight for weight in model.cuda().parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, 1e-5, fused=True)
    loader = DataLoader(
        TensorDataset(*data), len(data[0]) // BATCHES, shuffle=True, pin_memory=True
    )
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    if compiled:
        model.compile()

    def step() -> None:
        batch = [tensor.cuda(non_blocking=True) for tensor in next(batches)]
        with torch.autocast("cuda", torch.bfloat16, enabled=autocasts):
            loss = loss_of(model, *batch)
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def finetune(compiled: bool) -> Step:
    model = llama(960, 2560, 32, (15, 5), 49152)
    tokens = torch.randint(model.config.vocab_size, (8 * BATCHES, 1024))
    return training(model, workloads.next_token, tokens, compiled=compiled)


def resnet50(compiled: bool) -> Step:
    import torchvision

    def loss_of(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        scaled = (images / 255).contiguous(memory_format=torch.channels_last)
        return workloads.classify(model, scaled, labels)

    torch.backends.cudnn.benchmark = True
    model = torchvision.models.resnet50().to(memory_format=torch.channels_last)
    images = torch.randint(256, (128 * BATCHES, 3, 224, 224), dtype=torch.uint8)
    return training(model, loss_of, images, torch.randint(1000, (len(images),)), compiled=compiled)


def lora(compiled: bool) -> Step:
    model = workloads.with_lora(llama_1b(), rank=16)
    tokens = torch.randint(model.config.vocab_size, (4 * BATCHES, 512))
    return training(model, workloads.next_token, tokens, compiled=compiled)


def bert(compiled: bool) -> Step:
    def loss_of(model: nn.Module, tokens: Tensor, labels: Tensor) -> Tensor:
        return model(input_ids=tokens, labels=labels).loss

    model = transformers.BertForSequenceClassification(transformers.BertConfig())
    tokens = torch.randint(model.config.vocab_size, (32 * BATCHES, 128))
    return training(model, loss_of, tokens, torch.randint(2, (len(tokens),)), compiled=compiled)


def generate(compiled: bool) -> Step:
    model, prompts = llama_1b().eval(), torch.randint(1000, (4, 64))
    if compiled:
        model.compile()
    return lambda: workloads.continue_prompts(model, prompts.cuda(), tokens=16, do_sample=True)


def tiny(compiled: bool) -> Step:
    model, _, data, batch_size, loss_of = workloads.tiny("cuda")
    return training(
        model, loss_of, *data[: batch_size * BATCHES], compiled=compiled, autocasts=False
    )


JOBS = {job.__name__: job for job in (finetune, resnet50, lora, bert, generate, tiny)}
