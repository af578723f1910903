"""A run's folder, and finding the one that a command continues."""

import json
import secrets
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from stitchwork.errors import StitchworkError, abridge
from stitchwork.files import remove_partial_files, write_json
from stitchwork.reports.console import say
from stitchwork.training.config import Config, make_model

FORMAT = 1
BEST, LAST, METRICS, REPORT, STATE = "best.ckpt", "last.ckpt", "metrics.json", "report.html", "run.json"
STUDY = "study.json"
RATE = "model.init_args.lr"

MAY_CHANGE = (
    *("data.table", "data.folder", "data.root", "data.workers"),  # the data is compared by its content instead
    *("trainer.accelerator", "trainer.devices", "trainer.num_nodes", "trainer.strategy", "trainer.plugins"),
    *("trainer.accumulate_grad_batches", "trainer.precision", "trainer.max_epochs", "trainer.default_root_dir"),
    *("trainer.logger", "trainer.log_every_n_steps", "trainer.enable_progress_bar", "trainer.profiler"),
    "trainer.max_time",
    *("data.cache_folder", "data.cache_gigabytes", "model.init_args.log_cosines"),
    *("checkpoint_minutes", "report", "wandb"),
)
"""Settings that may differ when a run is continued."""


def identity(config: Config, fingerprints: dict[str, str], starting_weights: list[str]) -> dict[str, Any]:
    """All that must be equal for a command to continue a run, by dotted key."""

    def flatten(value: Any, key: str) -> dict[str, Any]:
        if key in MAY_CHANGE:
            return {}
        if not isinstance(value, dict):
            return {key: value}
        return {k: v for name, inner in value.items() for k, v in flatten(inner, f"{key}.{name}".lstrip(".")).items()}

    content = {f"the {split} photos or labels": fingerprints[split] for split in ("train", "val")}
    unnamed = {"the order of the tasks": list(config["data"]["tasks"]), "the weights of init_from": starting_weights}
    settings = flatten(config, "")
    if RATE in settings:  # a default and the number that it stands for are the same run
        settings[RATE] = make_model(config["model"]).hparams["lr"]
    return settings | unnamed | content


def differences(ours: dict[str, Any], theirs: dict[str, Any]) -> list[str]:
    """With each setting's earlier value, since a default that a release has changed is one that nobody typed."""
    return [
        f"{key} (was {json.dumps(theirs.get(key), ensure_ascii=False)})" if "." in key else key
        for key in ours | theirs
        if ours.get(key) != theirs.get(key)
    ]


class RunClaim:
    """The sole right to write one run folder. The system releases it when the process ends, however it ends."""

    def __init__(
        self, root: Path, identity: dict[str, Any], max_epochs: int, sources: dict[str, str], stack: ExitStack
    ) -> None:
        """Takes the newest run that this command continues. If there is none, `begin` makes a folder."""
        self.root, self.stack = root, stack
        self.state: dict[str, Any] = {"format": FORMAT, "id": secrets.token_hex(6), "sources": sources}
        self.state |= {"identity": identity, "max_epochs": max_epochs}
        self.folder = self._find()

    def _find(self) -> Path | None:
        unlike = None
        for file in sorted(self.root.glob(f"*/{STATE}"), reverse=True):
            if file.parent.is_symlink() or (state := read_state(file.parent)) is None:
                continue
            changed = differences(self.state["identity"], state["identity"])
            more_epochs = self.state["max_epochs"] - state["max_epochs"]
            if not changed and (more_epochs > 0 or (more_epochs == 0 and not state["finished"])):
                self._lock(file.parent)
                self.state["id"] = state["id"]
                return file.parent
            if not state["finished"] and not unlike:
                unlike = f"{file.parent} is unfinished, but differs in {abridge(changed or ['max_epochs'], ', ')}."
        if unlike:
            say(f"Starting a new run. {unlike}")
        return None

    def _lock(self, folder: Path) -> None:
        try:
            self.stack.enter_context(FileLock(folder / ".lock", timeout=0))
        except Timeout as error:
            raise StitchworkError(
                f"Another process is training this very run in {folder}. "
                "Wait for it or, for a second run, change `seed_everything` or `trainer.default_root_dir`."
            ) from error

    def begin(self) -> Path:
        try:
            if self.folder is None:
                self.folder = self.root / f"{datetime.now():%Y%m%d-%H%M%S}-{self.state['id'][:4]}"
                self.folder.mkdir(parents=True)
                self._lock(self.folder)
        except OSError as error:
            raise StitchworkError(
                f"trainer.default_root_dir: cannot write in {self.root}: {error.strerror}."
            ) from error
        remove_partial_files(self.folder)
        self.mark(finished=False)
        link_as_latest(self.folder, self.state["id"])
        return self.folder

    def mark(self, finished: bool) -> None:
        assert self.folder is not None
        write_json(self.folder / STATE, {**self.state, "finished": finished})


def link_as_latest(folder: Path, writer: str) -> None:
    with suppress(OSError):  # some file systems have no links
        link = folder.with_name(f".latest-{writer}")
        link.unlink(missing_ok=True)
        link.symlink_to(folder.name, target_is_directory=True)
        link.replace(folder.with_name("latest"))


def read_state(folder: Path, name: str = STATE) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        state = json.loads((folder / name).read_bytes())
        return state if isinstance(state, dict) and state.get("format") == FORMAT else None
    return None


def read_scores(file: Path) -> dict[str, float]:
    return json.loads(file.read_bytes()) if file.exists() else {}


def add_scores(file: Path, scores: dict[str, float]) -> None:
    """Replace the figures of the splits in `scores`, and keep those of other splits."""
    splits = {key.partition("/")[0] for key in scores}
    kept = {key: value for key, value in read_scores(file).items() if key.partition("/")[0] not in splits}
    write_json(file, kept | scores)
