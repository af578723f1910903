"""Soft sharing: a tower per task, mixed by learnt units."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import nn

from stitchwork.errors import require
from stitchwork.models.backbone import Backbone
from stitchwork.models.base import MultiTaskModel
from stitchwork.models.checkpoint import KEY
from stitchwork.models.optimizers import parameter_groups
from stitchwork.models.stages import State
from stitchwork.models.stitch_unit import StitchUnit
from stitchwork.models.warm_start import Source

# SGD's step shrinks with the units' small gradients and an adaptive optimiser's does not. See docs/results.md.
SGD_RATE_RATIO = 100.0
ADAPTIVE_RATE_RATIO = 10.0


class CrossStitch(MultiTaskModel):
    """One tower per task, mixed between stages by learnt units (Misra et al., 2016). Frozen stages run once."""

    def __init__(
        self,
        stitches: int | list[str] = 4,
        stitch_per: Literal["channel", "layer"] = "channel",
        own_share: float = 0.9,
        stitch_lr_ratio: float | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            stitches: How many units to spread evenly over the towers, or the stages after which to put one.
            stitch_per: Learn one mixture for each channel, or one for the whole layer.
            own_share: What a tower takes from itself at the start. The others share the rest equally.
            stitch_lr_ratio: The units' learning rate over `lr`. Default: 100 for SGD, 10 for other optimisers.
        """
        super().__init__(**kwargs)
        require(0 <= own_share <= 1, f"own_share must be from 0 to 1, but is {own_share}.")
        require(stitches and (isinstance(stitches, list) or stitches > 0), "stitches must ask for at least one unit.")
        require((stitch_lr_ratio or 0) >= 0, f"stitch_lr_ratio cannot be negative, but is {stitch_lr_ratio}.")
        self.stitches, self.stitch_per, self.own_share = stitches, stitch_per, own_share
        default_ratio = SGD_RATE_RATIO if "sgd" in self.optimizer_name.lower() else ADAPTIVE_RATE_RATIO
        self.stitch_lr_ratio = default_ratio if stitch_lr_ratio is None else stitch_lr_ratio

    def first_own_stage(self, backbone: Backbone) -> int:
        backbone.require_stages("CrossStitch")
        return 0

    def connect(self, backbone: Backbone) -> int:
        names = [stage.name for stage in backbone.stages]
        require(self.branch < len(names), "CrossStitch has no towers to mix when all is frozen. Raise `unfreeze`.")
        if "stitches" not in self.layout:
            self.layout["stitches"] = [names[stage] for stage in self._stitched_stages(backbone)]
        self.bounds = [0, *(names.index(name) + 1 - self.branch for name in self.layout["stitches"])]
        self.units = nn.ModuleList()
        for start, stop in pairwise(self.bounds):
            # A dense block passes earlier tensors along. Those are shared or already mixed, so each is mixed once.
            passed = backbone.stages[self.branch + stop - 1].features
            fresh = [feature for feature in passed if feature.made_by >= self.branch + start]
            self.units.append(StitchUnit(fresh, len(self.towers), self.own_share, self.stitch_per == "channel"))
        self.notes.append(f"stitched after {', '.join(self.layout['stitches'])}")
        return backbone.width

    def _stitched_stages(self, backbone: Backbone) -> list[int]:
        if isinstance(self.stitches, int):
            first = next(layer for layer in range(len(backbone.layers)) if backbone.stage_of(layer) >= self.branch)
            count = min(self.stitches, span := len(backbone.layers) - first)
            return sorted({backbone.stage_of(first + span * unit // count - 1) for unit in range(1, count + 1)})
        stages = {backbone.stage_of(backbone.layers_in(name, "stitches")[-1]): name for name in self.stitches}
        require(
            min(stages) >= self.branch,
            f"stitches: {stages[min(stages)]!r} is frozen, and so the same in all towers. "
            f"Name stages from {self.layout['branch']} on, or raise `unfreeze`.",
        )
        return sorted(stages)

    def task_states(self, state: State) -> Sequence[State]:
        states = [state] * len(self.towers)
        for (start, stop), unit in zip(pairwise(self.bounds), self.units, strict=True):
            states = unit([tower(own, start, stop) for tower, own in zip(self.towers, states, strict=True)])
        return [tower(own, self.bounds[-1]) for tower, own in zip(self.towers, states, strict=True)]

    @torch.no_grad()
    def restore_sharing(self, sources: dict[str, Source]) -> None:
        """Tasks that were stitched in one earlier run keep their mixture, and at first take nothing from new towers."""
        names = [task.name for task in self.spec.tasks]
        for index, unit in enumerate(self.units):
            for name, source in sources.items():
                weight = source.weights("units.").get(f"{index}.weight")
                if (
                    weight is not None
                    and source.checkpoint[KEY]["layout"] == self.layout
                    and weight.shape[2] == unit.weight.shape[2]  # type: ignore[index]
                    and {name} <= set(source.task_names) <= set(names)
                ):
                    row = unit.weight[names.index(name)].zero_()  # type: ignore[index]
                    row[[names.index(giver) for giver in source.task_names]] = weight[source.index]

    def sharing_groups(self, parameters: list[nn.Parameter]) -> list[dict[str, Any]]:
        return parameter_groups("stitches", parameters, self.stitch_lr_ratio, weight_decay=0.0)

    def sharing_figures(self) -> dict[str, float]:
        return {
            f"stitch/{stage}/{taker.name}_from_{giver.name}": share
            for stage, unit in zip(self.layout["stitches"], self.units, strict=True)
            for taker, row in zip(self.spec.tasks, unit.shares().tolist(), strict=True)  # type: ignore[operator]
            for giver, share in zip(self.spec.tasks, row, strict=True)
        }
