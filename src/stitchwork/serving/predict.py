"""The `predict` command."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import lightning as L
import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from stitchwork.data.dataset import Photos
from stitchwork.data.loading import make_loader
from stitchwork.data.sampler import Part, StepSampler
from stitchwork.data.sources import Rows, rows_from_folder, rows_from_table, rows_of_numbers
from stitchwork.data.table import require_path
from stitchwork.errors import SharedError, StitchworkError, abridge, require
from stitchwork.files import plain_file_name
from stitchwork.images.read import SUFFIXES, photo_frame
from stitchwork.ranks import gather, is_first_rank, on_every_rank
from stitchwork.reports.console import say
from stitchwork.serving.predictor import Predictor
from stitchwork.serving.writers import WRITERS, Write, table_writer
from stitchwork.tasks.base import SaveCell, Size, Task
from stitchwork.threads import in_threads
from stitchwork.training.config import Config
from stitchwork.training.trainer import make_trainer, placement, processes

NUMBER_ROWS_AT_ONCE = 4096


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
    given = {key: value for key, value in (data or {}).items() if value is not None}
    settings: Config = predictor.data_settings | {"workers": None} | given
    require(settings["batch_size"] > 0, f"data.batch_size must be 1 or more, but is {settings['batch_size']}.")
    if predictor.features:
        require(not source.is_dir(), f"--input: {source} is a folder, but this model takes a table of numbers.")
        rows = rows_of_numbers(source, predictor.features.columns)
        settings |= {"workers": 0, "batch_size": given.get("batch_size", NUMBER_ROWS_AT_ONCE)}
    else:
        rows = _read_input(source, settings, given, own_tables)
    stems = {
        task: output.with_name(f"{output.stem}.{plain_file_name(task.name)}")
        for task in predictor.tasks
        if task.reads_maps
    }
    if stems and source.is_dir():  # an earlier job's masks are no photos
        rows = rows.take(
            ~rows.paths.str.startswith(tuple(f"{stem.absolute()}{os.sep}" for stem in stems.values())).to_numpy()
        )
    with processes(section), ExitStack() as stack:
        runner = make_trainer(placement(section), precision="32-true")
        write = on_every_rank(lambda: stack.enter_context(table_writer(output)) if is_first_rank() else None)
        savers = on_every_rank(
            lambda: {task: stack.enter_context(task.saving(stem)) for task, stem in stems.items() if is_first_rank()}
        )
        sampler = StepSampler(len(rows), settings["batch_size"], runner.global_rank, runner.world_size)
        photos = _AnyPhotos(rows, predictor)
        loader = make_loader(photos, sampler, runner, settings["workers"])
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


def _read_input(source: Path, settings: Config, given: Config, own_tables: list[Path]) -> Rows:
    require_path(source, "--input")
    if source.is_dir():
        return rows_from_folder(source)
    if source.suffix.lower() in SUFFIXES:
        names = pd.Series([str(source)], index=["--input"], dtype="str")
        return Rows(pd.DataFrame(index=names.index), names, names, np.zeros(1, dtype=int))
    # The run's `root` is where its own tables' names start from; a new table's start from its own folder.
    root = settings["root"] if source.resolve() in own_tables else given.get("root")
    return rows_from_table(source, settings["image"], root)


class _Loaded(NamedTuple):
    images: Tensor
    rows: list[int]  # may be empty, and `images` then holds a blank
    errors: list[str | None]
    sizes: list[Size | None]


class _AnyPhotos(Photos):
    """Gives a blank and the reason for a photo that cannot be read."""

    def __init__(self, rows: Rows, predictor: Predictor) -> None:
        super().__init__(rows.paths, [], predictor.preprocessing)
        self.numbers = None if rows.numbers is None else torch.tensor(rows.numbers.to_numpy())
        self.measure = any(task.reads_maps for task in predictor.tasks)  # whether the photos' own sizes are wanted

    def __getitem__(self, part: Part) -> _Loaded:  # type: ignore[override]
        rows = part.step_rows[part.start : part.stop].tolist()
        errors: list[str | None] = [None] * len(rows)
        sizes: list[Size | None] = [None] * len(rows)
        if self.numbers is not None:
            return _Loaded(self.numbers[rows or [0]], rows, errors, sizes)
        images = np.zeros((max(len(rows), 1), *self.preprocessing.size, 3), np.uint8)

        def load(place: int) -> None:
            try:
                require(path := self.paths[rows[place]].as_py(), "No image is named.")
                images[place] = self.preprocessing.load(path).permute(1, 2, 0)
                sizes[place] = photo_frame(path)[0] if self.measure else None
            except StitchworkError as error:
                errors[place] = str(error)

        in_threads(load, range(len(rows)))
        return _Loaded(torch.from_numpy(images).permute(0, 3, 1, 2), rows, errors, sizes)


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

    def predict_step(self, batch: _Loaded) -> list[Any]:
        outputs = [own[: len(batch.rows)] for own in self.predictor.outputs(batch.images, self.flip)]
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
