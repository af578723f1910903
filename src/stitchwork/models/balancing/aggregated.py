"""Methods that combine the tasks' gradients on the shared parameters, through TorchJD's aggregators."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stitchwork.models.balancing.method import Method, Step, torchjd_class


class Aggregated(Method):
    """A task's own parameters follow its plain gradient, as in the papers."""

    needs = "gradients"

    def __init__(self, kind: str, task_count: int, **arguments: Any) -> None:
        super().__init__(task_count, **arguments)
        self.kind = kind

    @property
    def fewest_tasks(self) -> int:
        return 2

    def create(self, step: Step) -> Any:
        return torchjd_class(f"aggregation.{self.kind}")(**self.arguments_for(step))

    def weights(self, step: Step) -> Tensor:
        return self.create(step)(step.gramian)

    def aggregate(self, step: Step) -> tuple[Tensor, Tensor]:
        return super().combine(step)[:2]

    def combine(self, step: Step) -> tuple[Tensor, Tensor, Tensor]:
        assert step.gradients is not None
        own = torch.ones_like(step.losses)
        moving = step.gramian.diagonal().nonzero().flatten().tolist()  # several methods divide by a gradient's norm
        weights = own / max(len(moving), 1)
        if len(moving) < self.fewest_tasks:
            return weights.to(step.gradients) @ step.gradients, weights, own
        if len(moving) < len(step.tasks):
            step = replace(step, tasks=[step.tasks[row] for row in moving], gradients=step.gradients[moving])
        with warnings.catch_warnings(action="ignore"):  # the solvers' remarks on their accuracy and speed
            gradient, weights[moving] = self.aggregate(step)
        return gradient, weights, own


class ScaleFree(Aggregated):
    """TorchJD takes gradients of a norm below 0.01 for zero, at which CAGrad would stop the trunk's training."""

    def weights(self, step: Step) -> Tensor:
        return self.create(step)(step.gramian / step.gramian.trace())


class Krum(Aggregated):
    @property
    def fewest_tasks(self) -> int:
        return max(self.arguments["n_byzantine"] + 3, self.arguments["n_selected"])


class Unweighted(Aggregated):
    """Its result is not given as a weighted sum, so the weights are those of the nearest one."""

    def aggregate(self, step: Step) -> tuple[Tensor, Tensor]:
        assert step.gradients is not None
        gradient = self.create(step).to(step.gradients)(step.gradients)
        return gradient, step.gramian.pinverse() @ (step.gradients @ gradient).cpu().double()

    def arguments_for(self, step: Step) -> dict[str, Any]:
        arguments = super().arguments_for(step).items()
        return {key: value.to(step.gradients) if isinstance(value, Tensor) else value for key, value in arguments}


class TrimmedMean(Unweighted):
    @property
    def fewest_tasks(self) -> int:
        return max(2 * self.arguments["trim_number"] + 1, 2)


class Remembering(Aggregated):
    """TorchJD's state is for one shape of input. So each set of tasks has its own, and unfreezing starts afresh."""

    most_memories = 64

    def __init__(self, kind: str, attributes: tuple[str, ...], task_count: int, **arguments: Any) -> None:
        super().__init__(kind, task_count, **arguments)
        self.attributes = attributes  # TorchJD's `state_dict` misses some, and cannot be loaded before a first call
        self.memories: dict[str, dict[str, Any]] = {}  # the most recently used come last
        self.weightings: dict[str, Any] = {}

    def call(self, weighting: Any, step: Step) -> Tensor:
        return weighting(step.gramian)

    def weights(self, step: Step) -> Tensor:
        assert step.gradients is not None
        key = f"{step.tasks} on {step.gradients.shape[1]}"
        if key not in self.weightings:
            self.weightings[key] = self.create(step)
            if key in self.memories:
                self._restore(self.weightings[key], self.memories[key], step)
        weights = self.call(weighting := self.weightings[key], step).cpu().double()
        self.memories.pop(key, None)
        self.memories[key] = {name: getattr(weighting, name) for name in self.attributes}
        for oldest in list(self.memories)[: -self.most_memories]:
            del self.memories[oldest]
            self.weightings.pop(oldest, None)
        return weights

    def _restore(self, weighting: Any, memory: dict[str, Any], step: Step) -> None:
        with torch.random.fork_rng(devices=[]):
            self.call(weighting, step)  # so that it knows its shapes and device
        for name, value in memory.items():
            fresh = getattr(weighting, name)
            if isinstance(fresh, np.ndarray):
                value = np.asarray(value)
            setattr(weighting, name, value.to(fresh) if isinstance(fresh, Tensor) else value)

    def state_dict(self) -> dict[str, Any]:
        return {
            key: {name: torch.tensor(own) if isinstance(own, np.ndarray) else own for name, own in memory.items()}
            for key, memory in self.memories.items()
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.memories, self.weightings = dict(state), {}


class CrMogm(Remembering):
    def create(self, step: Step) -> Any:
        mgda = torchjd_class("aggregation.MGDAWeighting")()
        return torchjd_class(f"aggregation.{self.kind}")(mgda, **self.arguments)


class ExcessMtl(Remembering):
    most_memories = 4  # each is as large as the gradients

    def call(self, weighting: Any, step: Step) -> Tensor:
        return weighting(step.gradients)


class NashMtl(Remembering):
    def create(self, step: Step) -> Any:
        return torchjd_class(f"aggregation.{self.kind}")(len(step.tasks), **self.arguments).weighting

    def call(self, weighting: Any, step: Step) -> Tensor:
        values, vectors = torch.linalg.eigh(step.gramian)
        return weighting(vectors * values.clamp_min(0).sqrt())  # short stand-ins with the same inner products
