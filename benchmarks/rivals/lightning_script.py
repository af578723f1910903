"""Multi-task fine-tuning with Lightning and timm, plain or `--tuned`."""

import argparse

import lightning as L
import timm
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import ModelCheckpoint
from recipe import CLASSES, freeze, loader, options
from torch import Tensor, nn

RATE = 3e-3 * 0.8**1.5  # about what Stitchwork's layer decay gives the top of a backbone


class Model(L.LightningModule):
    def __init__(self, given: argparse.Namespace) -> None:
        super().__init__()
        self.given, self.right = given, []
        count = len(given.tasks) if given.towers else 1
        self.backbones = nn.ModuleList(
            timm.create_model(given.backbone, pretrained=given.pretrained, num_classes=0) for _ in range(count)
        )
        self.frozen = [layer for backbone in self.backbones for layer in freeze(backbone, given.unfreeze)]
        width = self.backbones[0].num_features
        self.heads = nn.ModuleList(nn.Sequential(nn.Dropout(0.2), nn.Linear(width, CLASSES)) for _ in given.tasks)
        if given.tuned:
            self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        if self.given.tuned:
            images = images.contiguous(memory_format=torch.channels_last)
        features = [backbone(images) for backbone in self.backbones]
        return torch.stack([head(features[task % len(features)]) for task, head in enumerate(self.heads)], dim=2)

    def on_train_start(self) -> None:
        for layer in self.frozen if self.given.tuned else []:
            layer.eval()
        print("Starting", flush=True)

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        return F.cross_entropy(self(batch[0]), batch[1]) * len(self.heads)

    def validation_step(self, batch: tuple[Tensor, Tensor]) -> None:
        self.right.append(self(batch[0]).argmax(1) == batch[1])

    def on_validation_epoch_end(self) -> None:
        accuracy, self.right = torch.cat(self.right).float().mean().item(), []
        self.log("accuracy", accuracy)
        print(f"epoch {self.current_epoch + 1}: accuracy {accuracy:.3f}", flush=True)

    def configure_optimizers(self) -> dict:
        trainable = [parameter for parameter in self.parameters() if parameter.requires_grad]
        optimizer = torch.optim.AdamW(trainable, weight_decay=0.1)
        steps = int(self.trainer.estimated_stepping_batches)
        cosine = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, steps, pct_start=0.15, cycle_momentum=False)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": cosine, "interval": "step"}}


if __name__ == "__main__":
    given = options()
    L.seed_everything(0)
    L.Trainer(
        max_epochs=given.epochs,
        precision="bf16-mixed" if given.tuned else "32-true",
        callbacks=[ModelCheckpoint(monitor="accuracy", mode="max", save_last=True)],
        num_sanity_val_steps=0,
        enable_progress_bar=False,
    ).fit(Model(given), loader(given, "train"), loader(given, "val"))
