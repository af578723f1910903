"""A network's first step: from raw inputs to the scale that its backbone expects."""

import torch
from torch import Tensor, nn

from stitchwork.data.features import Features
from stitchwork.images.preprocessing import Preprocessing


class ScalePixels(nn.Module):
    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.mean, self.std = (
            nn.Buffer(255 * torch.tensor(values).view(1, -1, 1, 1), persistent=False)
            for values in (preprocessing.mean, preprocessing.std)
        )

    def forward(self, images: Tensor) -> Tensor:
        return (images.contiguous(memory_format=torch.channels_last) - self.mean) / self.std


class ScaleNumbers(nn.Module):
    def __init__(self, features: Features) -> None:
        super().__init__()
        self.mean, self.scale = (
            nn.Buffer(torch.tensor(values), persistent=False) for values in (features.mean, features.scale)
        )

    def forward(self, numbers: Tensor) -> Tensor:
        return ((numbers - self.mean) * self.scale).masked_fill(numbers.isnan(), 0.0)
