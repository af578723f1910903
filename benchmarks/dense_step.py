"""A segmentation training step on ResNet-18, against the FPN of segmentation-models-pytorch, which must be installed.

Both get channels-last memory, the same precision, fused AdamW, Stitchwork's allocator settings and its CPU kernels.
The rival's loss is cross-entropy alone, and ours includes Dice. Steps alternate, and the medians are printed.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import segmentation_models_pytorch as smp
import torch
from torch import Tensor, nn

from stitchwork.data.dataset import Batch
from stitchwork.data.spec import Spec, build_tasks
from stitchwork.images.preprocessing import Preprocessing
from stitchwork.models import SharedTrunk
from stitchwork.models.cpu_kernels import quick_kernels
from stitchwork.training.hardware import default_precision, keep_freed_memory

ROWS, CLASSES, SIZE = 8, 11, (352, 480)  # CamVid's, but the rival's sides must be multiples of 32
WARM_UP = 2


def stepper(model: nn.Module, loss: Callable[[], Tensor], bf16: bool) -> Callable[[], None]:
    optimizer = torch.optim.AdamW(model.to(memory_format=torch.channels_last).parameters(), fused=True)

    def step() -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            value = loss()
        optimizer.zero_grad()
        value.backward()
        optimizer.step()

    return step


def steps(bf16: bool) -> dict[str, Callable[[], None]]:
    images = torch.randint(256, (ROWS, 3, *SIZE), dtype=torch.uint8)
    masks = torch.randint(CLASSES + 1, (ROWS, SIZE[0] // 16, SIZE[1] // 16))  # 0 is ignored
    masks = masks.repeat_interleave(16, dim=1).repeat_interleave(16, dim=2)
    batch = Batch(images, [masks.short()], torch.ones(ROWS, 1, dtype=torch.bool), (ROWS,), ROWS, torch.arange(ROWS))
    ours = SharedTrunk(backbone="resnet18", pretrained=False)
    tasks = build_tasks({"mask": {"class_path": "Segmentation", "init_args": {"classes": list(range(CLASSES))}}})
    ours.build(Spec(tasks, Preprocessing(SIZE, "stretch", "bicubic", (0.5,) * 3, (0.25,) * 3)))
    theirs, indices = smp.FPN("resnet18", encoder_weights=None, classes=CLASSES), masks - 1

    def their_loss() -> Tensor:
        with quick_kernels(images.device):
            logits = theirs(ours.normalise(images))
        return nn.functional.cross_entropy(logits, indices, ignore_index=-1)

    return {
        "Stitchwork": stepper(ours, lambda: ours.task_losses(batch)[0], bf16),
        "smp.FPN": stepper(theirs, their_loss, bf16),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=15)
    options = parser.parse_args()
    keep_freed_memory()
    precision = default_precision("cpu")
    rivals = steps(precision == "bf16-mixed")
    seconds: dict[str, list[tuple[float, float]]] = {name: [] for name in rivals}
    for _ in range(WARM_UP + options.steps):
        for name, step in rivals.items():
            wall, cpu = time.perf_counter(), time.process_time()
            step()
            seconds[name].append((time.perf_counter() - wall, time.process_time() - cpu))
    print(f"{precision}, {torch.get_num_threads()} threads, {ROWS} photos of {SIZE[0]}×{SIZE[1]}")
    for name, own in seconds.items():
        wall, cpu = map(statistics.median, zip(*own[WARM_UP:], strict=True))
        print(f"{name}: {wall:.2f} s a step, {cpu:.2f} s of CPU time")
