"""Jobs on Trainer, generate(), Accelerate and Lightning. Sample 13 is the bad one."""

import os
import sys

from scenarios import DEVICE, run_all, scenario  # isort: skip

import lightning
import torch
import torch.nn.functional as F
import transformers
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from transformers import DataCollatorForLanguageModeling, Trainer, TrainingArguments

MODEL = "distilbert/distilgpt2"
# Trainer would spread its batches over all the GPUs that it sees.
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")


def labelled(bad=True):
    labels = torch.arange(24) % 3
    labels[13] = 5 if bad else 0
    return TensorDataset(torch.rand(24, 4), labels)


def arguments(**options):
    quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True}
    return TrainingArguments("runs", use_cpu=DEVICE == "cpu", **quiet, **options)


def with_new_pad_token():
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokenizer.add_special_tokens({"pad_token": "[PAD]"})
    return tokenizer, transformers.AutoModelForCausalLM.from_pretrained(MODEL)


@scenario
def trainer():
    tokenizer, model = with_new_pad_token()
    model.requires_grad_(False).transformer.ln_f.requires_grad_(True)
    texts = [tokenizer(f"{i} is a" + " number" * (i != 13)) for i in range(16)]
    collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
    options = arguments(
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        train_sampling_strategy="sequential",
    )
    Trainer(model, options, collator, texts).train()  # trainer


@scenario
def generate():
    tokenizer, model = with_new_pad_token()
    model.to(DEVICE)
    texts = [tokenizer(f"{i} is a" + " number" * (i != 13)) for i in range(8, 16)]
    subset = torch.utils.data.Subset([None] * 8 + texts, range(8, 16))
    for batch in DataLoader(
        subset,
        4,
        collate_fn=lambda rows: tokenizer.pad(rows, padding_side="left", return_tensors="pt"),
    ):
        model.generate(**batch.to(DEVICE), max_new_tokens=2, pad_token_id=0)  # generate


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 3)

    def forward(self, x, labels):
        return {"loss": F.cross_entropy(self.layer(x), labels)}  # classifier


def rows(dataset):
    return [{"x": x, "labels": label} for x, label in dataset]


@scenario
def trainer_mixed_precision():
    precision = {"bf16" if DEVICE == "cpu" else "fp16": True}
    options = arguments(
        per_device_train_batch_size=4, train_sampling_strategy="sequential", **precision
    )
    Trainer(Classifier(), options, None, rows(labelled())).train()


@scenario
def trainer_evaluation():
    options = arguments(per_device_train_batch_size=4, eval_strategy="steps", eval_steps=5)
    Trainer(Classifier(), options, None, rows(labelled(bad=False)), rows(labelled())).train()


@scenario
def trainer_nan():
    """Trainer logs the mean of its other losses in place of a NaN."""
    samples = rows(labelled(bad=False))
    samples[13]["x"][2] = torch.inf
    options = arguments(
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        train_sampling_strategy="sequential",
    )
    Trainer(Classifier(), options, None, samples).train()


def accelerated_loop():
    accelerator = Accelerator(cpu=DEVICE == "cpu", gradient_accumulation_steps=2)
    model = Classifier()
    model, optimizer, loader = accelerator.prepare(
        model, torch.optim.SGD(model.parameters()), DataLoader(labelled(), 2)
    )
    for x, labels in loader:
        with accelerator.accumulate(model):
            accelerator.backward(model(x, labels)["loss"])
            optimizer.step()
            optimizer.zero_grad()


scenario(accelerated_loop, "accelerate")


@scenario
def exits_by_itself():
    try:
        accelerated_loop()
    except (IndexError, RuntimeError):
        torch.ones(3).sum()  # This op imitates saving a checkpoint.
        sys.exit(3)


class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.classifier = Classifier()

    def training_step(self, batch, _):
        return self.classifier(*batch)["loss"]

    validation_step = training_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def fit(*loaders, **options):
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    model = Lit()
    lightning.Trainer(accelerator=DEVICE, devices=1, max_epochs=1, **quiet, **options).fit(
        model, *loaders
    )


@scenario
def lightning_training():
    fit(DataLoader(labelled(), 2), accumulate_grad_batches=2)


@scenario
def lightning_mixed_precision():
    fit(DataLoader(labelled(), 4), precision="bf16-mixed" if DEVICE == "cpu" else "16-mixed")


@scenario
def lightning_validation():
    fit(DataLoader(labelled(bad=False), 4), DataLoader(labelled(), 4))


run_all()
