"""Writing checkpoints so that the previous one survives any failure."""

from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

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
            _save(checkpoint, file)

    def load_checkpoint(self, path: str | Path, map_location: Any = None, weights_only: Any = None) -> dict[str, Any]:
        return read_checkpoint(path)

    def remove_checkpoint(self, path: str | Path) -> None:
        Path(path).unlink(missing_ok=True)


def _save(checkpoint: dict[str, Any], file: IO[bytes]) -> None:
    # An interrupted zip writer writes once more when it is collected, and aborts the process if that fails.
    target: Any = SimpleNamespace(write=lambda content: file.closed or file.write(content), flush=file.flush)
    try:
        torch.save(checkpoint, target)
    except RuntimeError as error:  # behind which it hides what stopped a write
        raise error.__context__ if isinstance(error.__context__, OSError | KeyboardInterrupt) else error from None
