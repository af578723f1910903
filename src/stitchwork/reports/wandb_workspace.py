"""A saved W&B workspace with a panel for what runs log. Needs the `dashboard` extra."""

from collections.abc import Sequence
from typing import Any

import wandb
import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from stitchwork.reports.wandb_review import RANGE_TEST_KEY, SHARING_KEY, SUSPECTS_KEY, exhibit_key
from stitchwork.reports.wandb_run import CONNECT_SECONDS, STEP_KEY, WandbSettings
from stitchwork.tasks import Task
from stitchwork.tasks.exhibits import Table

VIEW_ID = "stitchwork"
OVERVIEW, TRAINING, SHARING, TASK = "Overview", "Training", "Sharing", "Task: "


def workspace_sections(
    tasks: Sequence[Task], learns_sharing: bool, range_test: bool, cosines: bool, photos: bool
) -> list[Any]:
    def lines(title: str, *keys: str, matching: str | None = None) -> Any:
        return panels.LinePlot(title=title, x=STEP_KEY, y=list(keys), metric_regex=matching)

    def media(key: str) -> Any:
        return panels.MediaBrowser(title=key, media_keys=[key])

    def table(key: str) -> Any:
        return panels.WeavePanelSummaryTable(table_name=key)

    sections = {
        OVERVIEW: [
            lines("Validation score", "val/score"),
            lines("Score by task", *(f"val/{task.name}/score" for task in tasks)),
            lines("Total loss", "train/loss", "val/loss"),
            *([table(SUSPECTS_KEY)] if photos else []),
        ]
    }
    for task in tasks:
        sections[TASK + task.name] = [
            lines("Loss", f"train/{task.name}/loss", f"val/{task.name}/loss"),
            *(lines(metric, f"val/{task.name}/{metric}") for metric in task.headline or ["score"]),
            *((table if kind is Table else media)(exhibit_key(task.name, key)) for key, kind in task.shows.items()),
            *([table(exhibit_key(task.name, "mistakes"))] if photos else []),
        ]
    sections[TRAINING] = [
        lines("Loss weights", *(f"weight/{task.name}" for task in tasks)),
        *([lines("Cosines between the tasks' gradients", matching="^cosine/")] if cosines and len(tasks) > 1 else []),
        lines("Learning rates", matching="^lr/"),
        lines("Images per second", "speed/images_per_second"),
        *([media(RANGE_TEST_KEY)] if range_test else []),
    ]
    if learns_sharing:
        sections[SHARING] = [media(SHARING_KEY), lines("Stitch weights", matching="^stitch/.*_from_")]
    return [workspaces.Section(name=name, panels=own, is_open=True) for name, own in sections.items()]


def save_workspace(settings: WandbSettings, sections: list[Any]) -> str:
    """Replaces our sections, and keeps the user's own sections and filters. Returns the address."""
    api = wandb.Api(timeout=CONNECT_SECONDS)
    entity = str(settings.entity or api.settings["entity"] or api.default_entity)
    workspace = workspaces.Workspace(
        entity=entity,
        project=settings.project,
        name="Stitchwork",
        settings=workspaces.WorkspaceSettings(x_axis=STEP_KEY),
        runset_settings=workspaces.RunsetSettings(order=[workspaces.Ordering(workspaces.Summary("val/score"), False)]),
    )
    # The library would draw a new name for every save. A fixed one is found again from any machine.
    workspace._internal_name = f"nw-{VIEW_ID}-v"
    try:
        workspace = workspaces.Workspace.from_url(workspace.url)
    except ValueError as error:  # the library tells these cases apart only by their wording
        if "not found" not in str(error):
            raise
        if str(error).startswith("Project"):
            api.create_project(settings.project, entity)
    theirs = [
        own
        for own in workspace.sections
        if own.name not in (OVERVIEW, TRAINING, SHARING) and not own.name.startswith(TASK)
    ]
    workspace.sections = [*sections, *theirs]
    return workspace.save().url
