"""Running a balancing method inside Lightning's automatic optimisation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from itertools import combinations
from statistics import fmean
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from stitchwork.data.dataset import Batch, derive_seed
from stitchwork.errors import SharedError
from stitchwork.models.balancing.gradients import TaskGradients, flatten, sum_over_ranks
from stitchwork.models.balancing.method import Method, Step
from stitchwork.models.steps import ends_step, is_logged

if TYPE_CHECKING:
    from stitchwork.models.base import MultiTaskModel


class Balancer:
    """Gives a method whole steps, however they are split over ranks and accumulation.

    Where the weights are known before the backward pass, they simply multiply the losses. Otherwise each task's
    gradient is summed over the step, and the last part returns a stand-in loss whose gradient is their combination.
    Either way DDP, loss scaling and clipping then do their usual work.
    """

    def __init__(self, create: Callable[[int], Method] | None, task_count: int, cosines: bool) -> None:
        self.create, self.task_count, self.cosines = create, task_count, cosines
        self.saved: dict[str, Any] | None = None  # the method's state in the checkpoint that is being continued
        self.figures: dict[str, list[float]] = defaultdict(list)
        self._forget_step()

    def _forget_step(self) -> None:
        self.parts: list[tuple[Batch, int]] = []
        self.shares: Any = 0.0
        self.gradients: TaskGradients | None = None
        self.step: Step | None = None

    @cached_property
    def method(self) -> Method | None:
        """None for fixed weights. Made on first use, since loading a model to predict needs none of this."""
        method = self.create(self.task_count) if self.create else None
        if method and self.saved is not None:
            method.load_state_dict(self.saved)
        return method

    def take_figures(self) -> dict[str, float]:
        """The means since the last call."""
        figures, self.figures = self.figures, defaultdict(list)
        return {key: fmean(values) for key, values in figures.items()}

    def loss(self, model: MultiTaskModel, shares: list[Tensor], batch: Batch, batch_idx: int) -> Tensor:
        """What to differentiate for one part of a step. Over all parts and ranks, the gradients add up."""
        trainer, method, last = model.trainer, self.method, ends_step(model.trainer, batch_idx)
        tasks = [index for index, task in enumerate(model.spec.tasks) if batch.step_counts[index] and task.weight]
        plain = model.total_loss(shares)
        if not tasks:
            return plain
        losses = [model.spec.tasks[task].weight * shares[task] for task in tasks]
        needs = method.needs if method else "nothing"
        by_task = needs == "gradients" or (needs == "losses" and trainer.accumulate_grad_batches > 1)
        measure = self.cosines and len(tasks) > 1 and is_logged(trainer, trainer.global_step + 1, batch_idx)
        if by_task or measure:
            self._add_gradients(model, tasks, losses, with_own=by_task)
        self.shares = self.shares + torch.stack(losses).detach()
        if method and method.needs_losses_after:
            self.parts.append((batch, batch_idx))

        counts = [batch.step_counts[task] for task in tasks]
        step = Step(tasks, counts, model.current_epoch, torch.ones(len(tasks), dtype=torch.float64))
        if last and self.gradients:
            sum_over_ranks(self.gradients.sums)
            step.gradients = self.gradients.shared
            if measure:
                self._note_cosines(model, step)
        if method is None:
            return plain
        if last:
            step.losses = self._fetch(model, self.shares, tasks)
            self.step = step
        torch.manual_seed(derive_seed(model.seed, trainer.global_step, 0, 0, 2))  # the same on all ranks and parts
        if by_task:
            stand_in = self._stand_in(model, method, step) if last else plain.new_zeros((), requires_grad=True)
            return stand_in - stand_in.detach() + plain.detach()  # callbacks still see the loss as its value
        weights = method.weights(step) if step.losses.isfinite().all() else torch.ones_like(step.losses)
        if last:
            self._note_weights(model, step, weights)
        factors = dict(zip(tasks, weights.tolist(), strict=True))
        return model.total_loss([share * factors.get(task, 0.0) for task, share in enumerate(shares)])

    def _add_gradients(self, model: MultiTaskModel, tasks: list[int], losses: list[Tensor], with_own: bool) -> None:
        if self.gradients is None:
            shared, own = split_parameters(model)
            self.gradients = TaskGradients(shared, [own[task] if with_own else [] for task in tasks], losses[0])
        scaler = getattr(model.trainer.precision_plugin, "scaler", None)
        self.gradients.add(losses, scaler.get_scale() if scaler else 1.0)

    def _fetch(self, model: MultiTaskModel, shares: Tensor, tasks: list[int]) -> Tensor:
        """The step's losses."""
        losses = sum_over_ranks(shares).cpu().double()
        if self.method and self.method.needs_positive_losses and losses.min() < 0:
            name = model.spec.tasks[tasks[int(losses.argmin())]].name
            raise SharedError(f"balancing: {model.hparams['balancing']} needs losses above 0, unlike that of {name!r}.")
        return losses

    def _stand_in(self, model: MultiTaskModel, method: Method, step: Step) -> Tensor:
        assert self.gradients is not None
        if step.losses.isfinite().all() and step.gramian.isfinite().all():
            gradient, weights, own_weights = method.combine(step)
            self._note_weights(model, step, weights)
        else:  # passed on as it is, for float16's scaler to skip the step or the monitor to stop the run
            gradient, own_weights, self.step = self.gradients.shared.sum(dim=0), torch.ones_like(step.losses), None
        shared, own = split_parameters(model)
        parameters = [*shared, *(parameter for task in step.tasks for parameter in own[task])]
        weighted = [mine * weight for mine, weight in zip(self.gradients.own, own_weights.tolist(), strict=True)]
        total = flatten(parameters) @ flatten([gradient, *weighted]) / model.trainer.world_size
        # DDP waits for a gradient of every parameter that trains.
        return total + sum(0 * p.sum() for task, mine in enumerate(own) if task not in step.tasks for p in mine)

    def _note_weights(self, model: MultiTaskModel, step: Step, weights: Tensor) -> None:
        for index, weight in zip(step.tasks, weights.tolist(), strict=True):
            task = model.spec.tasks[index]
            self.figures[f"weight/{task.name}"].append(task.weight * weight)

    def _note_cosines(self, model: MultiTaskModel, step: Step) -> None:
        norms = step.gramian.diagonal().sqrt()
        cosines = step.gramian / norms.outer(norms)
        for (row, first), (column, second) in combinations(enumerate(model.spec.tasks[t] for t in step.tasks), 2):
            if cosines[row, column].isfinite():
                self.figures[f"cosine/{first.name}/{second.name}"].append(cosines[row, column].item())

    def finish_step(self, model: MultiTaskModel) -> None:
        """Once the optimiser has stepped."""
        if (method := self.method) and (step := self.step) and step.losses.isfinite().all():
            if method.needs_losses_after:
                step.losses_after = self._fetch(model, self._run_again(model, step.tasks), step.tasks)
            if step.losses_after is None or step.losses_after.isfinite().all():
                method.learn(step)
        self._forget_step()

    @torch.no_grad()
    def _run_again(self, model: MultiTaskModel, tasks: list[int]) -> Tensor:
        """The step's rows with the same dropout, leaving no trace in the running statistics."""
        training = [module for module in model.modules() if module.training]
        buffers = {buffer: buffer.clone() for module in training for buffer in module.buffers(recurse=False)}
        parts = []
        for batch, batch_idx in self.parts:
            model.seed_dropout(batch_idx)
            with model.trainer.precision_plugin.train_step_context():
                shares = model.task_losses(batch)
            parts.append(torch.stack([model.spec.tasks[task].weight * shares[task] for task in tasks]))
        for buffer, before in buffers.items():
            buffer.copy_(before)
        return torch.stack(parts).sum(dim=0)


def split_parameters(model: MultiTaskModel) -> tuple[list[nn.Parameter], list[list[nn.Parameter]]]:
    """Those that train now: the shared ones, and each task's own."""
    modules = [nn.ModuleList(model.own_modules(task)) for task in range(len(model.spec.tasks))]
    own = [[parameter for parameter in mine.parameters() if parameter.requires_grad] for mine in modules]
    taken = {parameter for mine in own for parameter in mine}
    return [parameter for parameter in model.parameters() if parameter.requires_grad and parameter not in taken], own
