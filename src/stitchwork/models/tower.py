"""The weights for a run of stages."""

import copy
from collections.abc import Sequence
from operator import attrgetter
from typing import Self

from torch import nn

from stitchwork.models.stages import Stage, State
from stitchwork.models.tracing import Root


class Tower(nn.Module):
    """Its own copy of some consecutive stages of a backbone. Parameters are named `timm.<timm's name>`."""

    def __init__(self, root: Root, stages: Sequence[Stage]) -> None:
        super().__init__()
        self.stages = list(stages)
        self.frozen: frozenset[str] = frozenset()
        stored, copies = root.state_dict().keys(), {}  # type: ignore[var-annotated]
        for path in sorted({path for stage in stages for path in stage.paths}):
            *parents, leaf = path.split(".")
            owner: nn.Module = self
            for parent in parents:
                if not hasattr(owner, parent):
                    owner.add_module(parent, nn.Module())
                owner = getattr(owner, parent)
            if hasattr(owner, leaf):  # came along inside a module that was copied whole
                continue
            value = copy.deepcopy(attrgetter(path)(root), copies)
            if isinstance(value, nn.Module | nn.Parameter):
                setattr(owner, leaf, value)
            else:
                owner.register_buffer(leaf, value, persistent=path in stored)

    def forward(self, state: State, start: int = 0, stop: int | None = None) -> State:
        """Run this tower's stages from `start` up to `stop`."""
        for stage in self.stages[start:stop]:
            state = stage.run(self, *state)
        return state

    def freeze(self, paths: frozenset[str]) -> None:
        """Hold still exactly the modules at `paths`: no gradients, no running statistics, no dropout."""
        self.frozen = paths
        for path, module in self.named_modules():
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(path not in paths)
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)  # in which some of timm's layers forget what they kept for eval mode
        for path, module in self.named_modules():
            module.training = mode and path not in self.frozen
        return self
