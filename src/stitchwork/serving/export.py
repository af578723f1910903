"""The `export` command."""

import contextlib
import io
import json
import logging
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from stitchwork.errors import StitchworkError, first_line, require
from stitchwork.files import atomic_write
from stitchwork.models import MultiTaskModel
from stitchwork.models.loading import load_model
from stitchwork.reports.console import say
from stitchwork.serving.predictor import Predictor

METADATA_KEY = "stitchwork"
CHECKED_BATCH_SIZES = (1, 3)
TOLERANCE = 1e-3  # of an output's largest value

Run = Callable[[Tensor], dict[str, Any]]


class _Deployed(nn.Module):
    """From uint8 RGB shaped (rows, height, width, 3), as Pillow gives it, to each task's final output."""

    def __init__(self, model: MultiTaskModel) -> None:
        super().__init__()
        self.model = model
        self.eval()

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        return self._final_outputs(pixels.permute(0, 3, 1, 2).float())

    def _final_outputs(self, inputs: Tensor) -> dict[str, Tensor]:
        outputs, spec = self.model(inputs), self.model.spec
        size = spec.preprocessing.size
        return {task.name: task.exported(task.at_input_size(outputs[task.name], size)) for task in spec.tasks}

    def probe(self, rows: int) -> Tensor:
        """Smooth random colours, which stir a network more as photos do than white noise would."""
        coarse = 255 * torch.rand(rows, 3, 6, 6, generator=torch.Generator().manual_seed(rows))
        smooth = interpolate(coarse, self.model.spec.preprocessing.size, mode="bilinear")
        return smooth.to(torch.uint8).permute(0, 2, 3, 1).contiguous()

    def describe_input(self) -> dict[str, Any]:
        preprocessing = self.model.spec.preprocessing
        return {"images": {**asdict(preprocessing), "fill": preprocessing.fill}}


class _DeployedOnNumbers(_Deployed):
    """From float32 shaped (rows, columns), in the table's own units."""

    def forward(self, numbers: Tensor) -> dict[str, Tensor]:
        return self._final_outputs(numbers)

    def probe(self, rows: int) -> Tensor:
        mean, scale = self.model.normalise.buffers()
        noise = torch.randn(rows, len(mean), generator=torch.Generator().manual_seed(rows))
        return mean + noise / scale.where(scale > 0, 1.0)

    def describe_input(self) -> dict[str, Any]:
        return {"features": self.model.spec.features.columns}  # type: ignore[union-attr]


def export(ckpt_path: str | Path, output: str | Path = "model.onnx", plugins: Sequence[str] = ()) -> Path:
    """Write a checkpoint's model as one ONNX file or torch.export program, checked against the checkpoint."""
    output = Path(output)
    convert = {".onnx": _as_onnx, ".pt2": _as_program}.get(output.suffix.lower())
    if convert is None:
        raise StitchworkError(f"--output: {output} must end in .onnx or, for torch.export, in .pt2.")
    require(
        convert is _as_program or all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))),
        "ONNX export needs more packages: pip install onnx onnxruntime onnxscript.",
    )
    predictor = Predictor(ckpt_path, plugins=plugins)
    deploy = _DeployedOnNumbers if predictor.features else _Deployed
    deployed = deploy(predictor.model)
    metadata = deployed.describe_input() | {"tasks": {task.name: task.export_metadata() for task in predictor.tasks}}
    predictor.model.to(memory_format=torch.contiguous_format).requires_grad_(False)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            program = torch.export.export(
                deployed, (deployed.probe(2),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)
            )
            content, run = convert(program, metadata)
    except Exception as error:  # the tracer and the converter raise many kinds, from any backbone's or task's code
        reason = first_line(error.__cause__ or error)
        raise StitchworkError(
            f"{predictor.model.backbone_name} with these tasks cannot be exported as {output.suffix} ({reason}). "
            "Try the other of .onnx and .pt2, or serve the checkpoint with stitchwork.Predictor."
        ) from error
    difference = _check(run, deploy(load_model(ckpt_path)))  # as it was trained, whereas the Predictor's is fused
    with atomic_write(output) as file:
        file.write(content)
    say(f"{output} ({len(content) / 1e6:.1f} MB) agrees with the checkpoint to {difference:.0e}.")
    return output


def _as_onnx(program: torch.export.ExportedProgram, metadata: dict[str, Any]) -> tuple[bytes, Run]:
    import onnxruntime
    from onnxscript import ir

    for library in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.ERROR)
    converted = torch.onnx.export(program, verbose=False)
    assert converted is not None
    graph, names = converted.model.graph, list(metadata["tasks"])
    # All values share one namespace, in which a task may well be called `mean` or `view`.
    for node in graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    for value in [*graph.inputs, *graph.initializers.values(), *(v for n in graph.all_nodes() for v in n.outputs)]:
        if value.name in names:
            value.name = f"stitchwork.{value.name}"
    for value, name in zip(graph.outputs, names, strict=True):
        value.name = name
    for value in (*graph.inputs, *graph.outputs):
        value.shape = ir.Shape(["batch", *value.shape[1:]])  # type: ignore[index]
    converted.model.metadata_props[METADATA_KEY] = json.dumps(metadata)
    content = converted.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    feed = session.get_inputs()[0].name
    return content, lambda pixels: dict(zip(names, session.run(names, {feed: pixels.numpy()}), strict=True))


def _as_program(program: torch.export.ExportedProgram, metadata: dict[str, Any]) -> tuple[bytes, Run]:
    torch.export.save(program, content := io.BytesIO(), extra_files={METADATA_KEY: json.dumps(metadata)})
    return content.getvalue(), torch.export.load(io.BytesIO(content.getvalue())).module()


@torch.no_grad()
def _check(run: Run, reference: _Deployed) -> float:
    """The largest relative difference of any named output from the checkpoint's. Refuses one that matters."""
    differences = []
    for rows in CHECKED_BATCH_SIZES:
        found = run(inputs := reference.probe(rows))
        for name, expected in reference(inputs).items():
            ours, theirs = expected.double().numpy(), np.asarray(found[name])
            gap = np.abs(ours - theirs).max() if ours.shape == theirs.shape else np.inf
            differences.append(gap / max(np.abs(ours).max(), 1.0))
            require(
                differences[-1] <= TOLERANCE,
                f"The exported model differs from the checkpoint in task {name!r} by {differences[-1]:.2g}, "
                "so it was not written. Try the other of .onnx and .pt2.",
            )
    return max(differences)
