"""Random changes to training photos, on torchvision's v2 transforms."""

from dataclasses import dataclass, replace
from typing import Literal

from torchvision.transforms import v2

from stitchwork.data.tracked_augment import stop_moves
from stitchwork.errors import require
from stitchwork.images.preprocessing import Preprocessing

ASPECT_JITTER = 1.15
LARGEST_SOURCE = 1.5


@dataclass
class Augment:
    """Random changes to training photos.

    Args:
        horizontal_flip: Mirror half of the photos left to right.
        vertical_flip: Mirror half of the photos top to bottom.
        crop: The smallest share of the area that a random crop keeps. 1 turns cropping off.
        rotate: The largest rotation, in degrees.
        colour: The largest relative change of brightness, contrast and saturation.
        hue: The largest change of hue, as a share of the colour wheel, up to 0.5.
        policy: A learnt or random policy, applied after the above.
        magnitude: RandAugment's strength, from 0 to 30.
        erase: The share of photos in which a random rectangle is blanked.
    """

    horizontal_flip: bool = True
    vertical_flip: bool = False
    crop: float = 0.7
    rotate: float = 0.0
    colour: float = 0.15
    hue: float = 0.0
    policy: Literal["randaugment", "trivialaugment", "autoaugment", "augmix"] | None = None
    magnitude: int = 9
    erase: float = 0.0

    def __post_init__(self) -> None:
        limits = {"crop": (0.01, 1), "rotate": (0, 180), "colour": (0, 1), "hue": (0, 0.5)}
        for name, (low, high) in {**limits, "magnitude": (0, 30), "erase": (0, 1)}.items():
            value = getattr(self, name)
            require(low <= value <= high, f"data.augment.{name} must be from {low} to {high}, but is {value}.")

    def source(self, preprocessing: Preprocessing) -> Preprocessing:
        """How to read photos for `build`: larger, as an enlarged crop would be blurrier than the photos scored."""
        height, width = preprocessing.size
        scale = min(self.crop**-0.5, LARGEST_SOURCE)
        return replace(preprocessing, size=(round(height * scale), round(width * scale)))

    def build(self, preprocessing: Preprocessing, policies_move: bool = True) -> v2.Compose:
        """A transform from uint8 photos, read as `source` says, to the network's size."""
        height, width = preprocessing.size
        ratio = (width / height / ASPECT_JITTER, width / height * ASPECT_JITTER)
        filled = {"interpolation": v2.InterpolationMode.BILINEAR, "fill": list(preprocessing.fill)}
        policies = {
            "randaugment": v2.RandAugment(magnitude=self.magnitude, **filled),
            "trivialaugment": v2.TrivialAugmentWide(**filled),
            "autoaugment": v2.AutoAugment(**filled),
            "augmix": v2.AugMix(**filled),
        }
        if self.policy and not policies_move:
            stop_moves(policies[self.policy])
        steps = [
            self.crop < 1
            and v2.RandomResizedCrop((height, width), (self.crop, 1), ratio, v2.InterpolationMode.BICUBIC),
            self.horizontal_flip and v2.RandomHorizontalFlip(),
            self.vertical_flip and v2.RandomVerticalFlip(),
            self.rotate and v2.RandomRotation(self.rotate, **filled),
            (self.colour or self.hue) and v2.ColorJitter(self.colour, self.colour, self.colour, self.hue),
            self.policy and policies[self.policy],
            self.erase and v2.RandomErasing(self.erase, value=list(preprocessing.fill)),
        ]
        return v2.Compose([step for step in steps if step] or [v2.Identity()])
