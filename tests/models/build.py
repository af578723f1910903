"""Models without data, for tests of their mathematics."""

import torch

from stitchwork.data.spec import Spec, build_tasks
from stitchwork.images.preprocessing import Preprocessing

SIZE = (32, 64)


def built(cls, tasks=2, backbone="test_resnet", size=SIZE, seed=0, **settings):
    description = {"class_path": "Multiclass", "init_args": {"classes": ["a", "b", "c"]}}
    preprocessing = Preprocessing(size, "stretch", "bicubic", (0.5, 0.5, 0.5), (0.25, 0.25, 0.25))
    torch.manual_seed(seed)
    model = cls(backbone=backbone, **{"pretrained": False, **settings})
    model.build(Spec(build_tasks({f"task{i}": description for i in range(tasks)}), preprocessing))
    return model


def photos(rows=4, size=SIZE):
    return torch.randint(256, (rows, 3, *size), dtype=torch.uint8, generator=torch.Generator().manual_seed(1))


@torch.no_grad()
def disturb(module):
    """Make copies differ, and wake residual branches that start at zero."""
    for parameter in module.parameters():
        parameter.add_(0.02 * torch.randn_like(parameter))
    return module
