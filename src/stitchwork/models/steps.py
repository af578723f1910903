"""Where a part stands in its optimiser step."""

import lightning as L


def ends_step(trainer: L.Trainer, batch_idx: int) -> bool:
    return (batch_idx + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch


def is_logged(trainer: L.Trainer, step: int, batch_idx: int) -> bool:
    """Whether figures are logged after the step of this part. Steps count from 1."""
    parts = trainer.accumulate_grad_batches
    ends_epoch = trainer.is_last_batch or (batch_idx // parts + 1) * parts >= trainer.num_training_batches
    return ends_epoch or step % max(trainer.log_every_n_steps, 1) == 0  # type: ignore[attr-defined]
