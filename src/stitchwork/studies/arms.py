"""The ways of training that `compare` sets side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, Literal

from stitchwork.errors import StitchworkError, require
from stitchwork.models import MultiTaskModel
from stitchwork.problems import notice
from stitchwork.studies.changes import changed, dotted, require_same_rows
from stitchwork.studies.costs import Estimate, cost_in_use, estimate_training
from stitchwork.studies.rows import prepare_rows
from stitchwork.studies.study import Study
from stitchwork.training.config import Config
from stitchwork.training.prepare import build

ALONE, SHARED, STITCHED, WARM = "alone", "shared", "cross-stitch", "warm cross-stitch"
MOST_DEPTHS = 20

Kind = Literal["alone", "shared", "branch", "stitched", "warm", "variant", "pair"]


@dataclass
class Arm:
    name: str
    kind: Kind
    config: Config  # of one model for all tasks, as best.yaml would hold it
    depth: float  # the share of the backbone's layers that the tasks have in common
    cost: dict[str, float]
    estimate: Estimate
    resolved: dict[str, Any]  # the model's `resolved_settings`, which a warm start must not change
    parts: list[tuple[str, ...]] = field(default_factory=lambda: [()])  # the tasks of each network; none means all

    @property
    def balancing(self) -> str | None:
        """The config's own stays on wherever tasks train together, since that is how the user would train them."""
        return self.config["model"].get("init_args", {}).get("balancing")


def plan_arms(
    study: Study,
    config: Config,
    depths: int | Sequence[float | str],
    cross_stitch: bool,
    pairs: bool,
    balancing: Sequence[str],
    variants: dict[str, dict[str, Any]],
) -> list[Arm]:
    """Builds each arm's model once, so that a setting that cannot work is refused before any training."""

    def arm(name: str, kind: Kind, base: Config, changes: dict[str, Any]) -> Arm:
        try:
            require_same_rows(base, changes)
            own = changed(base, changes) if changes else base
            data, model = prepare_rows(own, study.pool.rows)
            build(model, data, own)
        except StitchworkError as error:
            raise StitchworkError(f"The arm {name!r}: {error}") from error
        depth, cost = _depth(model), cost_in_use(model, data, study.device)
        estimate = estimate_training(model, data, own, study.device, study.ranks)
        return Arm(name, kind, own, depth, cost, estimate, model.resolved_settings())

    tasks, settings = list(config["data"]["tasks"]), config["model"].get("init_args", {})
    shared = arm(SHARED, "shared", config, {"model.class_path": "SharedTrunk", "model.branch_at": None})
    # Tasks that have parted keep the shared dense layers, each as its own.
    dense = [*(settings.get("shared_layers") or []), *(settings.get("head_layers") or [])]
    parted = {"model.shared_layers": None, "model.head_layers": dense or None}
    unbalanced = {"model.balancing": None, "model.balancing_args": None}
    weighted = [name for name, own in config["data"]["tasks"].items() if own.get("init_args", {}).get("weight", 1) != 1]
    unweighted = {f"data.tasks.{name}.weight": 1.0 for name in weighted}  # alone, a weight only slows a task down
    alone = arm(ALONE, "alone", shared.config, parted | unbalanced | unweighted | {"model.branch_at": 0.0})
    require(
        alone.depth < 1 or settings.get("shared_layers"),
        "The whole backbone is frozen, so the tasks learn nothing together. Raise `unfreeze`.",
    )
    arms = [replace(alone, estimate=shared.estimate, parts=[(task,) for task in tasks])]

    for depth in _depths(depths, alone.depth, settings.get("branch_at")):
        branch = arm(f"branch at {depth}", "branch", shared.config, parted | {"model.branch_at": depth})
        if not isinstance(depth, str):  # it has moved to the start of a stage
            branch.name = f"branch at {branch.depth:.2f}"
        if same := next((own for own in (*arms, shared) if own.depth == branch.depth or own.name == branch.name), None):
            if not isinstance(depths, int):
                notice(
                    f"The depth {depth} is left out, as it parts the tasks at the same place as the arm {same.name!r}."
                )
        else:
            arms.append(branch)
    arms = [*sorted(arms, key=lambda own: own.depth), shared]

    if cross_stitch and alone.depth < 1:
        stitched = arm(
            STITCHED, "stitched", config, {"model.class_path": "CrossStitch", "model.head_layers": dense or None}
        )
        arms += [stitched, replace(stitched, name=WARM, kind="warm")]
    if config["model"]["class_path"] not in ("SharedTrunk", "CrossStitch"):
        arms.append(arm(config["model"]["class_path"], "variant", config, {}))
    for method in dict.fromkeys(balancing):
        balanced = arm(f"{SHARED} + {method}", "variant", shared.config, unbalanced | {"model.balancing": method})
        if balanced.config == shared.config:
            notice(f"The arm {balanced.name!r} is left out, as the config's `balancing` makes {SHARED!r} just that.")
        else:
            arms.append(balanced)
    for name, changes in variants.items():
        require(name not in [own.name for own in arms], f"arms: the name {name!r} is taken. Choose another.")
        arms.append(arm(name, "variant", config, dotted(changes, config)))
    if pairs and len(tasks) > 2:
        arms += [replace(shared, name=" + ".join(two), kind="pair", parts=[two]) for two in combinations(tasks, 2)]
    return arms


def _depths(asked: int | Sequence[float | str], frozen: float, configured: float | str | None) -> Iterator[float | str]:
    count = asked if isinstance(asked, int) else len(asked)
    require(0 <= count <= MOST_DEPTHS, f"depths must ask for 0 to {MOST_DEPTHS} branches, not {count}.")
    if configured is not None:
        yield configured
    if isinstance(asked, int):
        yield from (round(frozen + (1 - frozen) * (place + 1) / (count + 1), 2) for place in range(count))
    else:
        yield from asked


def _depth(model: MultiTaskModel) -> float:
    in_trunk = sum(any(True for _ in module.parameters(recurse=False)) for module in model.trunk.modules())
    return min(in_trunk / len(model.plan.layers), 1.0)
