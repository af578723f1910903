"""Hard parameter sharing."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from stitchwork.errors import require
from stitchwork.models.backbone import Backbone
from stitchwork.models.base import MultiTaskModel
from stitchwork.models.stages import State
from stitchwork.models.warm_start import Source, load_if_fits
from stitchwork.tasks.base import dense_layers


class SharedTrunk(MultiTaskModel):
    """One trunk for all tasks, and a head for each."""

    def __init__(
        self, branch_at: float | str | None = None, shared_layers: list[int] | None = None, **kwargs: Any
    ) -> None:
        """
        Args:
            branch_at: Give each task its own copy of the stages from this one on: a stage's name, or a depth
                from 0 (the input) to 1 (the output). Frozen stages stay shared.
            shared_layers: The widths of dense layers between the trunk and the heads, such as [64, 32].
        """
        super().__init__(**kwargs)
        require(branch_at is None or not shared_layers, "Tasks that part at `branch_at` cannot have `shared_layers`.")
        require(all(width > 0 for width in shared_layers or []), "shared_layers must be widths above 0.")
        self.branch_at, self.shared_layers = branch_at, shared_layers or []

    def first_own_stage(self, backbone: Backbone) -> int:
        if self.branch_at is None:
            return len(backbone.stages)
        backbone.require_stages("`branch_at`")
        return backbone.stage_at(self.branch_at, "branch_at")

    def connect(self, backbone: Backbone) -> int:
        self.shared = nn.Sequential(*dense_layers(backbone.width, self.shared_layers, self.dropout))
        return self.shared_layers[-1] if self.shared_layers else backbone.width

    def task_states(self, state: State) -> Sequence[State]:
        if self.shared_layers:
            return [(self.shared(state[0]), *state[1:])] * len(self.heads)
        return super().task_states(state)

    def restore_sharing(self, sources: dict[str, Source]) -> None:
        load_if_fits(self.shared, next(iter(sources.values())).weights("shared."))

    def own_modules(self, task: int) -> list[nn.Module]:
        return [self.towers[task], self.heads[task]]
