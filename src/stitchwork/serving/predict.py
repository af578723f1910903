"""The `predict` command."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

import lightning as L
import pandas as pd
import pyarrow as pa
import torch

from stitchwork.data.loading import make_loader
from stitchwork.data.sampler import StepSampler
from stitchwork.errors import SharedError, abridge, require
from stitchwork.files import plain_file_name
from stitchwork.ranks import gather, is_first_rank, on_every_rank
from stitchwork.reports.console import say
from stitchwork.serving.inputs import Loaded, dataset, read_rows
from stitchwork.serving.predictor import NUMBER_ROWS_AT_ONCE, Predictor
from stitchwork.serving.writers import WRITERS, Write, table_writer
from stitchwork.tasks.base import SaveCell, Size, Task
from stitchwork.training.config import Config
from stitchwork.training.trainer import make_trainer, placement, processes


def predict(
    ckpt_path: str | Path,
    input: str | Path,
    output: str | Path = "predictions.csv",
    probabilities: bool = False,
    flip: bool = False,
    data: Config | None = None,
    trainer: Config | None = None,
    plugins: Sequence[str] = (),
) -> Path:
    """Label a photo, a folder of photos or those in a table, in the input's order.

    A photo that cannot be read gets a row with the reason. The error for those is raised once all rows are written.
    """
    source, output, section = Path(input), Path(output), trainer or {}
    require(output.suffix.lower() in WRITERS, f"--output: {output} must end in one of {', '.join(WRITERS)}.")
    require(output.resolve() != source.resolve(), f"--output: {output} is the input. Choose another name.")
    require(not output.is_dir(), f"--output: {output} is a folder. Name a file.")
    predictor = Predictor(ckpt_path, plugins=plugins)
    table = predictor.data_settings["table"]
    own_tables = [Path(path).resolve() for path in (table.values() if isinstance(table, dict) else [table]) if path]
    require(output.resolve() not in own_tables, f"--output: {output} holds this run's labels. Choose another name.")
    if flip:
        predictor.require_flip_invariance()
    settings: Config = predictor.data_settings | {"workers": None}
    if predictor.features:
        settings |= {"workers": 0, "batch_size": NUMBER_ROWS_AT_ONCE}
    if source.resolve() not in own_tables:  # a new table's names start from its own folder, not from the run's `root`
        settings["root"] = None
    settings |= {key: value for key, value in (data or {}).items() if value is not None}
    require(settings["batch_size"] > 0, f"data.batch_size must be 1 or more, but is {settings['batch_size']}.")
    rows = read_rows(source, predictor.model.spec, settings["image"], settings["root"])
    stems = {
        task: output.with_name(f"{output.stem}.{plain_file_name(task.name)}")
        for task in predictor.tasks
        if task.reads_maps
    }
    if stems and source.is_dir():  # an earlier job's masks are no photos
        folders = tuple(f"{stem.absolute()}{os.sep}" for stem in stems.values())
        rows = rows.take(~rows.paths.str.startswith(folders).to_numpy())
    with processes(section), ExitStack() as stack:
        runner = make_trainer(placement(section), precision="32-true")
        write = on_every_rank(lambda: stack.enter_context(table_writer(output)) if is_first_rank() else None)
        savers = on_every_rank(
            lambda: {task: stack.enter_context(task.saving(stem)) for task, stem in stems.items() if is_first_rank()}
        )
        sampler = StepSampler(len(rows), settings["batch_size"], runner.global_rank, runner.world_size)
        loader = make_loader(dataset(rows, predictor.model.spec), sampler, runner, settings["workers"])
        labeller = _Labeller(predictor, rows.images, write, savers, probabilities, flip)
        runner.predict(labeller, loader, return_predictions=False)
    unit = "rows" if predictor.features else "photos"
    say(f"Predictions for {len(rows) - len(labeller.problems):,} {unit} are in {output}.")
    if stems:
        say(f"What lies on the photos is in {', '.join(f'{stem}*' for stem in stems.values())}.")
    if problems := labeller.problems:
        raise SharedError(
            f"{len(problems):,} of {len(rows):,} photos cannot be read:\n  {abridge(problems)}\n"
            f"Their rows in {output} are empty, with the reason under `error`. Replace or remove them."
        )
    return output


class _Labeller(L.LightningModule):
    """Writes each step's rows as soon as all ranks have them. Ranks hold consecutive parts, so order is kept."""

    def __init__(
        self,
        predictor: Predictor,
        names: pd.Series,
        write: Write | None,
        savers: dict[Task, SaveCell],
        probabilities: bool,
        flip: bool,
    ) -> None:
        super().__init__()
        self.model = predictor.model  # so that Lightning moves it to the device
        self.predictor, self.names, self.write = predictor, names, write
        self.savers, self.probabilities, self.flip = savers, probabilities, flip
        self.problems: list[str] = []

    def predict_step(self, batch: Loaded) -> list[Any]:
        outputs = [own[: len(batch.rows)] for own in self.predictor.outputs(batch.inputs, self.flip)]
        tasks = self.predictor.tasks
        packed = [
            [one if one is None else task.pack(one) for one in own] if task.reads_maps else own
            for task, own in zip(tasks, self.predictor.on_photos(outputs, batch.sizes), strict=True)
        ]
        *facts, by_rank = zip(*gather((batch.rows, batch.errors, batch.sizes, packed)), strict=True)
        rows, errors, sizes = (list(chain(*own)) for own in facts)
        names = self.names.iloc[rows]
        self.problems += [f"{place}: {error}" for place, error in zip(names.index, errors, strict=True) if error]
        if self.write:
            joined = [
                self._save(task, names, sizes, chain(*own)) if task.reads_maps else torch.cat(own)
                for task, *own in zip(tasks, *by_rank, strict=True)
            ]
            readable = pa.array([None if error else row for row, error in enumerate(errors)], pa.int64())
            columns = self.predictor.columns(joined, self.probabilities)
            masked = {heading: pa.array(values).take(readable) for heading, values in columns.items()}
            self.write(
                pa.table({self.predictor.name_column: names.tolist(), **masked, "error": pa.array(errors, pa.string())})
            )
        return outputs

    def _save(self, task: Task, names: Iterable[str], sizes: list[Size | None], packed: Iterable[Any]) -> list[str]:
        save = self.savers[task]
        return [save(name, size, own) if size else "" for name, size, own in zip(names, sizes, packed, strict=True)]
