"""LibMTL's cross-stitch ResNet-18. Its Trainer insists on CUDA, so this is the same loop without the meters."""

import sys

import torch
import torch.nn.functional as F
from recipe import CLASSES, loader, options
from torch import Tensor, nn

if __name__ == "__main__":
    sys.modules["torchvision.models.utils"] = torch.hub  # LibMTL's download function has moved
    from LibMTL.architecture import Cross_stitch
    from LibMTL.model import resnet18

    given = options()
    heads = nn.ModuleDict(
        {task: nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, CLASSES)) for task in given.tasks}
    )
    model = Cross_stitch(given.tasks, resnet18, heads, rep_grad=False, multi_input=False, device=torch.device("cpu"))
    optimizer, training, validation = torch.optim.Adam(model.parameters()), loader(given, "train"), loader(given, "val")

    def logits(images: Tensor) -> Tensor:
        return torch.stack(list(model(images).values()), dim=2)

    print("Starting", flush=True)
    for epoch in range(given.epochs):
        model.train()
        for images, labels in training:
            optimizer.zero_grad()
            F.cross_entropy(logits(images), labels).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            right = torch.cat([logits(images).argmax(1) == labels for images, labels in validation])
        print(f"epoch {epoch + 1}: accuracy {right.float().mean():.3f}", flush=True)
