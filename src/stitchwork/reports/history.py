"""The local log: everything that goes to W&B, as JSON Lines."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from stitchwork.files import write_text

FILE = "history.jsonl"


def read_history(folder: Path) -> list[dict[str, float]]:
    rows = []
    with suppress(FileNotFoundError), (folder / FILE).open() as lines:
        for line in lines:
            with suppress(ValueError):  # a line that a kill cut short
                rows.append(json.loads(line))
    return rows


class HistoryLogger(Logger):
    name = "history"
    version = ""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder

    @property
    def save_dir(self) -> str:
        return str(self.folder)

    def rewind(self, step: int) -> None:
        """Forget what was logged after the checkpoint from which a run continues."""
        kept = [row for row in read_history(self.folder) if row["step"] <= step]
        write_text(self.folder / FILE, "".join(json.dumps(row) + "\n" for row in kept))

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        # A full disk is reported by the next checkpoint, where it matters.
        with suppress(OSError), (self.folder / FILE).open("a") as file:
            file.write(json.dumps({"step": step or 0, **metrics}, default=float) + "\n")

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The run folder has them in config.yaml."""
