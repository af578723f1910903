"""The network that every way of sharing arranges: a trunk, then a tower and a head for each task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import lightning as L
import torch
from torch import Tensor, nn

from stitchwork.data.spec import Spec
from stitchwork.defaults import DEFAULT_BACKBONE, DEFAULT_UNFREEZE
from stitchwork.errors import require
from stitchwork.models.backbone import Backbone, create_model, is_untrained, require_loaded_weights
from stitchwork.models.checkpoint import FORMAT, KEY
from stitchwork.models.freezing import FreezePlan, Unfreeze
from stitchwork.models.scaling import ScaleNumbers, ScalePixels
from stitchwork.models.stages import State
from stitchwork.models.taps import Tap
from stitchwork.models.tower import Tower
from stitchwork.models.warm_start import InitFrom, Source, first_differing_stage, load_tower, read_sources
from stitchwork.registry import class_name


class Midway(NamedTuple):
    """Photos that have already been through the trunk's first stages."""

    stage: int  # the next one
    state: State


class MultiTaskNetwork(L.LightningModule, ABC):
    """Takes settings alone; `build` makes the layers once the data is known.

    A way of sharing says where the towers begin (`first_own_stage`), and may add layers between them (`connect`,
    `task_states`).
    """

    def __init__(
        self,
        backbone: str = DEFAULT_BACKBONE,
        pretrained: bool = True,
        weights: str | None = None,
        init_from: InitFrom | None = None,
        unfreeze: Unfreeze | None = None,
        dropout: float = 0.2,
        drop_path: float = 0.0,
        head_layers: list[int] | None = None,
        backbone_args: dict[str, Any] | None = None,
    ) -> None:
        """
        Args:
            backbone: Any timm model, with or without the tag of its weights.
            pretrained: Start from the hub's weights, rather than random ones.
            weights: A local file of the backbone's weights, in place of the hub's.
            init_from: Start a new run from a checkpoint's weights, or each task's tower from its own checkpoint.
            unfreeze: What trains: a share of the layers counted from the output, the name of the first stage to
                train, or either by epoch, such as {0: 0, 2: 0.2}. Default: 0.2, and everything for random weights.
            dropout: Dropout before each dense layer after the backbone.
            drop_path: Stochastic depth, for backbones that have it.
            head_layers: The widths of hidden layers in each task's head.
            backbone_args: Further arguments of the backbone's constructor, such as {output_stride: 16}.
        """
        super().__init__()
        self.save_hyperparameters(ignore="kwargs", logger=False)  # collects subclasses' arguments too
        pretrained = not is_untrained(backbone) and pretrained
        require(0 <= dropout < 1, f"dropout must be from 0 to below 1, but is {dropout}.")
        require(0 <= drop_path < 1, f"drop_path must be from 0 to below 1, but is {drop_path}.")
        require(all(width > 0 for width in head_layers or []), "head_layers must be widths above 0.")
        self.backbone_name, self.backbone_weights, self.init_from = backbone, weights or pretrained, init_from
        self.starts_trained = bool(pretrained or weights or init_from)
        self.unfreeze_setting = unfreeze
        if unfreeze is None:
            self.unfreeze_setting = DEFAULT_UNFREEZE if self.starts_trained else 1.0
        self.dropout, self.drop_path, self.head_layers = dropout, drop_path, head_layers or []
        self.backbone_args = backbone_args or {}
        self.layout: dict[str, Any] = {}  # stage names that settings resolved to, so that they outlive new rules
        self.notes: list[str] = []
        self.taps: list[Tap] = []  # empty unless a head reads maps

    @abstractmethod
    def first_own_stage(self, backbone: Backbone) -> int:
        """The index of the first stage of which each task has its own copy. Frozen stages are shared regardless."""

    def connect(self, backbone: Backbone) -> int:
        """Add any layers of this way of sharing, and return the width of the features that the heads receive."""
        return backbone.width

    def task_states(self, state: State) -> Sequence[State]:
        """From the trunk's output, each task's pooled features followed by any maps that dense heads read."""
        return [tower(state) for tower in self.towers]

    def task_features(self, state: State) -> Sequence[Tensor]:
        """Each task's pooled features. A model that has no use for dense tasks may override this instead."""
        return [own[0] for own in self.task_states(state)]

    def restore_sharing(self, sources: dict[str, Source]) -> None:
        """Start the layers that `connect` added from the checkpoints of `init_from`."""

    def build(self, spec: Spec, layout: dict[str, Any] | None = None) -> None:
        """Make the layers with their starting weights or, given a checkpoint's `layout`, ready to load its weights."""
        self.spec, self.layout = spec, dict(layout or {})
        sources = {} if layout else read_sources(self.init_from, spec.tasks, self.backbone_name)
        weights = False if layout or len(sources) == len(spec.tasks) else self.backbone_weights
        size = spec.input_size
        create = partial(create_model, self.backbone_name, size, weights, self.drop_path, self.backbone_args)
        whole = create()
        if weights is True and self.unfreeze_setting != 1:
            require_loaded_weights(self.backbone_name, whole, create)
        backbone = Backbone(self.backbone_name, whole, size, maps=any(task.reads_maps for task in spec.tasks))
        self.taps = backbone.taps
        require(
            not self.taps or type(self).task_features is MultiTaskNetwork.task_features,
            f"{type(self).__name__} gives pooled features only. Dense tasks need it to override `task_states`.",
        )
        self.plan = FreezePlan(backbone, self.unfreeze_setting)  # type: ignore[arg-type]
        self.depths = backbone.depths()
        starts = [
            sources[task.name].backbone_weights() if task.name in sources else backbone.root.state_dict()
            for task in (spec.tasks if sources else [])
        ]

        names = [*(stage.name for stage in backbone.stages), None]
        if not layout:
            own = self.first_own_stage(backbone)
            differing = first_differing_stage(backbone, starts) if starts else len(backbone.stages)
            require(
                own <= differing,
                f"init_from: the tasks' weights differ from {names[differing]} on, so they cannot share that stage. "
                f"Set `branch_at: {names[differing]}`, or use CrossStitch.",
            )
            self.layout["branch"] = names[max(own, min(self.plan.frozen_stages, differing))]
        self.branch = names.index(self.layout["branch"])
        self.trunk = backbone.tower(stop=self.branch)
        self.towers: Sequence[Tower] = nn.ModuleList(backbone.tower(start=self.branch) for _ in spec.tasks)  # type: ignore[assignment]
        width = self.connect(backbone)
        channels = [tap.channels for tap in self.taps]
        self.heads = nn.ModuleList(
            task.decoder(channels, spec.preprocessing.size)
            if task.reads_maps
            else task.head(width, self.head_layers, self.dropout)
            for task in spec.tasks
        )
        self.normalise = ScaleNumbers(spec.features) if spec.features else ScalePixels(spec.preprocessing)
        if sources:
            self._warm_start(sources, starts)
        self.apply_freezing(None)
        self.train()

    def _warm_start(self, sources: dict[str, Source], starts: list[dict[str, Tensor]]) -> None:
        load_tower(self.trunk, starts[0])
        for task, tower, head, start in zip(self.spec.tasks, self.towers, self.heads, starts, strict=True):
            load_tower(tower, start)
            reused = task.name in sources and sources[task.name].restore_head(head, task)
            self.notes.append(f"{task.name}: " + ("continues with its trained head" if reused else "gets a new head"))
        self.restore_sharing(sources)

    def apply_freezing(self, epoch: int | None) -> None:
        """Freeze as planned for an epoch. For None, let all train that ever will, as DDP and the optimiser need."""
        for tower in (self.trunk, *self.towers):
            tower.freeze(self.plan.frozen(epoch))

    def forward(self, images: Tensor | Midway, labelled: Tensor | None = None) -> dict[str, Tensor]:
        """Each task's raw outputs, from RGB pixels of 0–255 shaped (rows, 3, height, width), or from numbers.

        Given which rows are `labelled` for each task, decoders skip the others, whose outputs then mean nothing.
        """
        stage, state = images if isinstance(images, Midway) else (0, (self.normalise(images),))
        state = self.trunk(state, stage)
        states = self.task_states(state) if self.taps else [(own,) for own in self.task_features(state)]
        outputs = {}
        for index, (task, head, own) in enumerate(zip(self.spec.tasks, self.heads, states, strict=True)):
            if task.reads_maps:
                outputs[task.name] = self._decode(head, own, None if labelled is None else labelled[:, index])
            else:
                with torch.autocast(own[0].device.type, enabled=False):  # bf16 would round a regression to three digits
                    outputs[task.name] = head(own[0].to(self.dtype))
        return outputs

    def _decode(self, decoder: nn.Module, state: State, wanted: Tensor | None) -> Tensor:
        maps = [tap.read(state) for tap in self.taps]
        if wanted is None or wanted.all():
            outputs = decoder(maps)
        else:
            rows = wanted.nonzero()[:, 0] if wanted.any() else wanted.new_zeros(1, dtype=torch.long)  # DDP needs one
            found = decoder([own.permute(0, 2, 3, 1).index_select(0, rows).permute(0, 3, 1, 2) for own in maps])
            outputs = found.new_zeros(len(wanted), *found.shape[1:]).index_copy(0, rows, found)
        # An empty sum keeps the layers after the last map in the graph, where DDP expects every parameter.
        return outputs + state[0][:, :0].sum() if self.training else outputs

    def describe(self) -> list[str]:
        """What trains, in a few lines."""
        total = sum(parameter.numel() for parameter in self.parameters())
        training = sum(parameter.numel() for parameter in self.parameters() if parameter.requires_grad)
        lines = [f"{type(self).__name__} on {self.backbone_name}: {training:,} of {total:,} parameters train"]
        lines += [f"backbone: {line}" for line in self.plan.describe()]
        if self.layout["branch"]:
            lines.append(f"each task has its own stages from {self.layout['branch']} on")
        return lines + self.notes

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        ours = {"format": FORMAT, "model": class_name(type(self)), "spec": self.spec.to_plain(), "layout": self.layout}
        checkpoint.setdefault(KEY, {}).update(ours)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if not self.layout:
            self.build(Spec.from_plain(checkpoint[KEY]["spec"]), checkpoint[KEY]["layout"])
