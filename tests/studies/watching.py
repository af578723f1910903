"""Callbacks that tests put into a study's trials."""

import json
import os
from contextlib import suppress
from pathlib import Path

import lightning as L


def watched(*probes):
    return {"trainer": {"callbacks": [{"class_path": f"tests.studies.watching.{probe}"} for probe in probes]}}


def read_notes(folder):
    """For each launch of a training in or below a folder, what `Notes` saw."""
    return [json.loads(line) for file in sorted(folder.rglob("notes.jsonl")) for line in file.read_text().splitlines()]


class Notes(L.Callback):
    def on_train_start(self, trainer, model):
        data = trainer.datamodule
        note = {split: photos.paths.to_pylist() for split, photos in data.photos.items()}
        note |= {"tasks": [task.name for task in model.spec.tasks], "draws": data.draws.tolist()}
        note |= {"step": trainer.global_step, "ranks": trainer.world_size, "process": os.getpid()}
        with Path(trainer.default_root_dir, "notes.jsonl").open("a") as file:
            file.write(json.dumps(note) + "\n")


class SignalOnce(L.Callback):
    """The first process that begins a second epoch gets the signal whose number is in the file `signal`, if any."""

    def on_train_epoch_start(self, trainer, model):
        if trainer.current_epoch == 1:
            with suppress(FileNotFoundError):
                os.kill(os.getpid(), int(Path("signal").rename("signalled").read_text()))


class AboveSuspicion(L.Callback):
    """A killed trial of `tune` is then taken up again without the seconds that a process of its own takes to start."""

    def on_train_start(self, trainer, model):
        Path(trainer.default_root_dir).with_name(".running").unlink()


class FailSeedOne(L.Callback):
    def on_train_start(self, trainer, model):
        if model.seed == 1:
            raise ZeroDivisionError("<b>as planned</b>")
