"""The same job in fastai, with its own data pipeline. Its mixed precision is for CUDA only."""

import torch.nn.functional as F
from fastai.vision import all as vision
from recipe import BATCH, CLASSES, SIZE, freeze, options, read_table
from torch import Tensor


def loss(outputs: Tensor, *labels: Tensor) -> Tensor:
    pairs = zip(outputs.as_subclass(Tensor).split(CLASSES, dim=1), labels, strict=True)
    return sum(F.cross_entropy(own, label.as_subclass(Tensor)) for own, label in pairs)


def accuracy(outputs: Tensor, *labels: Tensor) -> Tensor:
    pairs = zip(outputs.split(CLASSES, dim=1), labels, strict=True)
    return sum(vision.accuracy(own, label) for own, label in pairs) / len(labels)


class Lines(vision.Callback):
    order = vision.Recorder.order + 1

    def before_fit(self) -> None:
        print("Starting", flush=True)

    def after_epoch(self) -> None:
        print(f"epoch {self.epoch + 1}: accuracy {self.recorder.values[-1][-1]:.3f}", flush=True)


if __name__ == "__main__":
    given = options()
    table = read_table(given.table, given.tasks).query("split != 'test'")
    loaders = vision.DataBlock(
        (vision.ImageBlock, *[vision.CategoryBlock] * len(given.tasks)),
        n_inp=1,
        getters=[vision.ColReader(column) for column in ("image", *given.tasks)],
        splitter=vision.ColSplitter("split", on="val"),
        item_tfms=vision.Resize(SIZE, "squish"),
        batch_tfms=vision.aug_transforms(max_rotate=0, max_warp=0, max_zoom=1.2, max_lighting=0.15),
    ).dataloaders(table, bs=BATCH, num_workers=given.workers)
    settings = {"pretrained": given.pretrained, "loss_func": loss, "metrics": accuracy, "train_bn": False}
    learner = vision.vision_learner(loaders, given.backbone, n_out=CLASSES * len(given.tasks), **settings)
    learner.unfreeze()
    freeze(learner.model[0], given.unfreeze)
    with learner.no_bar(), learner.no_logging():
        learner.fit_one_cycle(given.epochs, 3e-3, cbs=Lines())
