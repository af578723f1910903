"""Opening checkpoints: plain data only, under a format version."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from stitchwork.data.table import require_path
from stitchwork.errors import StitchworkError, require

KEY = "stitchwork"
FORMAT = 2  # it only adds settings to 1, which therefore needs no migration


def read_checkpoint(path: str | Path, content: bytes | None = None) -> dict[str, Any]:
    """A Lightning checkpoint with our own entries under `KEY`. Opening it runs no code of its choosing."""
    path = Path(path)
    _refuse_study(path)
    require_path(path, "checkpoint")
    require(path.is_file(), f"{path} is a folder. Name a checkpoint in it, such as {path / 'best.ckpt'}.")
    try:
        checkpoint = torch.load(io.BytesIO(content) if content else path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, OSError, EOFError, LookupError, ValueError) as error:
        raise StitchworkError(f"{path} is damaged, or is not a Stitchwork checkpoint.") from error
    ours = checkpoint.get(KEY) if isinstance(checkpoint, dict) else None
    if not isinstance(ours, dict):
        raise StitchworkError(f"{path} is not a Stitchwork checkpoint. For a backbone's weights, use `weights`.")
    require(
        ours.get("format") in range(1, FORMAT + 1),
        f"{path} has format {ours.get('format')}, and this Stitchwork reads up to {FORMAT}. Upgrade Stitchwork.",
    )
    return checkpoint


def _refuse_study(path: Path) -> None:
    """`latest` may point at a study, which has no checkpoint of its own."""
    if path.exists() or not (path.parent / "study.json").exists():
        return
    study = path.parent.resolve()
    remedies = (
        [f"To train the study's best: fit --config {study / 'best.yaml'}"] if (study / "best.yaml").exists() else []
    )
    if runs := [own for own in study.parent.glob("*/best.ckpt") if not own.parent.is_symlink()]:
        remedies.insert(0, f"The newest run's is {max(runs, key=lambda own: own.stat().st_mtime)}.")
    raise StitchworkError(" ".join([f"{path.parent} is a study, which has no checkpoint.", *remedies]))
