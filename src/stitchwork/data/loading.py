"""DataLoaders with settings chosen from the hardware."""

import os
import signal
import sys
import threading
from typing import Any

import lightning as L
import torch
from torch.utils.data import DataLoader

from stitchwork.data.dataset import Batch, Photos
from stitchwork.data.sampler import StepSampler

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def make_loader(photos: Photos, sampler: StepSampler, trainer: L.Trainer, workers: int | None) -> DataLoader[Batch]:
    device = trainer.strategy.root_device.type
    if workers is None:
        cores = usable_cores() // trainer.num_devices
        # On a CPU the network needs the cores; workers only pay where there are several steps to fetch ahead.
        workers = min(cores // 4 if device == "cpu" else cores - 1, 12, len(sampler) // 2)
    workers = max(workers, 0)
    return DataLoader(
        photos,
        batch_size=None,
        sampler=sampler,
        collate_fn=_unchanged,
        num_workers=workers,
        persistent_workers=workers > 0,
        # Forked workers share the table's arrays. Python 3.14's default would copy them into each.
        multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
        pin_memory=device == "cuda",
        worker_init_fn=_leave_signals_to_parent,
        generator=torch.Generator(),
    )


def _unchanged(batch: Any) -> Any:
    return batch


def _leave_signals_to_parent(_worker: int) -> None:
    """Schedulers and terminals signal every process of a job. A worker that died of it would prevent the save."""
    for number in set(STOP_SIGNALS) - {signal.SIGTERM}:
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=_end_when_parent_says, args=(os.getppid(),), daemon=True).start()


def _end_when_parent_says(parent: int) -> None:
    """The parent's own SIGTERM must still work: it sends one as it exits, and then waits."""
    while signal.sigwaitinfo([signal.SIGTERM]).si_pid != parent:
        pass
    os._exit(0)
