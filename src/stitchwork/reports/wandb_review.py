"""A finished run's tables, plots and files in W&B. The plots are the report's own."""

from pathlib import Path
from typing import Any

from stitchwork.models import MultiTaskModel
from stitchwork.reports.drawing import render
from stitchwork.reports.gallery import open_thumbnail
from stitchwork.reports.review import Review
from stitchwork.reports.run_exhibits import sharing_by_depth

SHARING_KEY = "stitch/by_depth"
RANGE_TEST_KEY = "lr/range_test"
SUSPECTS_KEY = "val/likely_label_errors"


def exhibit_key(task: str, exhibit: str) -> str:
    return f"val/{task}/{exhibit}"


def log_review(run: Any, model: MultiTaskModel, review: Review, photos: bool) -> None:
    """Photos and their names leave the machine only if `photos` is set."""
    import wandb

    def page(exhibits: list[Any]) -> Any:
        return wandb.Html(render("page.html", exhibits=exhibits), inject=False, data_is_not_path=True)

    def picture(encoded: str | None) -> Any:
        return encoded and wandb.Image(open_thumbnail(encoded))

    def gallery(mistakes: list[dict[str, Any]]) -> Any:
        rows = [
            [own["name"], *map(picture, [own["photo"], *(own["overlays"] or [own["heat"]])]), *labels]
            for own in mistakes
            for labels in own["labels"]
        ]
        drawn = ["true_overlay", "predicted_overlay"] if mistakes and mistakes[0]["overlays"] else ["grad_cam"]
        return wandb.Table(["image", "photo", *drawn, "task", "true", "predicted"], rows)

    media = {}
    for task, own in review["tasks"].items():
        for key, exhibit in own["exhibits"].items():
            is_table = exhibit["kind"] == "table"
            shown = wandb.Table(exhibit["columns"], exhibit["rows"]) if is_table else page([exhibit])
            media[exhibit_key(task, key)] = shown
        if photos:
            media[exhibit_key(task, "mistakes")] = gallery(own["mistakes"])
    if photos:
        media[SUSPECTS_KEY] = gallery(review["suspects"])
    if sharing := sharing_by_depth(model):
        media[SHARING_KEY] = page(sharing)
    run.log(media)


def log_range_test(run: Any, plot: Path) -> None:
    import wandb

    run.log({RANGE_TEST_KEY: wandb.Image(str(plot))})


def log_checkpoint(run: Any, checkpoint: Path) -> None:
    run.log_artifact(str(checkpoint), name=f"model-{run.id}", type="model", aliases=["best"])
