"""Timing whole processes, each in an empty folder with an empty cache."""

import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from huggingface_hub.constants import HF_HUB_CACHE

PROGRAM = ("-c", "from stitchwork.cli.main import main; main()")


@dataclass
class Timing:
    seconds: float
    epochs: list[float]  # how long each took
    megabytes: float  # the peak of the largest process
    accuracy: float | None  # the best epoch's mean over the tasks

    def projected(self, epochs: int) -> float:
        """The whole process's time, had it gone on at the pace of its last epoch."""
        return self.seconds + sum(self.epochs[-1:]) * (epochs - len(self.epochs))


def time_python(*arguments: object) -> Timing:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as errors:
        cold = {"XDG_CACHE_HOME": folder, "HF_HUB_CACHE": HF_HUB_CACHE, "WANDB_MODE": "offline"}
        started, marks, accuracies = time.perf_counter(), [], []
        command = [sys.executable, "-u", *map(str, arguments)]
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | cold, stdout=subprocess.PIPE, stderr=errors, text=True
        )
        for line in process.stdout:
            if line.startswith(("Starting", "epoch ")):
                marks.append(time.perf_counter())
                if found := re.findall(r"accuracy ([\d.]+)", line):
                    accuracies.append(fmean(map(float, found)))
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            errors.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{errors.read().decode()[-3000:]}")
        epochs = [end - start for start, end in pairwise(marks)]
        return Timing(time.perf_counter() - started, epochs, usage.ru_maxrss / 1024, max(accuracies, default=None))
