"""What a comparison keeps of each trained model."""

import math
from typing import Any

import numpy as np

from stitchwork.models import MultiTaskModel
from stitchwork.reports.run_exhibits import sharing_by_depth
from stitchwork.studies.intervals import BLOCKS

RARE_SHARE, MOST_RARE_CLASSES = 0.25, 5
CLASS_METRICS = ("f1", "iou", "ap")

Result = dict[str, Any]


def measure_run(blocks: np.ndarray, model: MultiTaskModel) -> Result:
    """Each task's figures on all validation rows and then without each block, so that no outputs need keeping."""
    tasks = {}
    for task, (rows, outputs, targets) in zip(model.spec.tasks, model.scorer.scored, strict=True):
        whole, own = task.metrics(outputs, targets), blocks[rows.numpy()]
        left_out = [
            whole if (kept := own != block).all() else task.metrics(outputs[kept], targets[kept]) if kept.any() else {}
            for block in range(min(BLOCKS, blocks.max() + 1))
        ]
        rare = _rarest_classes(whole)
        figures = {
            name: [
                float(value) if math.isfinite(value := each.get(name, math.nan)) else None
                for each in (whole, *left_out)
            ]
            for name in ("score", *task.headline, *(own["metric"] for own in rare.values()))
        }
        tasks[task.name] = {"figures": figures, "rare_classes": rare, "blocks": len(np.unique(own)), "rows": len(rows)}
    return {"tasks": tasks, "stitches": _stitches(model)}


def _stitches(model: MultiTaskModel) -> dict[str, list[list[float]]]:
    if not (matrices := sharing_by_depth(model)):
        return {}
    overview, *units = matrices
    return {stage: unit.cells for stage, unit in zip(overview.column_names, units, strict=True)}


def _rarest_classes(figures: dict[str, float]) -> dict[str, dict[str, Any]]:
    supports = {key.removeprefix("support_"): n for key, n in figures.items() if key.startswith("support_") and n > 0}
    count = min(math.ceil(RARE_SHARE * len(supports)), MOST_RARE_CLASSES)
    return {
        name: {"metric": metrics[0], "support": int(supports[name])}
        for name in sorted(supports, key=supports.__getitem__)[:count]
        if (metrics := [f"{kind}_{name}" for kind in CLASS_METRICS if f"{kind}_{name}" in figures])
    }
