"""The `dashboard` command."""

from importlib.util import find_spec
from pathlib import Path

from stitchwork.data.spec import build_tasks
from stitchwork.errors import StitchworkError, first_line, require
from stitchwork.models import MultiTaskModel
from stitchwork.registry import import_plugins, imported_class
from stitchwork.reports.console import say
from stitchwork.reports.wandb_run import WandbSettings
from stitchwork.training.config import Config, load_config


def dashboard(*configs: str | Path | Config) -> str:
    """Save or update a Weights & Biases workspace for a config's tasks. Returns its address."""
    config = load_config(*configs)
    require(find_spec("wandb_workspaces"), "`dashboard` needs one more package: pip install wandb-workspaces.")
    import wandb

    from stitchwork.reports.wandb_workspace import save_workspace, workspace_sections

    import_plugins(config["plugins"])
    settings = WandbSettings(**config["wandb"])
    model = imported_class(config["model"]["class_path"], MultiTaskModel)  # type: ignore[type-abstract]
    init_args = config["model"].get("init_args", {})
    sections = workspace_sections(
        build_tasks(config["data"]["tasks"]),
        learns_sharing=model.sharing_figures is not MultiTaskModel.sharing_figures,
        range_test=init_args.get("lr") == "auto",
        cosines=bool(init_args.get("log_cosines")),
        photos=settings.upload_photos,
    )
    try:
        logged_in = wandb.login(prompt=False, verify=False)
        require(logged_in, "A workspace is saved on W&B's server. Run `wandb login`, or set WANDB_API_KEY.")
        address = save_workspace(settings, sections)
    except StitchworkError:
        raise
    except Exception as error:  # the client raises many kinds, for the network, the key and the server's answers
        raise StitchworkError(
            f"W&B did not save the workspace ({first_line(error)}). Check the connection, the key and `wandb.entity`."
        ) from error
    say(f"The workspace is at {address}")
    return address
