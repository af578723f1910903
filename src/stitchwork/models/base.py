"""Training and scoring, for any way of sharing."""

from abc import ABC
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, Literal

import torch
from torch import Tensor, nn, optim

from stitchwork.data.dataset import PADDING, Batch, derive_seed
from stitchwork.data.spec import Spec
from stitchwork.errors import require
from stitchwork.models.backbone import lacks_batch_norm
from stitchwork.models.balancing.balancer import Balancer, split_parameters
from stitchwork.models.balancing.catalogue import find_method, try_method
from stitchwork.models.checkpoint import KEY
from stitchwork.models.cpu_kernels import quick_kernels
from stitchwork.models.network import Midway, MultiTaskNetwork
from stitchwork.models.optimizers import (
    align_gradients,
    default_weight_decay,
    find_optimizer,
    parameter_groups,
    use_fused_kernels,
)
from stitchwork.models.schedules import Schedule, ScheduleName
from stitchwork.models.scoring import Scorer
from stitchwork.models.slices import infer_in_slices
from stitchwork.models.steps import ends_step
from stitchwork.models.sync_batch_norm import SharedBatchNorm

USUAL_RATE, CAREFUL_RATE, LARGEST_RATE = 3e-3, 1e-3, 10.0


class MultiTaskModel(MultiTaskNetwork, ABC):
    """The LightningModule that every model extends."""

    def __init__(
        self,
        lr: float | Literal["auto"] | None = None,
        layer_decay: float = 0.8,
        optimizer: str = "adamw",
        optimizer_args: dict[str, Any] | None = None,
        weight_decay: float | None = None,
        schedule: ScheduleName = "cosine",
        warmup: float = 0.05,
        schedule_epochs: int = 3,
        schedule_drop: float = 0.1,
        balancing: str | None = None,
        balancing_args: dict[str, Any] | None = None,
        log_cosines: bool | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            lr: The heads' peak learning rate, or `auto` to take it from a range test. Default: 0.003, and 0.001
                to train pretrained layers of a backbone without batch norms, such as ConvNeXt or ViT.
            layer_decay: Each coarse stage of the backbone learns at this share of the next one's rate.
            optimizer: adamw, radam, adam, amsgrad, sgd, or a class path.
            optimizer_args: Further arguments of the optimiser, such as {betas: [0.9, 0.99]}.
            weight_decay: Default: 0.1 for adamw and radam, 0.0001 for the others.
            schedule: The rate's course after the warm-up.
            warmup: The share of all steps over which the rate first rises.
            schedule_epochs: Epochs between drops (step), per cycle (cyclical) or without progress (plateau).
            schedule_drop: What a drop multiplies the rate by (step, plateau), or the lowest factor (cyclical).
            balancing: How much each task counts: uncertainty, dwa, gradnorm, famo, pcgrad, cagrad, mgda, upgrad or
                another method in docs/balancing.md. Default: the tasks' fixed weights.
            balancing_args: The method's arguments, such as {c: 0.5} for cagrad.
            log_cosines: Log the cosine between each two tasks' gradients on the shared parameters.
        """
        super().__init__(**kwargs)
        if lr is None:
            self.hparams["lr"] = self.default_rate()
            self.notes.append(f"lr: {self.hparams['lr']:g}, by default")
        elif lr != "auto":
            require(lr > 0, f"lr must be above 0, but is {lr:g}.")
            if lr >= LARGEST_RATE:
                mantissa, exponent = f"{lr:e}".split("e")
                require(False, f"lr: {lr:g} is far too high. Did you mean {float(mantissa):g}e-{int(exponent)}?")
        require(0 < layer_decay <= 1, f"layer_decay must be above 0 and at most 1, but is {layer_decay}.")
        require(0 <= warmup < 1, f"warmup is a share of all steps, from 0 to below 1, but is {warmup}.")
        require(schedule_epochs > 0, f"schedule_epochs must be 1 or more, but is {schedule_epochs}.")
        require(0 < schedule_drop <= 1, f"schedule_drop must be above 0 and at most 1, but is {schedule_drop}.")
        require((weight_decay or 0) >= 0, f"weight_decay cannot be negative, but is {weight_decay}.")
        if self.hparams["pretrained"] and not self.backbone_weights and not self.init_from:
            self.notes.append(f"{self.backbone_name} has no published weights, so it starts from random ones")
        self.layer_decay = layer_decay
        self.optimizer_name, self.optimizer_args = optimizer, optimizer_args or {}
        self.weight_decay = default_weight_decay(optimizer) if weight_decay is None else weight_decay
        self.schedule = Schedule(schedule, warmup, schedule_epochs, schedule_drop)
        self.create_method = find_method(balancing, balancing_args or {})
        self.balancer: Balancer | None = None
        self.seed = 0
        self.sweep: list[float] = []  # in a range test, the rate of each step
        self.sync_batch_norm = False
        self.scores: dict[str, float] = {}  # those of the split that was scored last

    def default_rate(self) -> float:
        """A batch norm undoes any growth of the weights before it. Without one, a high rate wrecks what they knew."""
        fine_tunes = self.starts_trained and self.unfreeze_setting != 0
        return CAREFUL_RATE if fine_tunes and lacks_batch_norm(self.backbone_name) else USUAL_RATE

    def resolved_settings(self) -> dict[str, Any]:
        """Those whose defaults depend on the backbone and its starting weights, filled in."""
        return {"unfreeze": self.unfreeze_setting, "lr": self.hparams["lr"]}

    def build(self, spec: Spec, layout: dict[str, Any] | None = None) -> None:
        super().build(spec, layout)
        name, cosines = self.hparams.get("balancing"), bool(self.hparams.get("log_cosines"))
        if len(spec.tasks) > 1 and (self.create_method or cosines):
            self.balancer = Balancer(self.create_method, len(spec.tasks), cosines)
            if self.create_method and not layout:
                try_method(str(name), self.create_method, len(spec.tasks))
        if self.create_method:
            idle = "there is only one task" if len(spec.tasks) == 1 else "the tasks share no layer that trains"
            shares = len(spec.tasks) > 1 and split_parameters(self)[0]
            self.notes.append(f"balancing: {name}" + ("" if shares else f", though {idle}"))

    def groups(self) -> list[dict[str, Any]]:
        """The optimiser's parameter groups. Each learns at its `ratio` times the model's rate."""
        by_depth: dict[int, list[nn.Parameter]] = {}
        for tower in (self.trunk, *self.towers):
            for name, parameter in tower.named_parameters():
                by_depth.setdefault(self.depths.get(name, 0) + 1, []).append(parameter)
        groups = parameter_groups("heads", self.heads.parameters(), 1.0, self.weight_decay)
        for depth, own in sorted(by_depth.items()):
            groups += parameter_groups(f"backbone_{depth}", own, self.layer_decay**depth, self.weight_decay)
        placed = {parameter for group in groups for parameter in group["params"]}
        return groups + self.sharing_groups([parameter for parameter in self.parameters() if parameter not in placed])

    def sharing_groups(self, parameters: list[nn.Parameter]) -> list[dict[str, Any]]:
        """Groups for the layers that `connect` added."""
        return parameter_groups("shared", parameters, 1.0, self.weight_decay)

    def sharing_figures(self) -> dict[str, float]:
        """What this way of sharing has learnt, for the logs."""
        return {}

    def own_modules(self, task: int) -> list[nn.Module]:
        """The modules that no other task's loss reaches."""
        return [self.heads[task]]

    def configure_optimizers(self) -> optim.Optimizer:
        self.apply_freezing(None)
        create = find_optimizer(self.optimizer_name, self.optimizer_args)
        optimizer = create(self.groups(), lr=1.0 if self.hparams["lr"] == "auto" else self.hparams["lr"])
        use_fused_kernels(optimizer)
        return optimizer

    def on_train_start(self) -> None:
        # Not earlier: DDP only ever synchronises the parameters that were trainable when it wrapped the model.
        self.apply_freezing(None if self.sweep else self.current_epoch)

    on_train_epoch_start = on_train_start

    def rate(self) -> float:
        """The heads' learning rate for the current step."""
        if self.sweep:
            return self.sweep[self.global_step]
        trainer = self.trainer
        per_epoch = -(-trainer.num_training_batches // trainer.accumulate_grad_batches)
        total = trainer.estimated_stepping_batches
        return self.hparams["lr"] * self.schedule.factor(self.global_step, int(total), int(per_epoch))

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        rate = self.rate()
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = rate * group["ratio"]
        self.seed_dropout(batch_idx)

    def seed_dropout(self, batch_idx: int) -> None:
        """Dropout depends on the position alone, so a continued run needs no stored generator state."""
        torch.manual_seed(derive_seed(self.seed, self.current_epoch, batch_idx, self.global_rank, 1))

    def task_losses(self, batch: Batch) -> list[Tensor]:
        """This part's share of each task's mean loss. Summed over a step's parts and ranks, they give that mean."""
        shared_norms = SharedBatchNorm(counts=batch.rows[0] != PADDING) if self.sync_batch_norm else nullcontext()
        with quick_kernels(self.device), shared_norms:
            outputs = self(batch.images, batch.labelled) if self.taps else self(batch.images)
        with torch.autocast(self.device.type, enabled=False):
            return [  # not stacked, or each one's backward pass would run through all tasks' layers
                task.loss(outputs[task.name], targets).where(labelled, 0.0).sum() / max(count, 1)
                for task, targets, labelled, count in zip(
                    self.spec.tasks, batch.targets, batch.labelled.T, batch.step_counts, strict=True
                )
            ]

    def total_loss(self, losses: Sequence[Tensor] | Tensor) -> Tensor:
        """The sum under the tasks' fixed weights."""
        return torch.stack([task.weight * loss for task, loss in zip(self.spec.tasks, losses, strict=True)]).sum()

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor]:
        losses = self.task_losses(batch)
        self._step_counts = batch.step_counts
        if self.balancer is None:
            loss = self.total_loss(losses)
        else:
            with torch.autocast(self.device.type, enabled=False):
                loss = self.balancer.loss(self, losses, batch, batch_idx)
        # DDP averages over ranks and Lightning over accumulated parts, whereas the shares have to add up.
        parts = self.trainer.world_size * self.trainer.accumulate_grad_batches
        return {"loss": loss * parts, "task_losses": torch.stack(losses).detach()}

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        if self.balancer and ends_step(self.trainer, batch_idx):
            self.balancer.finish_step(self)

    def balancing_figures(self) -> dict[str, float]:
        """The tasks' weights since the last call, and any cosines between their gradients, for the logs."""
        figures = self.balancer.take_figures() if self.balancer else {}
        if self.balancer and self.balancer.method:
            return figures
        return {f"weight/{task.name}": task.weight for task in self.spec.tasks} | figures

    def on_before_optimizer_step(self, optimizer: optim.Optimizer) -> None:
        # Momentum and decay would move a head even on a zero gradient.
        for task, count in enumerate(self._step_counts):
            for module in self.own_modules(task) if count == 0 else []:
                module.zero_grad(set_to_none=True)
        align_gradients(optimizer)

    def predict_step(self, batch: Batch) -> list[Tensor]:
        return self.infer(batch.images)

    def infer(self, images: Tensor | Midway) -> list[Tensor]:
        """Each task's outputs in float32, for a model in eval mode."""
        with full_precision(self.device), quick_kernels(self.device):
            if isinstance(images, Midway):
                return list(self(images).values())
            return infer_in_slices(lambda part: list(self(part).values()), images)

    def on_validation_epoch_start(self) -> None:
        self.scorer = Scorer(self.spec.tasks)

    def validation_step(self, batch: Batch) -> None:
        self.scorer.add(self.predict_step(batch), batch)

    def on_validation_epoch_end(self) -> None:
        self.scores = self.scorer.finish("test" if self.trainer.testing else "val")
        self.log_dict({key: float(value) for key, value in self.scores.items()}, logger=False)
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking and "val/score" in self.scores:
            self.schedule.observe(self.scores["val/score"])

    on_test_epoch_start = on_validation_epoch_start
    test_step = validation_step
    on_test_epoch_end = on_validation_epoch_end

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[KEY]["schedule"] = vars(self.schedule).copy()
        if self.balancer and self.balancer.method:
            checkpoint["balancing"] = self.balancer.method.state_dict()  # beside the optimiser's: not in best.ckpt

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.schedule = Schedule(**checkpoint[KEY]["schedule"])
        if self.balancer:
            self.balancer.saved = checkpoint.get("balancing")


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Scores and predictions use float32 throughout, so they do not depend on batch size or hardware."""
    with torch.autocast(device.type, enabled=False), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
