"""Trainer and Lightning jobs that resume as docs/guide.md says. See resuming.py."""

import os
import shutil

from scenarios import DEVICE, run_all  # isort: skip

import lightning
import peft
import torch
import torch.nn.functional as F
import transformers
from resuming import BAD_STEP, STEPS, require_equal, resumable, state_of
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
# PRETRAINED names a real model to use in place of the tiny one.
PRETRAINED = os.environ.get("PRETRAINED")


def language_model():
    if PRETRAINED:
        return transformers.AutoModelForCausalLM.from_pretrained(PRETRAINED)
    config = transformers.GPT2Config(vocab_size=50, n_positions=8, n_embd=16, n_layer=1, n_head=2)
    return transformers.GPT2LMHeadModel(config)


def with_lora(model):
    config = peft.LoraConfig(
        r=2, lora_dropout=0.1, target_modules=["c_attn"], fan_in_fan_out=True, task_type="CAUSAL_LM"
    )
    return peft.get_peft_model(model, config)


def train_with_trainer(run, model):
    tokens = torch.randint(50, (4 * STEPS, 8), generator=torch.Generator().manual_seed(0))
    if run.fails:
        tokens[4 * BAD_STEP + 3, 2] = 60_000
    arguments = transformers.TrainingArguments(
        "runs",
        use_cpu=DEVICE == "cpu",
        max_steps=STEPS,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        train_sampling_strategy="sequential",
        learning_rate=1e-3,
        warmup_steps=2,
        report_to=[],
        save_strategy="no",
        disable_tqdm=True,
    )
    rows = [{"input_ids": row, "labels": row} for row in tokens]
    trainer = transformers.Trainer(model, arguments, train_dataset=rows)
    if run.rescue:
        trainer.create_optimizer_and_scheduler(STEPS)
        step = run.restore(model, trainer.optimizer)
        trainer.state.global_step = trainer.lr_scheduler.last_epoch = step
        trainer.state.train_batch_size = trainer.args.train_batch_size
        trainer.state.compute_steps(trainer.args, STEPS)
        trainer._save_checkpoint(model, trial=None)
    trainer.train(resume_from_checkpoint=bool(run.rescue))
    shutil.rmtree("runs")
    return model, trainer.optimizer


@resumable
def trainer(run):
    if run.rescue:  # The input and output embeddings are tied.
        saved = load_file(run.rescue / "model.safetensors")
        loaded = transformers.AutoModelForCausalLM.from_pretrained(run.rescue)
        assert loaded.lm_head.weight is loaded.transformer.wte.weight
        require_equal(state_of(loaded), saved)
        language_model().load_state_dict(saved)
    return train_with_trainer(run, language_model())


@resumable
def trainer_with_lora(run):
    if run.rescue:
        loaded = state_of(peft.PeftModel.from_pretrained(language_model(), run.rescue))
        saved = load_file(run.rescue / "model.safetensors")
        names = [name for name in saved if "lora_B" in name]
        assert names and all(saved[name].any() for name in names)
        require_equal([loaded[name] for name in names], [saved[name] for name in names])
    return train_with_trainer(run, with_lora(language_model()))


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 16), nn.Dropout(), nn.Linear(16, 3))

    def training_step(self, batch, _):
        return F.cross_entropy(self.net(batch[0]), batch[1])

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class Resume(lightning.Callback):
    def __init__(self, run):
        self.run = run

    def on_train_start(self, trainer, model):
        step = self.run.restore(model, trainer.optimizers)
        progress = trainer.fit_loop.epoch_loop.automatic_optimization.optim_progress
        progress.optimizer.step.total.completed = step
        for config in trainer.lr_scheduler_configs:
            config.scheduler.last_epoch = step


@resumable
def lightning_module(run):
    labels = torch.arange(2 * STEPS) % 3
    if run.fails:
        labels[2 * BAD_STEP] = 37
    data = TensorDataset(torch.rand(len(labels), 4, generator=torch.Generator()), labels)
    remaining = Subset(data, range(2 * BAD_STEP if run.rescue else 0, len(data)))
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    trainer = lightning.Trainer(
        accelerator=DEVICE, devices=1, max_steps=STEPS, callbacks=[Resume(run)], **quiet
    )
    model = Classifier()
    trainer.fit(model, DataLoader(remaining, 2, generator=torch.Generator()))
    return model, trainer.optimizers, trainer.global_step


run_all()
