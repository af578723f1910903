"""Stitchwork against its rivals: whole processes, cold caches, one after another. Run it on a quiet machine."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from processes import PROGRAM, Timing, time_python

RIVALS = Path(__file__).parent.absolute() / "rivals"
EPOCHS = 10
THREE_TASKS = ("stress", "severity", "rust")
FAMILIES = ("densenet121", "resnet18", "convnext_tiny", "vit_small_patch16_224")


@dataclass(frozen=True)
class Job:
    table: Path
    backbone: str
    unfreeze: float = 1.0
    tasks: tuple[str, ...] = ("stress", "severity")
    pretrained: bool = False

    def config(self, epochs: int, model: str = "SharedTrunk", **data: Any) -> dict[str, Any]:
        settings = {"backbone": self.backbone, "pretrained": self.pretrained, "unfreeze": self.unfreeze}
        return {
            "data": {"table": str(self.table), "size": 224, "tasks": dict.fromkeys(self.tasks, "Multiclass"), **data},
            "model": {"class_path": model, "init_args": settings},
            "trainer": {"max_epochs": epochs},
        }

    def ours(self, epochs: int, model: str = "SharedTrunk", **data: Any) -> Timing:
        return time_python(*PROGRAM, "fit", "--config", json.dumps(self.config(epochs, model, **data)))

    def rival(self, script: str, epochs: int, *flags: object) -> Timing:
        settings = ["--backbone", self.backbone, "--unfreeze", self.unfreeze, "--epochs", epochs, *flags]
        settings += ["--pretrained"] * self.pretrained
        return time_python(RIVALS / f"{script}_script.py", self.table, *settings, "--tasks", *self.tasks)


class Bench:
    """Each public method is a job."""

    def __init__(self, data: Path, scratch: Path, whole: bool) -> None:
        self.folder, self.scratch, self.whole = data.absolute() / "bracol", scratch, whole
        self.leaves = self.folder / "leaves.csv"
        self.workers: int | None = None

    def _epochs(self, short: int) -> int:
        return EPOCHS if self.whole else short

    def _sample(self, train: int, val: int) -> pd.DataFrame:
        table = pd.read_csv(self.leaves)
        sizes = {"train": train, "val": val}
        rows = pd.concat([table[table["split"] == split].sample(n, random_state=0) for split, n in sizes.items()])
        return rows.assign(image=[str(self.folder / name) for name in rows["image"]])

    def _saved(self, rows: pd.DataFrame, name: str) -> Path:
        rows.to_csv(self.scratch / name, index=False)
        return self.scratch / name

    def _table(self) -> Path:
        return self.leaves if self.whole else self._saved(self._sample(320, 64), "sample.csv")

    def _best_workers(self) -> tuple[str, int]:
        if self.workers is None:
            job = Job(self._saved(self._sample(128, 16), "trial.csv"), "densenet121", 0.2)
            times = {n: job.rival("lightning", 2, "--tuned", "--workers", n).epochs[-1] for n in (0, 1, 2)}
            self.workers = min(times, key=times.__getitem__)
            print(f"The rivals use {self.workers} workers. Seconds an epoch, by workers: {times}", flush=True)
        return "--workers", self.workers

    @cache  # noqa: B019 - there is one Bench, and two jobs need the same timing
    def _tuned(self, job: Job, epochs: int, *flags: str) -> Timing:
        return job.rival("lightning", epochs, "--tuned", *self._best_workers(), *flags)

    def frozen(self) -> None:
        job = Job(self.leaves, "densenet169", 0.2)
        timings = {
            "Stitchwork": job.ours(EPOCHS),
            "Stitchwork, fresh views": job.ours(self._epochs(2), views="fresh"),
            "CrossStitch, 3 tasks, fresh": replace(job, tasks=THREE_TASKS).ours(
                self._epochs(2), "CrossStitch", views="fresh"
            ),
            "tuned": self._tuned(job, self._epochs(2)),
            "plain": job.rival("lightning", self._epochs(1), *self._best_workers()),
            "fastai": job.rival("fastai", self._epochs(1), *self._best_workers()),
        }
        show("DenseNet169, top 20%", timings)

    def search(self) -> None:
        configs = RIVALS.parents[1] / "configs"
        files = (f"--config={configs / 'densenet169.yaml'}", f"--space={configs / 'spaces/rates.yaml'}")
        changes = (f"--data.table={self.leaves}", "--data.size=224", "--model.init_args.pretrained=false")
        ours = time_python(*PROGRAM, "tune", *files, *changes, "--trials=12", "--prune=false").seconds
        theirs = 12 * self._tuned(Job(self.leaves, "densenet169", 0.2), self._epochs(2)).projected(EPOCHS)
        print(f"\n12 trials: {ours:.0f} s, against {theirs:.0f} s for 12 tuned runs: {theirs / ours:.1f}", flush=True)

    def dense(self) -> None:
        print(flush=True)
        subprocess.run([sys.executable, RIVALS.parent / "dense_step.py", "--steps=10"], check=True)

    def accuracy(self) -> None:
        job = Job(self.leaves, "densenet121.tv_in1k", 0.2, pretrained=True)
        show(
            "DenseNet121, pretrained, top 20%",
            {"Stitchwork": job.ours(EPOCHS), "tuned": self._tuned(job, EPOCHS)},
            True,
        )

    def full(self) -> None:
        for backbone in FAMILIES:
            job = Job(self._table(), backbone)
            timings = {
                "Stitchwork": job.ours(self._epochs(2)),
                "tuned": self._tuned(job, self._epochs(2)),
                "plain": job.rival("lightning", self._epochs(1), *self._best_workers()),
            }
            show(f"{backbone}, all layers", timings)

    def stitch(self) -> None:
        job = Job(self._table(), "resnet18", tasks=THREE_TASKS)
        timings = {
            "Stitchwork": job.ours(self._epochs(2), "CrossStitch"),
            "three bare towers": self._tuned(job, self._epochs(2), "--towers"),
            "LibMTL": job.rival("libmtl", self._epochs(1), *self._best_workers()),
        }
        show("CrossStitch, 3 tasks, ResNet-18", timings)

    def predict(self) -> None:
        config = Job(self._saved(self._sample(96, 32), "few.csv"), "densenet169", 0.2).config(1)
        time_python(*PROGRAM, "fit", "--config", json.dumps(config), "--trainer.default_root_dir", self.scratch)
        timings = {}
        for count in (2000, 200):
            (folder := self.scratch / f"photos-{count}").mkdir()
            for number, photo in enumerate(islice(cycle(sorted((self.folder / "leaf").iterdir())), count)):
                shutil.copy(photo, folder / f"{number}.jpg")
            arguments = ("--ckpt_path", self.scratch / "latest/best.ckpt", "--input", folder)
            timings[f"Stitchwork, {count} photos"] = time_python(*PROGRAM, "predict", *arguments)
        timings["plain, 2000 photos"] = time_python(
            RIVALS / "predict_loop.py", "densenet169", self.scratch / "photos-2000"
        )
        show("predict, DenseNet169", timings)

    def large_photos(self) -> None:
        """A network so small that loading is nearly all of the work."""
        rows = self._sample(160, 32)
        small = Job(self._saved(rows, "small.csv"), "test_resnet")
        grain = np.random.default_rng(0).integers(-6, 7, (3000, 4000, 1), dtype=np.int16)  # as from a phone's sensor
        for number, path in enumerate(rows["image"]):
            pixels = np.asarray(Image.open(path).resize((4000, 3000))) + grain
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(self.scratch / f"{number}.jpg", quality=90)
        rows["image"] = [f"{number}.jpg" for number in range(len(rows))]
        large = replace(small, table=self._saved(rows, "large.csv"))
        timings = {
            "Stitchwork": large.ours(3),
            "Stitchwork, small files": small.ours(3),
            "plain": large.rival("lightning", 2, "--workers", 2),
        }
        show("12-megapixel JPEGs", timings)


def show(title: str, timings: dict[str, Timing], accuracy: bool = False) -> None:
    rows = pd.DataFrame(
        {
            "epochs run": len(own.epochs),
            "seconds": own.seconds,
            "first epoch": sum(own.epochs[:1]),
            "last epoch": sum(own.epochs[-1:]),
            f"seconds for {EPOCHS} epochs": own.projected(EPOCHS),
            "ratio": own.projected(EPOCHS) / next(iter(timings.values())).projected(EPOCHS),
            "peak MB": round(own.megabytes),
            **({"accuracy": f"{own.accuracy:.3f}"} if accuracy else {}),
        }
        for own in timings.values()
    )
    print(f"\n{title}\n{rows.set_axis(list(timings)).round(2).to_string()}", flush=True)


if __name__ == "__main__":
    jobs = [name for name in vars(Bench) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds bracol")
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=jobs)
    parser.add_argument("--whole", action="store_true", help="all rows and epochs, with nothing projected; hours")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(given.data, Path(scratch), given.whole)
        for name in given.jobs:
            getattr(bench, name)()
