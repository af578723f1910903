"""Exported files give the checkpoint's answers, without Stitchwork."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from tests.helpers import REPOSITORY, model_settings, read_cells, tiny_config

import stitchwork
from stitchwork.tasks import Regression


def test_the_documented_example_gives_predicts_labels_from_a_moved_file(cli, best, scenes, tmp_path):
    cli("export", "--ckpt_path", best, "--output", "out/model.onnx").succeeded()
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["model.onnx"]
    shutil.move("out/model.onnx", "moved.onnx")
    assert str(REPOSITORY).encode() not in (tmp_path / "moved.onnx").read_bytes()
    photos = [scenes.parent / name for name in read_cells(scenes)["image"][:40]]
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(photos[0]).resize((640, 420)).save("large.jpg", exif=exif)
    photos.append(tmp_path / "large.jpg")
    example = re.search(r"```python\n(# python label.py.*?)```", (REPOSITORY / "docs/shipping.md").read_text(), re.S)[1]
    script = f"{example}\nassert not {{'torch', 'stitchwork'}} & set(sys.modules)"
    printed = subprocess.run([sys.executable, "-c", script, "moved.onnx", *photos], capture_output=True, check=True)
    expected = stitchwork.Predictor(best).predict(photos)
    for line, row in zip(printed.stdout.splitlines(), expected.to_dict("records"), strict=True):
        found = json.loads(line)
        assert found.pop("tilt") == pytest.approx(row["tilt"], abs=1e-3)
        joined = {name: own if isinstance(own, str) else ";".join(own) or "none" for name, own in found.items()}
        assert joined == {name: row[name] for name in ("ink", "underlined", "size", "marks", "coins")}


@pytest.fixture(scope="module")
def stitched(table, tmp_path_factory):
    config = tiny_config(table, tmp_path_factory.mktemp("runs"))
    config["data"]["tasks"] = {
        "relu": {"class_path": "Multiclass", "init_args": {"column": "ink", "temperature": 0.3}},
        "pixels": {"class_path": "Regression", "init_args": {"column": "tilt"}},
    }
    return stitchwork.fit(config | model_settings("CrossStitch", dropout=0.5)) / "best.ckpt"


@pytest.mark.parametrize("suffix", ["onnx", "pt2"])
def test_cross_stitch_exports_calibrated_outputs_under_any_task_names(stitched, suffix):
    file, pixels = stitchwork.export(stitched, f"model.{suffix}"), np.random.default_rng(0).bytes(5 * 32 * 32 * 3)
    pixels = np.frombuffer(pixels, np.uint8).reshape(5, 32, 32, 3).copy()
    if suffix == "onnx":
        session = onnxruntime.InferenceSession(file)
        values = session.run(None, {session.get_inputs()[0].name: pixels})
        found = {output.name: own for output, own in zip(session.get_outputs(), values, strict=True)}
        metadata = session.get_modelmeta().custom_metadata_map
    else:
        metadata = {"stitchwork": ""}
        found = torch.export.load(file, extra_files=metadata).module()(torch.from_numpy(pixels))
    assert json.loads(metadata["stitchwork"])["tasks"]["relu"] == {"classes": ["blue", "green", "red"]}
    with torch.no_grad():
        logits = stitchwork.load_model(stitched)(torch.from_numpy(pixels).permute(0, 3, 1, 2))["relu"]
    np.testing.assert_allclose(found["relu"], (logits / 0.3).softmax(dim=1), atol=1e-4)
    np.testing.assert_allclose(found["pixels"], stitchwork.Predictor(stitched).predict(pixels)["pixels"], atol=1e-3)


@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
def test_fused_layers_export_without_gradients_too(config, tmp_path, suffix):
    folder = stitchwork.fit(config, model_settings(backbone="test_vit"), {"trainer": {"max_steps": 1}})
    with torch.no_grad():
        stitchwork.export(folder / "best.ckpt", tmp_path / f"model{suffix}")
    assert b"mkldnn" not in (tmp_path / f"model{suffix}").read_bytes()


def test_a_fault_in_fusing_is_noticed(best, monkeypatch, tmp_path):
    def forget_the_norm(conv, norm):
        return conv

    monkeypatch.setattr("stitchwork.models.fusing.fuse_conv_bn_eval", forget_the_norm)
    with pytest.raises(stitchwork.StitchworkError, match="differs from the checkpoint"):
        stitchwork.export(best, "model.pt2")
    assert not list(tmp_path.iterdir())


def test_an_export_that_disagrees_with_the_checkpoint_is_not_written(cli, best, monkeypatch, tmp_path):
    monkeypatch.setattr(Regression, "exported", lambda self, outputs: outputs + torch.compiler.is_exporting())
    cli("export", "--ckpt_path", best, "--output", "model.pt2").refused("'tilt'", "not written")
    cli("export", "--ckpt_path", best, "--output", "model.h5").refused("model.h5", ".onnx")
    assert not list(tmp_path.iterdir())
