"""Short trainings on made-up pixels, cheap enough to try every balancing method.

As a program, it trains a JSON list of cases on two ranks, and each rank saves its results.
"""

import json
import sys
import warnings
from pathlib import Path

import lightning as L
import numpy as np
import pandas as pd
import torch
from tests.models.build import built
from torch.utils.data import DataLoader

from stitchwork.data.dataset import Photos
from stitchwork.data.sampler import StepSampler
from stitchwork.models import CrossStitch, SharedTrunk
from stitchwork.training.monitor import Monitor
from stitchwork.training.trainer import make_trainer, processes

ROWS, BATCH, SIZE = 14, 7, (8, 8)
NETWORK = {"backbone": "small_cnn", "backbone_args": {"width": 3, "depth": 2, "dense": 16}, "size": SIZE, "tasks": 3}


class Noise(Photos):
    """The last task has one label, and so is absent from every other step and from all parts but one."""

    def __init__(self, preprocessing):
        targets = np.random.default_rng(0).integers(3, size=(3, ROWS)).astype("float32")
        targets[1, ::3] = targets[2, 1:] = np.nan
        super().__init__(pd.Series(["none"] * ROWS), targets, preprocessing)

    def _read(self, row):
        return torch.randint(256, (3, *SIZE), dtype=torch.uint8, generator=torch.Generator().manual_seed(int(row)))


class Record(L.Callback):
    """The gradients that the optimiser was given."""

    def __init__(self):
        self.gradients = []

    def on_train_batch_end(self, trainer, model, outputs, batch, batch_idx):
        if trainer.global_step > len(self.gradients):
            self.gradients.append({name: p.grad.clone() for name, p in model.named_parameters() if p.grad is not None})


class Logs(Monitor):
    def __init__(self):
        super().__init__()
        self.figures = []

    def _log_window(self, trainer, model):
        self.figures.append(model.balancing_figures())


def network(stitched=False, **settings):
    settings = {"dropout": 0, "optimizer": "sgd", "lr": 0.05, **NETWORK, **settings}
    model = (
        built(CrossStitch, stitches=2, **settings) if stitched else built(SharedTrunk, branch_at="dense", **settings)
    )
    for task, weight in zip(model.spec.tasks, (1.0, 0.5, 2.0), strict=True):
        task.weight = weight
        task.prepare_loss(np.arange(3.0), np.ones(3))
    return model


def parts(model, rank=0, ranks=1, accumulate=1):
    sampler = StepSampler(ROWS, BATCH, rank, ranks, accumulate)
    return DataLoader(Noise(model.spec.preprocessing), batch_size=None, sampler=sampler, collate_fn=lambda part: part)


def train(model, **options):
    """Each step's gradients, the final weights and the logged figures."""
    record, logs = Record(), Logs()
    section = {"accelerator": "cpu", "devices": 1, "precision": "64-true", "max_epochs": 3, "log_every_n_steps": 1}
    options = section | {"limit_val_batches": 0} | options
    plugin = options.pop("precision_plugin", None)
    trainer = make_trainer(options, [record, logs], unused_parameters=model.plan.is_gradual)
    if plugin:
        trainer.strategy.precision_plugin = plugin
    model.sync_batch_norm = trainer.world_size > 1
    warnings.filterwarnings("ignore", "You defined a `validation_step`")
    trainer.fit(model, parts(model, trainer.global_rank, trainer.world_size, trainer.accumulate_grad_batches))
    return record.gradients, model.state_dict(), logs.figures


if __name__ == "__main__":
    with processes({"accelerator": "cpu", "devices": 2}):
        cases = json.loads(Path(sys.argv[1]).read_text())
        for settings, _ in cases:
            if isinstance(settings.get("unfreeze"), dict):
                settings["unfreeze"] = {int(epoch): amount for epoch, amount in settings["unfreeze"].items()}
        results = [train(network(**settings), devices=2, **options) for settings, options in cases]
        torch.save(results, f"rank-{torch.distributed.get_rank()}.pt")
        torch.distributed.barrier()
