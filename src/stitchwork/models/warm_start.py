"""Starting a new model from the weights of earlier runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from stitchwork.data.spec import Spec
from stitchwork.errors import require, suggest
from stitchwork.models.backbone import Backbone
from stitchwork.models.checkpoint import KEY
from stitchwork.models.starts import read_start
from stitchwork.tasks import Task

InitFrom = str | dict[str, str]


@dataclass
class Source:
    """An earlier run, as the start for one task."""

    checkpoint: dict[str, Any]
    task: str

    def weights(self, prefix: str) -> dict[str, Tensor]:
        state = self.checkpoint["state_dict"]
        return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}

    @property
    def task_names(self) -> list[str]:
        return list(self.checkpoint[KEY]["spec"]["tasks"])

    @property
    def index(self) -> int:
        """The task's place in the earlier run. A task that is new follows the first one."""
        return self.task_names.index(self.task) if self.task in self.task_names else 0

    def backbone_weights(self) -> dict[str, Tensor]:
        """The whole path from image to head, by timm's names, wherever the earlier run branched."""
        return self.weights("trunk.") | self.weights(f"towers.{self.index}.")

    def restore_head(self, head: nn.Module, task: Task) -> bool:
        """Reuse the earlier head, if its outputs mean the same."""
        earlier = Spec.from_plain(self.checkpoint[KEY]["spec"]).tasks[self.index]
        same = (earlier.name, type(earlier), earlier.outputs) == (task.name, type(task), task.outputs)
        return same and load_if_fits(head, self.weights(f"heads.{self.index}."))


def read_sources(init_from: InitFrom | None, tasks: Sequence[Task], backbone: str) -> dict[str, Source]:
    names = [task.name for task in tasks]
    paths = dict.fromkeys(names, init_from) if isinstance(init_from, str) else init_from or {}
    checkpoints = {path: read_start(path).checkpoint for path in set(paths.values())}
    for name, path in paths.items():
        require(name in names, f"init_from: there is no task {name!r}. {suggest(name, names)}")
        theirs = checkpoints[path]["hyper_parameters"]["backbone"]
        require(theirs == backbone, f"init_from: {path} holds a {theirs}. Set `backbone: {theirs}`.")
    sources = {name: Source(checkpoints[path], name) for name, path in paths.items()}
    if isinstance(init_from, dict):
        for name, source in sources.items():
            require(name in source.task_names, f"init_from: {paths[name]} has no task {name!r}: {source.task_names}.")
    return sources


def first_differing_stage(backbone: Backbone, weights: Sequence[dict[str, Tensor]]) -> int:
    """The first stage in which the given copies of a backbone are not all equal."""
    first, *others = weights
    differing = [name for name in first if not all(torch.equal(first[name], other[name]) for other in others)]
    return min(map(backbone.stage_holding, differing), default=len(backbone.stages))


def load_if_fits(module: nn.Module, weights: dict[str, Tensor]) -> bool:
    fits = {n: v.shape for n, v in module.state_dict().items()} == {n: v.shape for n, v in weights.items()}
    if fits:
        module.load_state_dict(weights)
    return fits


def load_tower(tower: nn.Module, weights: dict[str, Tensor]) -> None:
    own = {name: weights[name] for name in tower.state_dict()}
    require(load_if_fits(tower, own), "init_from: this backbone's weights depend on `data.size`. Use the earlier size.")
