"""Rebuilding a model from its checkpoint alone, with no network."""

from pathlib import Path
from typing import Any

from stitchwork.models.base import MultiTaskModel
from stitchwork.models.checkpoint import KEY, read_checkpoint
from stitchwork.registry import imported_class


def load_model(path: str | Path) -> MultiTaskModel:
    """The model in a checkpoint, on the CPU and in eval mode."""
    return model_from_checkpoint(read_checkpoint(path)).eval()


def model_from_checkpoint(checkpoint: dict[str, Any]) -> MultiTaskModel:
    model = imported_class(checkpoint[KEY]["model"], MultiTaskModel)(**checkpoint["hyper_parameters"])  # type: ignore[type-abstract]
    model.on_load_checkpoint(checkpoint)
    model.load_state_dict(checkpoint["state_dict"])
    return model
