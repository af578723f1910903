"""Callbacks that tests put into runs, also into runs in other processes.

As a program, it runs a JSON list of [command, arguments, keywords] in one set of processes.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import lightning as L
import torch

import stitchwork

NARROW = {"backbone_args": {"channels": [8, 8, 8, 16], "stem_width": 4}}
"""For test_resnet with a tower for each task, where tests save or trace every step."""


def using(probe, **init_args):
    return {"trainer": {"callbacks": [{"class_path": f"tests.training.probes.{probe}", "init_args": init_args}]}}


class Trace(L.Callback):
    """Writes each step's gradients and the final weights to trace-<rank>.pt in the run folder."""

    def on_train_start(self, trainer, model):
        self.gradients = []

    def on_before_optimizer_step(self, trainer, model, optimizer):
        self.parameters = dict(model.named_parameters())
        self.gradients.append({n: p.grad.cpu().clone() for n, p in self.parameters.items() if p.grad is not None})

    def on_train_end(self, trainer, model):
        weights = {name: parameter.detach().cpu() for name, parameter in self.parameters.items()}
        torch.save((self.gradients, weights), Path(trainer.default_root_dir) / f"trace-{trainer.global_rank}.pt")


class WithDevice(L.Callback):
    """Has a default that no config file can hold."""

    def __init__(self, device: torch.device | None = torch.device("cpu")):  # noqa: B008
        assert device == torch.device("cpu")


class Saboteur(L.Callback):
    """Does what SABOTAGE says, such as {"step": 8, "rank": 0, "signal": 15}, which no config then reveals."""

    def on_train_batch_end(self, trainer, model, outputs, batch, batch_idx):
        plan = json.loads(os.environ.get("SABOTAGE", "{}"))
        if plan.get("step") == trainer.global_step and plan.get("rank", 0) == trainer.global_rank:
            del os.environ["SABOTAGE"]
            if "error" in plan:
                raise ZeroDivisionError(plan["error"])
            if plan.get("group"):  # from outside, as a scheduler would
                subprocess.run(f"kill -{plan['signal']} 0", shell=True)
            else:
                os.kill(os.getpid(), plan["signal"])


if __name__ == "__main__":
    for command, arguments, keywords in json.loads(Path(sys.argv[1]).read_text()):
        getattr(stitchwork, command)(*arguments, **keywords)
