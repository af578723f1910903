"""The stages that never train, as a function of their own."""

import copy
import hashlib
from contextlib import nullcontext
from typing import NamedTuple, Self

import torch
from torch import Tensor

from stitchwork.models.base import full_precision
from stitchwork.models.fusing import fuse, precast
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
        self.normalise, self.stop = model.normalise, stop
        self.tower = Tower(model.trunk, model.trunk.stages[:stop])  # type: ignore[arg-type]
        self._name, self._weights = [model.backbone_name, model.backbone_args, stop], hashlib.sha256()
        for name, tensor in self.tower.state_dict().items():
            self._weights.update(name.encode() + tensor.flatten().cpu().view(torch.uint8).numpy().tobytes())
        fuse(self.tower)
        shape, seeded = (1, 3, *model.spec.preprocessing.size), torch.Generator().manual_seed(0)
        self._probe = torch.randint(256, shape, dtype=torch.uint8, generator=seeded).to(model.device)
        self._take_precision(autocast)

    def lowered(self, autocast: torch.dtype) -> Self:
        """These float32 stages at a lower precision, without hashing and fusing them again."""
        other = copy.copy(self)
        other.tower = copy.deepcopy(self.tower)
        other._take_precision(autocast)
        return other

    def _take_precision(self, autocast: torch.dtype | None) -> None:
        self.autocast = autocast
        if autocast:
            precast(self.tower, autocast)
        probed = self(self._probe)
        self.fields = [
            _Field(axis := feature.channel_axis, values.movedim(axis, -1).shape[1:], values.dtype, values.nbytes)
            for feature, values in zip(self.tower.stages[-1].features, probed.state, strict=True)
        ]
        self.record_size = sum(field.size for field in self.fields)
        digest = self._weights.copy()
        digest.update(self.pack(probed).cpu().numpy().tobytes())  # which an edit to the backbone's code changes
        self.identity = [*self._name, digest.hexdigest(), autocast]

    def __call__(self, images: Tensor) -> Midway:
        with nullcontext() if self.autocast else full_precision(images.device):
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
