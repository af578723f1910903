"""Doing a study's work in other processes of this machine."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from stitchwork.data.loading import usable_cores
from stitchwork.errors import Interrupted
from stitchwork.training.signals import noting_signals

WORKER = "stitchwork.cli.study_worker"


def in_processes(
    work: Callable[[], object], environments: Sequence[dict[str, str]], log: IO[str] | None = None
) -> list[int]:
    """Call `work` in a new process for each environment, and return their exit codes. Stop signals are passed on."""
    with tempfile.TemporaryDirectory() as private, noting_signals() as signals, ExitStack() as stack:
        file = Path(private, "work.pickle")
        file.write_bytes(pickle.dumps(work))
        command = [sys.executable, "-P", "-m", WORKER, str(file)]
        inherited = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUNBUFFERED": "1"}
        children = [
            stack.enter_context(
                subprocess.Popen(command, env=inherited | own, stdin=subprocess.PIPE, stdout=log, stderr=log)
            )
            for own in environments
        ]
        told = False
        while running := [child for child in children if child.poll() is None]:
            for child in running if signals and not told else []:
                child.send_signal(signal.SIGTERM)  # a second SIGINT would keep it from saving
                told = True
            time.sleep(0.05)
        stop_if_signalled(signals)
        return [child.returncode for child in children]


def stop_if_signalled(signals: Sequence[int]) -> None:
    if signals:
        name = signal.Signals(signals[0]).name
        raise Interrupted(signals[0], f"Stopped by {name}. The same command continues the study.")


def serve(file: str) -> None:
    """The other side of `in_processes`."""

    def end_with_parent() -> None:
        os.read(0, 1)  # returns once the parent, which holds the locks on our folders, is gone
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    pickle.loads(Path(file).read_bytes())()


def share_machine(jobs: int, gpus: int, gpus_per_job: int) -> list[dict[str, str]]:
    """The environment that gives each job its own cores and GPUs. More jobs than fit take turns over the GPUs."""
    cores = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(max(usable_cores() // jobs, 1)))}
    if not gpus:
        return [cores] * jobs
    names = (os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(gpus)))).split(",")
    shares = [[names[(job * gpus_per_job + own) % gpus] for own in range(gpus_per_job)] for job in range(jobs)]
    return [cores | {"CUDA_VISIBLE_DEVICES": ",".join(share)} for share in shares]
