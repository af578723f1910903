"""Writing checkpoints so that the previous one survives any failure."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import CheckpointIO

from stitchwork.files import atomic_write
from stitchwork.models.checkpoint import KEY, read_checkpoint

FOR_USE = "for use"
"""As `storage_options`: leave out what only continuing the run needs, which is most of the size."""

KEPT_FOR_USE = (KEY, "state_dict", "hyper_parameters", "epoch", "global_step", "pytorch-lightning_version")


class AtomicCheckpointIO(CheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        if storage_options == FOR_USE:
            checkpoint = {key: checkpoint[key] for key in KEPT_FOR_USE}
        with atomic_write(Path(path)) as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch's zip writer hides a failed write behind an error of its own
                raise error.__context__ if isinstance(error.__context__, OSError) else error from None

    def load_checkpoint(self, path: str | Path, map_location: Any = None, weights_only: Any = None) -> dict[str, Any]:
        return read_checkpoint(path)

    def remove_checkpoint(self, path: str | Path) -> None:
        Path(path).unlink(missing_ok=True)
