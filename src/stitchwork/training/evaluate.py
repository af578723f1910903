"""The `validate` and `test` commands."""

from collections.abc import Sequence
from pathlib import Path

import torch

from stitchwork.data.module import ImageData
from stitchwork.errors import require, suggest
from stitchwork.models import MultiTaskModel
from stitchwork.models.checkpoint import KEY, read_checkpoint
from stitchwork.models.loading import model_from_checkpoint
from stitchwork.ranks import is_first_rank, on_first_rank
from stitchwork.registry import import_plugins
from stitchwork.reports.console import say, score_table, tolerating_failure
from stitchwork.reports.html_report import write_report
from stitchwork.reports.review import review_split
from stitchwork.training.config import Config, make_data
from stitchwork.training.rows_to_score import Split, rows_to_score
from stitchwork.training.run_folder import BEST, METRICS, add_scores
from stitchwork.training.trainer import make_trainer, placement, processes

DATA_OVERRIDES = ("table", "folder", "root", "image", "split", "batch_size", "workers")


def validate(
    ckpt_path: str | Path, data: Config | None = None, trainer: Config | None = None, plugins: Sequence[str] = ()
) -> dict[str, float]:
    """Score a checkpoint on its validation split, or on new labelled photos."""
    return _evaluate("val", Path(ckpt_path), data or {}, trainer or {}, plugins)


def test(
    ckpt_path: str | Path, data: Config | None = None, trainer: Config | None = None, plugins: Sequence[str] = ()
) -> dict[str, float]:
    """Score a checkpoint on its test split, or on new labelled photos."""
    return _evaluate("test", Path(ckpt_path), data or {}, trainer or {}, plugins)


def score(model: MultiTaskModel, data: ImageData, split: Split, section: Config) -> dict[str, float]:
    trainer = make_trainer(placement(section), precision="32-true")
    model.to(memory_format=torch.channels_last)
    (trainer.validate if split == "val" else trainer.test)(model, datamodule=data, verbose=False)
    return model.scores


def _evaluate(split: Split, path: Path, overrides: Config, section: Config, plugins: Sequence[str]) -> dict[str, float]:
    import_plugins(plugins)
    checkpoint = read_checkpoint(path)
    model, ours = model_from_checkpoint(checkpoint), checkpoint[KEY]
    overrides = {key: value for key, value in overrides.items() if value is not None}
    for key in overrides:
        require(key in DATA_OVERRIDES, f"data.{key} cannot be set when scoring. {suggest(key, DATA_OVERRIDES)}")
    elsewhere = "table" in overrides or "folder" in overrides
    cleared = {"table": None, "folder": None, "root": None, "group": None} if elsewhere else {}
    columns = {"features": model.spec.features.columns} if model.spec.features else {}
    data = make_data(ours["config"]["data"] | cleared | columns | overrides)
    rows, contents = rows_to_score(data, ours, split, elsewhere)
    data.group = ours["config"]["data"]["group"]  # which new data need not have
    data.use(model.spec, rows, contents)
    with processes(section):
        scores = score(model, data, split, section)
        file = _scores_file(path, data, split, data.fingerprints[split] == ours["fingerprints"].get(split))
        say(score_table(model.spec.tasks, scores, split))
        on_first_rank(lambda: add_scores(file, scores))
    say(f"The figures are in {file}.")
    if is_first_rank() and ours["config"].get("report", True):
        report = file.with_name(file.name.replace("metrics", "report", 1)).with_suffix(".html")
        with tolerating_failure("The report", "The figures are saved."):
            review = review_split(model, data, split, model.scorer.scored, photos=True)
            write_report(report, model, checkpoint["epoch"], checkpoint["global_step"], {split: review})
            say(f"The report is {report}.")
    return scores


def _scores_file(checkpoint: Path, data: ImageData, split: Split, own_data: bool) -> Path:
    """metrics.json is for the best checkpoint on the run's own data. Anything else gets a file of its own."""
    if own_data and checkpoint.name == BEST:
        return checkpoint.with_name(METRICS)
    source = data.table[next(iter(data.table))] if isinstance(data.table, dict) else data.table or data.folder
    suffix = "" if own_data else f"-{Path(str(source)).stem}-{data.fingerprints[split][:6]}"
    return checkpoint.with_name(f"metrics-{checkpoint.stem}{suffix}.json")
