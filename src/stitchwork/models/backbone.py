"""A timm model as a list of stages and layers."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models import PretrainedCfg, group_parameters, split_model_name_tag
from torch import nn

from stitchwork.errors import StitchworkError, abridge, require, suggest
from stitchwork.models import dense_backbone, small_cnn  # noqa: F401 (they register themselves with timm)
from stitchwork.models.stages import Stage, cut_into_stages
from stitchwork.models.taps import Tap
from stitchwork.models.tower import Tower
from stitchwork.models.tracing import Root, trace_blocks, trace_whole

NOT_ARGUMENTS = ("pretrained", "checkpoint_path", "cache_dir", "num_classes", "features_only", "in_chans")
USUAL_STRIDE = 32  # pixels to a cell of the last map


def pretrained_config(name: str) -> PretrainedCfg:
    """The size and normalisation that the weights called `name` were trained with."""
    architecture, tag = split_model_name_tag(name)
    if ":" in name or not timm.is_model(architecture):
        choices = timm.list_pretrained() if tag else timm.list_models()
        raise StitchworkError(f"backbone: timm has no model {name!r}. {suggest(name, choices)}")
    try:
        return timm.models.get_pretrained_cfg(name) or PretrainedCfg()
    except RuntimeError as error:
        choices = timm.list_pretrained(f"{architecture}.*")
        raise StitchworkError(f"backbone: timm has no weights {name!r}. {suggest(name, choices)}") from error


def is_untrained(name: str) -> bool:
    """Whether the architecture declares that it has no published weights. One that says nothing may load its own."""
    pretrained_config(name)
    return declares_weights(name) and not timm.is_model_pretrained(split_model_name_tag(name)[0])


def declares_weights(name: str) -> bool:
    """Whether timm knows which weights it has, if any."""
    return timm.models.get_pretrained_cfg(split_model_name_tag(name)[0]) is not None


def require_loaded_weights(name: str, model: nn.Module, create: Callable[[], nn.Module]) -> None:
    """An architecture that says nothing of its weights has loaded none if each varied one differs between builds."""
    if not declares_weights(name):
        with torch.random.fork_rng(devices=[]):
            pairs = zip(model.parameters(), create().parameters(), strict=True)
        require(
            any(first.ndim > 1 and first.min() < first.max() and torch.equal(first, second) for first, second in pairs),
            f"backbone: {name} loads no weights, so its frozen layers would stay random. "
            "Set `pretrained: false`, and leave `unfreeze` out.",
        )


@cache
def lacks_batch_norm(name: str) -> bool:
    """Told from the architecture alone, with no memory for its weights. False where it cannot be built so."""
    with suppress(Exception), torch.device("meta"):
        return not any(isinstance(layer, nn.BatchNorm2d) for layer in timm.create_model(name).modules())
    return False


def create_model(
    name: str,
    size: tuple[int, ...],
    weights: bool | str,
    drop_path: float = 0.0,
    arguments: dict[str, Any] | None = None,
) -> nn.Module:
    """The model without its classifier. `weights` is a file, True for the hub's, or False for random ones."""
    config, arguments = pretrained_config(name), arguments or {}
    for key in arguments:  # a checkpoint carries these, so they must not make timm open a file or an address
        require(not key.startswith(NOT_ARGUMENTS), f"backbone_args cannot set {key!r}, only the architecture.")
    options: dict[str, Any] = {"num_classes": 0, "drop_rate": 0.0, "drop_path_rate": drop_path or None}
    if len(size) == 1:  # a row of numbers
        options["in_chans"] = size[0]
    elif config.fixed_input_size and size != config.input_size[1:]:
        options["img_size"] = size[0] if size[0] == size[1] else size
    if isinstance(weights, str):
        require(Path(weights).is_file(), f"weights: there is no file {weights}.")
        options["pretrained_cfg_overlay"] = {"file": weights, "custom_load": weights.endswith(".npz")}
    try:
        return timm.create_model(name, pretrained=bool(weights), **options | arguments)
    except StitchworkError:
        raise
    except Exception as error:  # timm passes on whatever the hub client, the file reader or the constructor raised
        cause = f"{type(error).__name__}: {str(error).strip().splitlines()[0][:200] if str(error) else ''}"
        if not weights or isinstance(error, TypeError | AssertionError):
            unusual = "these `backbone_args`" if arguments else "`drop_path`"
            remedy = f"It may not take {unusual}, or a `data.size` other than {list(config.input_size[1:])}."
        elif weights is True:
            remedy = "Check the network, give a local file as `weights`, or set `pretrained: false`."
        else:
            remedy = f"Check that {weights} holds timm's weights for this architecture."
        raise StitchworkError(f"backbone: cannot load {name} ({cause}). {remedy}") from error


