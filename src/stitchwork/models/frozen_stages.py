"""The stages that never train, as a function of their own."""

import hashlib
from typing import NamedTuple

import torch
from torch import Tensor

from stitchwork.models.fusing import fuse
from stitchwork.models.network import Midway, MultiTaskNetwork
from stitchwork.models.slices import infer_in_slices
from stitchwork.models.tower import Tower


class _Field(NamedTuple):
    """One tensor of a photo's output, stored with its channels last."""

    axis: int
    shape: torch.Size
    dtype: torch.dtype
    size: int


def separable_stages(model: MultiTaskNetwork) -> int:
    """How many stages can run apart from the rest: frozen in every epoch, shared, and passing on only features."""
    if model.taps or model.spec.features or type(model).forward is not MultiTaskNetwork.forward:
        return 0
    stages = model.trunk.stages[: model.plan.frozen_stages]
    return max((index + 1 for index, stage in enumerate(stages) if stage.passes_only_features), default=0)


class FrozenStages:
    """A fused copy of a model's first `stop` stages, at one precision."""

    def __init__(self, model: MultiTaskNetwork, stop: int, autocast: torch.dtype | None) -> None:
        self.normalise, self.stop, self.autocast = model.normalise, stop, autocast
        self.tower = Tower(model.trunk, model.trunk.stages[:stop])  # type: ignore[arg-type]
        weights = hashlib.sha256()
        for name, tensor in self.tower.state_dict().items():
            weights.update(name.encode() + tensor.flatten().cpu().view(torch.uint8).numpy().tobytes())
        fuse(self.tower, autocast)
        shape, seeded = (1, 3, *model.spec.preprocessing.size), torch.Generator().manual_seed(0)
        probed = self(torch.randint(256, shape, dtype=torch.uint8, generator=seeded).to(model.device))
        self.fields = [
            _Field(axis := feature.channel_axis, values.movedim(axis, -1).shape[1:], values.dtype, values.nbytes)
            for feature, values in zip(self.tower.stages[-1].features, probed.state, strict=True)
        ]
        self.record_size = sum(field.size for field in self.fields)
        weights.update(self.pack(probed).cpu().numpy().tobytes())  # which an edit to the backbone's code changes
        self.identity = [model.backbone_name, model.backbone_args, stop, weights.hexdigest(), autocast]

    def __call__(self, images: Tensor) -> Midway:
        state = infer_in_slices(lambda part: self.tower((self.normalise(part),)), images, self.autocast)
        return Midway(self.stop, tuple(state))

    def pack(self, midway: Midway) -> Tensor:
        """Bytes, shaped (rows, record_size)."""
        pairs = zip(self.fields, midway.state, strict=True)
        return torch.cat([own.movedim(f.axis, -1).flatten(1).contiguous().view(torch.uint8) for f, own in pairs], dim=1)

    def unpack(self, records: Tensor) -> Midway:
        parts = zip(self.fields, records.split([field.size for field in self.fields], dim=1), strict=True)
        state = [
            own.flatten().clone().view(field.dtype).view(-1, *field.shape).movedim(-1, field.axis)
            for field, own in parts
        ]
        return Midway(self.stop, tuple(state))
