"""fastai's usual recipe, `fine_tune` on ResNet-34, for at least a given CPU time. Prints each task's test error."""

import argparse
import json
import math
import time

import pandas as pd
import torch.nn.functional as F
from fastai.vision import all as vision
from torch import Tensor, nn

BACKBONE = "resnet34.tv_in1k"  # torchvision's weights, which are fastai's `resnet34`
TIMED_STEPS = 2
HEAD_EPOCH = 0.3  # a low guess at what `fine_tune`'s first, frozen epoch costs, in whole ones


def rate_groups(model: nn.Sequential) -> list[list[nn.Parameter]]:
    """As fastai groups its own ResNets. It would give all of a timm model the lowest rate."""
    layers = nn.Sequential(*model[0].model.children())
    return [vision.params(part) for part in (layers[:6], layers[6:], model[1])]


def learner(table: pd.DataFrame, tasks: list[str], size: list[int]) -> vision.Learner:
    """One head for all tasks, and fastai's own augmentation, batch size and rates."""
    classes = [table[task].nunique() for task in tasks]

    def loss(outputs: Tensor, *labels: Tensor) -> Tensor:
        pairs = zip(outputs.as_subclass(Tensor).split(classes, dim=1), labels, strict=True)
        return sum(F.cross_entropy(own, label.as_subclass(Tensor)) for own, label in pairs)

    loaders = vision.DataBlock(
        (vision.ImageBlock, *[vision.CategoryBlock] * len(tasks)),
        n_inp=1,
        getters=[vision.ColReader(column) for column in ("image", *tasks)],
        splitter=vision.ColSplitter("split", on="test"),
        item_tfms=vision.Resize(size, "squish"),
        batch_tfms=vision.aug_transforms(),
    ).dataloaders(table, num_workers=0)
    return vision.vision_learner(loaders, BACKBONE, n_out=sum(classes), loss_func=loss, splitter=rate_groups)


def epoch_seconds(trial: vision.Learner) -> float:
    marks = []

    class Timer(vision.Callback):
        def after_batch(self) -> None:
            marks.append(time.process_time())
            if len(marks) > TIMED_STEPS:
                raise vision.CancelFitException

    trial.unfreeze()
    with trial.no_bar(), trial.no_logging():
        trial.fit(1, cbs=Timer())
    return (marks[-1] - marks[0]) / TIMED_STEPS * len(trial.dls.train)


class SkipValidation(vision.Callback):
    """All of its time goes into training."""

    def before_validate(self) -> None:
        raise vision.CancelValidException


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--size", type=int, nargs=2)
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--seed", type=int)
    given = parser.parse_args()
    table = pd.read_csv(given.table).query("split != 'val'")
    affordable = given.seconds / epoch_seconds(learner(table, given.tasks, given.size))
    epochs, spent = max(math.floor(affordable - HEAD_EPOCH), 0), 0.0
    while spent < given.seconds:
        epochs += 1
        vision.set_seed(given.seed)
        fitted, started = learner(table, given.tasks, given.size), time.process_time()
        with fitted.no_bar(), fitted.no_logging():
            fitted.fine_tune(epochs, cbs=SkipValidation())
            outputs, labels = fitted.get_preds(act=vision.noop)
        spent = time.process_time() - started
    parts = outputs.split([table[task].nunique() for task in given.tasks], dim=1)
    pairs = zip(given.tasks, parts, vision.tuplify(labels), strict=True)
    errors = {task: (own.argmax(dim=1) != label).double().mean().item() for task, own, label in pairs}
    print(json.dumps({"errors": errors, "epochs": 1 + epochs, "cpu": spent}))