class Backbone:
    """Describes a model's stages and layers, and hands out copies of them as towers.

    A layer is a module that owns parameters. Paths are timm's, below a root called `timm`.
    """

    def __init__(self, name: str, model: nn.Module, size: tuple[int, ...], maps: bool = False) -> None:
        self.name = name
        self.root = Root(model)
        self.stages, self.taps = self._cut(size, maps)
        require(self.taps or not maps, f"{name} has no feature maps for dense tasks to read. Choose another backbone.")
        self.width = self.stages[-1].features[0].channels
        self._stage_of: dict[str, int] = {}  # every module's path, in running order
        for index, stage in enumerate(self.stages):
            for path in stage.paths:
                target = attrgetter(path)(self.root)
                if isinstance(target, nn.Module):
                    inside = [inner for inner, _ in target.named_modules(prefix=path)]
                else:
                    inside = [path.rpartition(".")[0]] if isinstance(target, nn.Parameter) else []
                for inner in inside:
                    self._stage_of.setdefault(inner, index)
        owners = {path.rpartition(".")[0] for path, _ in self.root.named_parameters(remove_duplicate=False)}
        self.layers = [path for path in self._stage_of if path in owners]

    def _cut(self, size: tuple[int, ...], maps: bool) -> tuple[list[Stage], list[Tap]]:
        for trace in (trace_blocks, trace_whole):
            try:
                return cut_into_stages(self.root, trace(self.root), size, maps)
            except (RuntimeError, AssertionError, ValueError, TypeError, IndexError) as error:
                failure = str(error).strip().partition("\n")[0]
        own_size = list(pretrained_config(self.name).input_size[1:])
        remedy = f"Its own size is {own_size}."
        if min(size) < USUAL_STRIDE:
            remedy = f"Most backbones need sides of {USUAL_STRIDE} or more; smaller photos are enlarged. {remedy}"
        raise StitchworkError(f"data.size: {self.name} fails on {list(size)} ({failure}). {remedy}")

    def tower(self, start: int = 0, stop: int | None = None) -> Tower:
        return Tower(self.root, self.stages[start:stop])

    def require_stages(self, purpose: str) -> None:
        require(
            len(self.stages) > 1,
            f"{self.name} cannot be cut into stages, which {purpose} needs. "
            "Use it in a SharedTrunk without `branch_at`, or choose another backbone.",
        )

    def stage_of(self, layer: int) -> int:
        """The index of the stage that holds a layer. One past the last layer gives one past the last stage."""
        return self._stage_of[self.layers[layer]] if layer < len(self.layers) else len(self.stages)

    def stage_holding(self, tensor: str) -> int:
        """The index of the stage that holds a parameter or buffer."""
        return self._stage_of.get(tensor.rpartition(".")[0], 0)

    def stage_at(self, depth: float | str, setting: str) -> int:
        """The index of the stage at a name, or at a share of the layers counted from the input."""
        if isinstance(depth, str):
            return self.stage_of(self.layers_in(depth, setting)[0])
        require(0 <= depth <= 1, f"{setting} is a depth from 0 to 1 or a stage's name, but is {depth:g}.")
        return self.stage_of(round(depth * len(self.layers)))

    def modules_before(self, layer: int) -> frozenset[str]:
        paths = list(self._stage_of)
        return frozenset(paths[: paths.index(self.layers[layer])] if layer < len(self.layers) else paths)

    def layers_in(self, name: str, setting: str) -> list[int]:
        """The layers under a name such as `layer4` or `features.denseblock4`. Any unambiguous ending will do."""
        paths = [layer.removeprefix("timm.").split(".") for layer in self.layers]
        known = dict.fromkeys(".".join(path[:depth]) for path in paths for depth in range(1, len(path) + 1))
        matches = [name] if name in known else [path for path in known if path.endswith(f".{name}")]
        if not matches:
            shallow = sorted(known, key=lambda path: path.count("."))
            choices = [*shallow, *(path.partition(".")[2] for path in shallow if "." in path)]
            raise StitchworkError(f"{setting}: {self.name} has no stage {name!r}. {suggest(name, choices)}")
        require(len(matches) == 1, f"{setting}: {name!r} could be any of {abridge(matches, ', ')}. Name one.")
        return [index for index, layer in enumerate(self.layers) if f"{layer}.".startswith(f"timm.{matches[0]}.")]

    def depths(self) -> dict[str, int]:
        """For each parameter, how many of timm's coarse groups lie between it and the output."""
        model = self.root.timm
        matcher = model.group_matcher(coarse=True) if hasattr(model, "group_matcher") else {}  # type: ignore[operator]
        groups = group_parameters(model, matcher, reverse=True)
        last = max(groups.values())
        return {f"timm.{name}": last - group for name, group in groups.items()}
