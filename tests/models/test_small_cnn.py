import pytest
import timm
import torch
from tests.helpers import model_settings
from tests.models.build import built, disturb, photos

import stitchwork
from stitchwork.errors import StitchworkError
from stitchwork.models import CrossStitch, SharedTrunk
from stitchwork.models.loading import model_from_checkpoint

ARGUMENTS = {"kernel_size": 4, "width": 5, "depth": 3, "dense": 7}


@pytest.mark.parametrize(
    ("cls", "settings"), [(SharedTrunk, {}), (SharedTrunk, {"branch_at": "blocks.2"}), (CrossStitch, {})]
)
def test_it_trains_whole_by_default_and_comes_back_from_a_checkpoint(cls, settings):
    model = disturb(built(cls, backbone="small_cnn", pretrained=True, backbone_args=ARGUMENTS, **settings))
    sum(output.square().sum() for output in model(photos()).values()).backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    assert "no published weights" in "".join(model.describe())
    shapes = {name.partition("timm.")[2]: tuple(value.shape) for name, value in model.named_parameters()}
    assert (shapes["blocks.2.conv.weight"], shapes["dense.weight"]) == ((20, 10, 4, 4), (7, 20))

    checkpoint = {"hyper_parameters": dict(model.hparams), "state_dict": model.state_dict()}
    model.on_save_checkpoint(checkpoint)
    torch.testing.assert_close(model_from_checkpoint(checkpoint).eval()(photos()), model.eval()(photos()))


def test_it_fits_and_exports(config):
    config["model"] = {"class_path": "CrossStitch", "init_args": {"backbone": "small_cnn", "backbone_args": ARGUMENTS}}
    best = stitchwork.fit(config, {"trainer": {"max_epochs": 1}}) / "best.ckpt"
    assert stitchwork.export(best, "model.pt2").exists()  # only written if it gives the checkpoint's answers


def test_an_image_may_be_smaller_than_the_blocks_would_halve():
    model = built(SharedTrunk, backbone="small_cnn", size=(8, 8), backbone_args={"depth": 5})
    assert model(photos(size=(8, 8)))["task0"].shape == (4, 3)


def test_its_weights_can_come_from_a_file():
    saved = timm.create_model("small_cnn").state_dict()
    torch.save(saved, "w.pth")
    loaded = built(SharedTrunk, backbone="small_cnn", seed=5, weights="w.pth").trunk.state_dict()
    torch.testing.assert_close(loaded, {f"timm.{key}": value for key, value in saved.items()})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone_args": {"kernel": 3}}, "no 'kernel'. Did you mean 'kernel_size'"),
        ({"backbone_args": {"dropout": 0.1}}, "Set `dropout` beside"),
        ({"backbone_args": {"width": 0}}, "width must be a whole number from 1 to 256, but is 0"),
        ({"backbone_args": {"dense": [64]}}, r"dense must be a whole number .* \[64\]"),
        ({"drop_path": 0.1}, "no stochastic depth"),
    ],
)
def test_bad_arguments_are_named(settings, message):
    with pytest.raises(StitchworkError, match=message):
        built(SharedTrunk, backbone="small_cnn", **settings)


@timm.models.register_model
def net_with_its_own_weights(pretrained=False, **_):
    model = timm.create_model("small_cnn")
    torch.nn.init.normal_(model.blocks[0].conv.weight, generator=torch.Generator().manual_seed(0))
    return model


@timm.models.register_model
def net_that_loads_nothing(pretrained=False, **_):
    model = timm.create_model("small_cnn")
    torch.nn.init.zeros_(model.dense.weight)  # as a class token or a layer's scale starts
    return model


def test_only_a_backbone_that_declares_no_weights_is_taken_to_have_none():
    assert not SharedTrunk(backbone="resnet200").backbone_weights
    assert SharedTrunk(backbone="resnet18").backbone_weights
    assert SharedTrunk(backbone="net_with_its_own_weights").backbone_weights


@pytest.mark.parametrize("command", [stitchwork.check, stitchwork.fit])
@pytest.mark.parametrize("unfreeze", [None, 0.2])
def test_random_layers_are_not_frozen_as_if_pretrained(config, command, unfreeze):
    with pytest.raises(StitchworkError, match=r"loads no weights.*pretrained: false"):
        command(config, model_settings(backbone="net_that_loads_nothing", pretrained=True, unfreeze=unfreeze))


def test_a_backbone_that_loads_weights_itself_is_partly_frozen():
    assert built(SharedTrunk, backbone="net_with_its_own_weights", pretrained=True).trunk.frozen
