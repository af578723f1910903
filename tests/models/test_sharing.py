"""SharedTrunk and CrossStitch, without training."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tests.models.build import SIZE, built, disturb, photos

from stitchwork.models import CrossStitch, SharedTrunk
from stitchwork.models.backbone import create_model
from stitchwork.models.stages import Feature
from stitchwork.models.stitch_unit import StitchUnit


def plain_timm_outputs(model, images):
    """Each task's path through the model, run as an ordinary timm network with its head."""
    outputs = []
    for tower, head in zip(model.towers, model.heads, strict=True):
        network = create_model(model.backbone_name, SIZE, weights=False).eval()
        weights = model.trunk.state_dict() | tower.state_dict()
        network.load_state_dict({key.removeprefix("timm."): value for key, value in weights.items()})
        pixels = (images.contiguous(memory_format=torch.channels_last) - 127.5) / 63.75
        outputs.append(head(network(pixels)))
    return outputs


@pytest.mark.parametrize(("backbone", "unfreeze"), [("test_resnet", 1), ("test_vit", 0.5), ("densenet169", 0.2)])
@torch.no_grad()
def test_identity_units_reproduce_the_independent_networks(backbone, unfreeze):
    model = built(CrossStitch, tasks=3, backbone=backbone, unfreeze=unfreeze, own_share=1.0).eval()
    disturb(model.towers)
    for actual, expected in zip(model(photos()).values(), plain_timm_outputs(model, photos()), strict=True):
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)  # a DenseNet pools in another order


@pytest.mark.parametrize(("backbone", "branch_at"), [("test_resnet", 0), ("densenet121", "denseblock4.denselayer9")])
@torch.no_grad()
def test_branches_are_whole_networks_that_share_their_start(backbone, branch_at):
    model = built(SharedTrunk, backbone=backbone, branch_at=branch_at).eval()
    before = model(photos())
    disturb(model.towers[1])
    after = model(photos())
    assert torch.equal(after["task0"], before["task0"]) and not torch.equal(after["task1"], before["task1"])
    for actual, expected in zip(after.values(), plain_timm_outputs(model, photos()), strict=True):
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)  # a DenseNet pools in another order
    assert model.layout["branch"] == ("features.denseblock4.denselayer9" if branch_at else "conv1.0")


@pytest.mark.parametrize(("cls", "settings"), [(CrossStitch, {}), (SharedTrunk, {"branch_at": 0})])
def test_frozen_stages_run_once_for_all_towers(cls, settings):
    model = built(cls, tasks=3, unfreeze="layer3", **settings)
    calls = []
    for name, module in model.named_modules():
        if name.endswith(("layer2.0", "layer3.0")):
            module.register_forward_hook(lambda _m, _i, output, name=name: calls.append((name, output.requires_grad)))
    model(photos())
    assert calls == [("trunk.timm.layer2.0", False), *((f"towers.{i}.timm.layer3.0", True) for i in range(3))]


def test_every_unit_carries_each_tasks_gradient_into_the_other_towers():
    model = disturb(built(CrossStitch, backbone="densenet121", unfreeze=0.2))
    model(photos())["task0"].square().sum().backward()
    assert len(model.units) == 4
    assert all(unit.weight.grad[0].abs().amax(dim=1).min() > 0 for unit in model.units)
    assert all(p.grad.abs().sum() > 0 for p in model.towers[1].parameters() if p.requires_grad)
    # Within the dense block, a unit mixes only the 32 channels of each layer since the last unit.
    assert sum(unit.weight.shape[2] for unit in model.units[:3]) < 32 * 16


def test_units_go_after_the_named_stages():
    model = built(CrossStitch, stitches=["layer3", "layer1"], stitch_per="layer")
    assert model.layout["stitches"] == ["layer1.0", "layer3.0"]
    assert [tuple(unit.weight.shape) for unit in model.units] == [(2, 2, 1)] * 2
    assert model.sharing_figures()["stitch/layer1.0/task0_from_task1"] == pytest.approx(0.1)


@given(st.integers(1, 6), st.floats(0, 1), st.booleans(), st.sampled_from([1, 3]))
def test_a_unit_starts_convex_and_mixes_as_the_paper_says(towers, own_share, per_channel, axis):
    shape = (2, 3, 4, 5)
    unit = StitchUnit([Feature(1, shape, axis, 0)], towers, own_share, per_channel)
    assert (unit.weight >= 0).all()
    torch.testing.assert_close(unit.weight.sum(dim=1), torch.ones(towers, shape[axis] if per_channel else 1))
    assert unit.weight[0, 0, 0].item() == pytest.approx(own_share if towers > 1 else 1, abs=1e-6)

    torch.manual_seed(0)
    unit.weight.data.normal_()
    inputs = torch.randn(towers, *shape)
    mixed = unit([("passed on", own) for own in inputs])
    formula = "ijc,jnchw->inchw" if axis == 1 else "ijc,jnhwc->inhwc"
    expected = torch.einsum(formula, unit.weight.expand(-1, -1, shape[axis]), inputs)
    torch.testing.assert_close(torch.stack([state[1] for state in mixed]), expected)
    assert {state[0] for state in mixed} == {"passed on"}


def test_dense_layers_have_the_asked_widths():
    model = built(SharedTrunk, shared_layers=[64, 32], head_layers=[8])
    linear = [m for part in (model.shared, model.heads[0]) for m in part if isinstance(m, torch.nn.Linear)]
    assert [layer.out_features for layer in linear] == [64, 32, 8, 3]
    assert model(photos())["task0"].shape == (4, 3)


@torch.no_grad()
def test_what_a_backbone_keeps_for_eval_mode_is_forgotten_when_it_trains():
    model = built(SharedTrunk, backbone="tiny_vit_5m_224", size=(64, 64)).eval()
    before = model(photos(size=(64, 64)))["task0"]
    for name, parameter in model.train().named_parameters():
        if name.endswith("attention_biases"):
            parameter.normal_(std=5)
    assert not torch.equal(model.eval()(photos(size=(64, 64)))["task0"], before)
