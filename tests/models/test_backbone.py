import pytest
import timm
import torch
from safetensors.torch import save_file
from tests.models.build import built, disturb, photos
from torch import nn

from stitchwork.errors import StitchworkError
from stitchwork.models import CrossStitch, SharedTrunk
from stitchwork.models.backbone import Backbone, create_model

FAMILIES = [
    *("densenet121", "test_resnet", "test_convnext", "test_efficientnet", "mobilenetv3_small_050", "regnety_002"),
    *("mobilenetv4_conv_small_035", "ghostnet_050", "test_nfnet", "test_byobnet", "hrnet_w18_small", "dla46_c"),
    *("test_vit", "deit_tiny_distilled_patch16_224", "eva02_tiny_patch14_224", "swin_tiny_patch4_window7_224"),
    *("maxvit_pico_rw_256", "tiny_vit_5m_224", "pvt_v2_b0", "poolformerv2_s12", "test_mambaout"),
]
SIZES = {"maxvit_pico_rw_256": (64, 64), "eva02_tiny_patch14_224": (56, 56)}


@pytest.mark.parametrize("name", FAMILIES)
@torch.no_grad()
def test_stages_give_the_backbones_own_output_and_hold_each_weight_once(name):
    size = SIZES.get(name, (64, 96))
    stochastic_depth = 0.0 if name.startswith(("densenet", "ghostnet", "hrnet", "dla")) else 0.5
    model = disturb(create_model(name, size, weights=False, drop_path=stochastic_depth))
    backbone = Backbone(name, model, size)
    assert len(backbone.stages) >= 5
    towers = [backbone.tower(index, index + 1) for index in range(len(backbone.stages))]
    held = [key for tower in towers for key in tower.state_dict()]
    assert sorted(held) == sorted(f"timm.{key}" for key in model.state_dict())

    images = torch.randn(4, 3, *size)
    for training in (False, True):
        torch.manual_seed(0)
        expected = model.train(training)(images)
        torch.manual_seed(0)
        state = (images,)
        for tower, stage in zip(towers, backbone.stages, strict=True):
            state = tower.train(training)(state)
            assert all(state[feature.slot].shape[1:] == feature.shape[1:] for feature in stage.features)
        torch.testing.assert_close(state[0], expected)
        assert expected.shape == (4, backbone.width)


@pytest.mark.parametrize(
    ("name", "stage", "channels"),
    [("test_resnet", "layer2.0", 48), ("test_mambaout", "stages.0.blocks.0", 16), ("test_vit", "blocks.0", 64)],
)
def test_channels_are_found_first_last_and_in_tokens(name, stage, channels):
    stages = Backbone(name, create_model(name, (64, 96), weights=False), (64, 96)).stages
    assert [feature.channels for own in stages if own.name == stage for feature in own.features] == [channels]


class Moody(nn.Module):
    """Branches on its data, which no trace can follow."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 6, 3)

    def forward(self, images):
        hidden = self.first(images)
        return self.second(hidden if hidden.sum() > 0 else -hidden).mean((2, 3))


@timm.models.register_model
def moody_net(pretrained=False, **_):
    return Moody()


def test_a_backbone_that_cannot_be_cut_is_a_plain_trunk_and_otherwise_refused():
    model = built(SharedTrunk, backbone="moody_net", unfreeze=0.5)
    assert model(photos())["task1"].shape == (4, 3)
    assert [name for name, p in model.trunk.named_parameters() if p.requires_grad] == [
        "timm.second.weight",
        "timm.second.bias",
    ]
    for cls, settings in ((CrossStitch, {}), (SharedTrunk, {"branch_at": 0.5})):
        with pytest.raises(StitchworkError, match="moody_net cannot be cut"):
            built(cls, backbone="moody_net", **settings)


@pytest.mark.parametrize(("name", "file"), [("test_resnet", "w.pth"), ("test_vit", "w.safetensors")])
def test_weights_come_from_a_local_file_without_its_classifier(name, file):
    saved = disturb(timm.create_model(name)).state_dict()
    save_file(saved, file) if file.endswith("safetensors") else torch.save(saved, file)
    loaded = built(SharedTrunk, backbone=name, size=(160, 160), pretrained=True, weights=file).trunk.state_dict()
    assert len(loaded) == len(saved) - 2
    assert all(torch.equal(value, saved[key.removeprefix("timm.")]) for key, value in loaded.items())


def test_a_size_too_small_for_convnext_is_refused_with_the_least_that_works():
    model = create_model("test_convnext", (28, 28), weights=False)
    with pytest.raises(StitchworkError, match="sides of 32 or more"):
        Backbone("test_convnext", model, (28, 28))
    assert len(Backbone("test_convnext", model, (32, 32)).stages) > 1
