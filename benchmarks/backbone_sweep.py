"""Cut one small model of every timm family into stages, and compare them with the model's own output.

Usage: python benchmarks/backbone_sweep.py [FAMILY ...]
"""

import sys
import warnings
from collections import Counter

import timm
import torch

from stitchwork.models.backbone import Backbone, create_model, pretrained_config

SIZE_WORDS = ["atto", "femto", "pico", "nano", "xxs", "tiny", "_ti", "_t", "xs", "small", "_s", "b0", "base", "_b"]


def small_model(family: str) -> str:
    """The family's smallest model among a few whose names promise to be small."""

    def promise(name: str) -> int:
        return next((rank for rank, word in enumerate(SIZE_WORDS) if word in name), len(SIZE_WORDS))

    def parameters(name: str) -> float:
        try:
            with torch.device("meta"):
                return sum(parameter.numel() for parameter in timm.create_model(name).parameters())
        except Exception:
            return float("inf")

    return min(sorted(timm.list_models(module=family), key=promise)[:4], key=parameters)


@torch.no_grad()
def outcome(name: str) -> tuple[str, str]:
    size = pretrained_config(name).input_size[1:]
    model = create_model(name, size, weights=False)
    backbone = Backbone(name, model, size)
    middle = len(backbone.stages) // 2
    lower, upper = backbone.tower(stop=middle), backbone.tower(start=middle)
    images = torch.randn(2, 3, *size)
    for training in (False, True):
        torch.manual_seed(0)
        expected = model.train(training)(images)
        torch.manual_seed(0)
        (actual,) = upper.train(training)(lower.train(training)((images,)))
        torch.testing.assert_close(actual, expected)
    return "cut" if len(backbone.stages) > 1 else "whole", f"{len(backbone.stages)} stages"


def main() -> None:
    warnings.simplefilter("ignore")
    tally: Counter[str] = Counter()
    for family in sys.argv[1:] or timm.list_modules():
        name = small_model(family)
        try:
            result, detail = outcome(name)
        except Exception as error:
            result, detail = "failed", repr(error)[:200]
        tally[result] += 1
        print(f"{family:24}{name:44}{result:8}{detail}", flush=True)
    print(dict(tally))


if __name__ == "__main__":
    main()
