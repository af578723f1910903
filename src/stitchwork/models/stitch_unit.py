"""The cross-stitch unit of Misra et al., 2016 (arXiv 1604.03539)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stitchwork.models.stages import Feature, State


class StitchUnit(nn.Module):
    """Replaces each tower's features with a learnt linear mixture of all towers' features.

    `weight[i, j, c]` is what tower i takes from tower j in channel c. Rows sum to one at the start, and are
    unconstrained afterwards. Where several tensors are mixed, their channels lie end to end.
    """

    def __init__(self, features: Sequence[Feature], towers: int, own_share: float, per_channel: bool) -> None:
        super().__init__()
        self.features, self.per_channel = list(features), per_channel
        start = torch.full((towers, towers), (1 - own_share) / max(towers - 1, 1))
        start.fill_diagonal_(own_share if towers > 1 else 1.0)
        channels = sum(feature.channels for feature in features) if per_channel else 1
        self.weight = nn.Parameter(start[:, :, None].repeat(1, 1, channels))

    def forward(self, states: Sequence[State]) -> list[State]:
        mixed = [list(state) for state in states]
        sizes = [feature.channels for feature in self.features]
        weights = self.weight.split(sizes, dim=2) if self.per_channel else [self.weight] * len(sizes)
        for feature, weight in zip(self.features, weights, strict=True):
            inputs = [state[feature.slot] for state in states]
            shape = [-1 if axis == feature.channel_axis else 1 for axis in range(len(feature.shape))]
            for state, row in zip(mixed, weight, strict=True):
                # The sum is taken at the weights' precision: bf16 cannot tell 0.9 from 0.902.
                total = inputs[0] * row[0].view(shape)
                for values, share in zip(inputs[1:], row[1:], strict=True):
                    total = torch.addcmul(total, values, share.view(shape))
                state[feature.slot] = total.to(inputs[0].dtype)
        return [tuple(state) for state in mixed]

    def shares(self) -> Tensor:
        """The weights averaged over channels, shaped (taking tower, giving tower)."""
        return self.weight.detach().mean(dim=2)
