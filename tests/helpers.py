"""What several test files need."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch

REPOSITORY = Path(__file__).parents[1]
ACCELERATOR = os.environ.get("STITCHWORK_TEST_ACCELERATOR", "cpu")  # `gpu` moves single-device runs there

TASKS = {
    "ink": "Multiclass",
    "underlined": "Binary",
    "size": {"class_path": "Ordinal", "init_args": {"classes": ["small", "medium", "large"]}},
    "marks": {"class_path": "Multilabel", "init_args": {"columns": ["frame", "dot"]}},
    "tilt": "Regression",
}


def tiny_config(table, root):
    return {
        "data": {"table": str(table), "tasks": dict(TASKS), "size": 32, "batch_size": 16, "workers": 0},
        "model": {"class_path": "SharedTrunk", "init_args": {"backbone": "test_resnet", "pretrained": False}},
        "trainer": {"max_epochs": 2, "default_root_dir": str(root), "accelerator": ACCELERATOR, "devices": 1},
        "report": False,
    }


def model_settings(class_path="SharedTrunk", **init_args):
    """To stack on `tiny_config`."""
    defaults = {"backbone": "test_resnet", "pretrained": False}
    return {"model": {"class_path": class_path, "init_args": {**defaults, **init_args}}}


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @staticmethod
    def words(arguments):
        return [f"--config={json.dumps(a, default=str)}" if isinstance(a, dict) else str(a) for a in arguments]

    def succeeded(self):
        assert self.code == 0, self.out + self.err
        return self

    def refused(self, *fragments):
        """A short message with every fragment, a non-zero exit and no traceback."""
        assert self.code != 0, self.out
        assert "Traceback" not in self.err and len(self.err) < 2500, self.err
        for fragment in fragments:
            assert fragment in self.err, self.err
        return self


def start_program(*arguments, launcher=(), module="src", env=None, **options):
    """`python -m src ...` as a process of its own."""
    paths = os.pathsep.join(filter(None, [str(REPOSITORY), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        [sys.executable, *launcher, "-m", module, *Outcome.words(arguments)],
        env={**os.environ, "PYTHONPATH": paths, "PYTHONUNBUFFERED": "1", **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def wait_for(process, timeout=300):
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    return Outcome(process.returncode, out, err)


def run_program(*arguments, **options):
    return wait_for(start_program(*arguments, **options))


def read_cells(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def read_metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def read_weights(checkpoint):
    return torch.load(checkpoint, weights_only=True, map_location="cpu")["state_dict"]
