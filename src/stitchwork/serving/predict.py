"""The `predict` command."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import lightning as L
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stitchwork.data.dataset import PADDING, Batch, Photos
from stitchwork.data.loading import make_loader
from stitchwork.data.sampler import StepSampler
from stitchwork.data.sources import Rows, rows_from_folder, rows_from_table
from stitchwork.data.survey import survey_photos
from stitchwork.data.table import require_path
from stitchwork.errors import require
from stitchwork.files import atomic_write, csv_bytes
from stitchwork.images.read import SUFFIXES
from stitchwork.models.checkpoint import KEY, read_checkpoint
from stitchwork.models.loading import model_from_checkpoint
from stitchwork.ranks import gather, is_first_rank, on_every_rank
from stitchwork.registry import import_plugins
from stitchwork.reports.console import say
from stitchwork.training.config import Config
from stitchwork.training.trainer import make_trainer, placement, processes


def predict(
    ckpt_path: str | Path,
    input: str | Path,
    output: str | Path = "predictions.csv",
    data: Config | None = None,
    trainer: Config | None = None,
    plugins: Sequence[str] = (),
) -> Path:
    """Label a photo, a folder of photos or those in a table, and write a CSV file in the input's order."""
    import_plugins(plugins)
    source, output, section = Path(input), Path(output), trainer or {}
    require(output.suffix.lower() == ".csv", f"--output: {output} must be a .csv file.")
    require(output.resolve() != source.resolve(), f"--output: {output} is the input. Choose another name.")
    checkpoint = read_checkpoint(ckpt_path)
    model = model_from_checkpoint(checkpoint).to(memory_format=torch.channels_last)
    given = {key: value for key, value in (data or {}).items() if value is not None}
    settings = checkpoint[KEY]["config"]["data"] | {"workers": None} | given
    rows = _read_input(source, settings, given, checkpoint[KEY]["config"]["data"]["table"])
    survey_photos(rows.paths)
    with processes(section), ExitStack() as stack:
        file = on_every_rank(lambda: stack.enter_context(atomic_write(output)) if is_first_rank() else None)
        runner = make_trainer(placement(section), [_Writer(rows.images, file)], precision="32-true")
        sampler = StepSampler(len(rows), settings["batch_size"], runner.global_rank, runner.world_size)
        loader = make_loader(Photos(rows.paths, [], model.spec.preprocessing), sampler, runner, settings["workers"])
        runner.predict(model, loader, return_predictions=False)
    say(f"Predictions for {len(rows):,} photos are in {output}.")
    return output


def _read_input(source: Path, settings: Config, given: Config, training_table: Any) -> Rows:
    require_path(source, "--input")
    if source.is_dir():
        return rows_from_folder(source)
    if source.suffix.lower() in SUFFIXES:
        names = pd.Series([str(source)], index=["--input"], dtype="str")
        return Rows(pd.DataFrame(index=names.index), names, names, np.zeros(1, dtype=int))
    # The run's `root` is where its own tables' names start from; a new table's start from its own folder.
    own = training_table.values() if isinstance(training_table, dict) else [training_table]
    root = settings["root"] if str(source.absolute()) in own else given.get("root")
    return rows_from_table(source, settings["image"], root)


class _Writer(L.Callback):
    """Writes each step's rows as soon as all ranks have them. Ranks hold consecutive parts, so order is kept."""

    def __init__(self, images: pd.Series, file: IO[bytes] | None) -> None:
        self.images, self.file = images, file

    def on_predict_batch_end(
        self,
        trainer: L.Trainer,
        model: Any,
        outputs: list[Tensor],
        batch: Batch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        real = batch.rows != PADDING
        parts = gather([values[real].cpu() for values in (batch.rows, *outputs)])
        if self.file is None:
            return
        rows, *by_task = (torch.cat(values) for values in zip(*parts, strict=True))
        columns = {"image": self.images.iloc[rows.numpy()].to_numpy()}
        for task, own in zip(model.spec.tasks, by_task, strict=True):
            decoded = task.decode(own)
            clashing = columns.keys() & decoded.keys()
            columns |= {f"{task.name}/{name}" if name in clashing else name: v for name, v in decoded.items()}
        self.file.write(csv_bytes(pd.DataFrame(columns), header=batch_idx == 0))
