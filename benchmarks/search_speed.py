"""The time of a 12-trial search over rates and dropout on the DenseNet169 recipe: a whole process, from a cold cache.

Random weights, the top 20% training, BRACOL at 224×224, batches of 32 and 10 epochs.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]


def search_command(table: Path, scratch: Path, *overrides: str) -> tuple[list[str], dict[str, str]]:
    """The command to time, and its environment. With an empty `scratch` folder, nothing is cached."""
    command = [
        *(sys.executable, str(REPOSITORY / "src"), "tune"),
        f"--config={REPOSITORY / 'configs/densenet169.yaml'}",
        f"--space={REPOSITORY / 'configs/spaces/rates.yaml'}",
        *("--trials=12", "--model.init_args.pretrained=false", "--data.size=224", "--data.batch_size=32"),
        *(f"--data.table={table}", f"--trainer.default_root_dir={scratch / 'runs'}", "--wandb.mode=disabled"),
        *overrides,
    ]
    return command, {**os.environ, "XDG_CACHE_HOME": str(scratch / "cache")}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `tune`, such as --prune=false.")
    parser.add_argument("data", type=Path, help="the folder that holds bracol")
    options, overrides = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        command, environment = search_command(options.data / "bracol/leaves.csv", Path(scratch), *overrides)
        began = time.perf_counter()
        subprocess.run(command, env=environment, check=True)
        print(f"{time.perf_counter() - began:.1f} s")
