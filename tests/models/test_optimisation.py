"""Freezing, rates and schedules, as `fit` applies them."""

import re

import lightning as L
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tests.helpers import model_settings, read_cells, read_weights
from tests.models.build import built

import stitchwork
from stitchwork.models import CrossStitch, SharedTrunk
from stitchwork.models.schedules import Schedule
from stitchwork.reports.history import read_history


class Snapshots(L.Callback):
    """The weights before every step, and each module's mode in it."""

    def __init__(self):
        Snapshots.weights, Snapshots.modes, Snapshots.optimizer = [], [], None

    def on_before_optimizer_step(self, trainer, model, optimizer):
        Snapshots.weights.append({key: value.cpu().clone() for key, value in model.state_dict().items()})
        Snapshots.modes.append({name: module.training for name, module in model.named_modules()})
        Snapshots.optimizer = optimizer


WATCHED = {"trainer": {"callbacks": [{"class_path": f"{__name__}.Snapshots"}]}}


def changed(before, after):
    return {key for key in before if not torch.equal(before[key], after[key])}


@pytest.mark.parametrize("cls", ["SharedTrunk", "CrossStitch"])
def test_frozen_layers_and_their_statistics_stay_bit_for_bit(config, cls):
    settings = model_settings(cls, unfreeze="layer3.0.conv2", weight_decay=0.5)
    folder = stitchwork.fit(config, settings, WATCHED, {"average_weights": 0.9})
    start = built(SharedTrunk).trunk.state_dict()
    first_trainable = list(start).index("timm.layer3.0.conv2.weight")
    for name in ("best.ckpt", "last.ckpt"):
        saved = {key[key.index("timm") :]: v for key, v in read_weights(folder / name).items() if "timm" in key}
        assert changed(start, saved) == set(list(start)[first_trainable:])
    for modes in (Snapshots.modes[0], Snapshots.modes[-1]):
        norms = {name[name.index("timm") :]: mode for name, mode in modes.items() if ".bn" in name}
        assert (norms["timm.bn1"], norms["timm.layer3.0.bn1"], norms["timm.layer3.0.bn2"]) == (False, False, True)
        assert modes["heads.0.0"]


def test_gradual_unfreezing_follows_the_epochs(cli, config):
    settings = model_settings(unfreeze={1: "layer4", 2: 1.0})
    said = cli("fit", config, settings, WATCHED, "--trainer.max_epochs=3").succeeded().out
    assert re.search(r"backbone: 0 of (\d+) layers train\n.*\n.*after 2 epochs, \1 of \1 layers train", said)
    moved = [changed(Snapshots.weights[6 * epoch], Snapshots.weights[6 * epoch + 5]) for epoch in range(3)]
    stages = [{key.split(".")[2] for key in keys if key.startswith("trunk")} for keys in moved]
    assert stages == [set(), {"layer4"}, {"conv1", "bn1", "layer1", "layer2", "layer3", "layer4"}]


def test_a_share_counts_layers_from_the_output():
    model = built(SharedTrunk, backbone="densenet169", unfreeze=0.2)
    layers = [own for module in model.trunk.modules() if (own := list(module.parameters(recurse=False)))]
    assert len(layers) == 337
    assert sum(own[0].requires_grad for own in layers) == 67
    assert model.plan.describe() == ["67 of 337 layers train, from features.denseblock4.denselayer16.norm2 on"]


def test_rates_fall_by_coarse_stage_and_units_have_their_own_without_decay():
    model = built(CrossStitch, backbone="densenet121", layer_decay=0.5, stitch_lr_ratio=7, weight_decay=0.1)
    group_of = {p: group for group in model.groups() for p in group["params"]}
    assert sum(len(group["params"]) for group in model.groups()) == len(group_of) == len(list(model.parameters()))
    features = model.towers[1].timm.features
    layers = [model.heads[0][-1], features.norm5, features.denseblock4.denselayer1.conv1, features.conv0]
    assert [group_of[layer.weight]["ratio"] for layer in layers] == [1, 0.5, 0.25, 0.5**6]
    assert [group_of[layer.weight]["weight_decay"] for layer in layers] == [0.1, 0, 0.1, 0.1]
    assert {(group_of[unit.weight]["ratio"], group_of[unit.weight]["weight_decay"]) for unit in model.units} == {(7, 0)}


@pytest.mark.parametrize(
    ("optimizer", "arguments", "schedule", "kind", "expected"),
    [
        ("radam", {}, "one_cycle", "RAdam", {"decoupled_weight_decay": True}),
        ("adam", {"amsgrad": True}, "step", "Adam", {"amsgrad": True}),
        ("sgd", {"nesterov": True}, "cyclical", "SGD", {"momentum": 0.9, "nesterov": True}),
        ("torch.optim.RMSprop", {"alpha": 0.9}, "plateau", "RMSprop", {"alpha": 0.9}),
    ],
)
def test_optimisers_and_schedules_reach_the_logged_rates(config, optimizer, arguments, schedule, kind, expected):
    settings = model_settings(optimizer=optimizer, optimizer_args=arguments, schedule=schedule, lr=0.01, warmup=0.2)
    options = {"trainer": {"log_every_n_steps": 1, "gradient_clip_val": 1.0, "accumulate_grad_batches": 2}}
    rows = [row for row in read_history(stitchwork.fit(config, settings, WATCHED, options)) if "lr/heads" in row]
    assert type(Snapshots.optimizer).__name__ == kind
    assert expected.items() <= Snapshots.optimizer.defaults.items()
    course = [0.01 * Schedule(schedule, 0.2, 3, 0.1).factor(step, 12, 6) for step in range(12)]
    assert [row["lr/heads"] for row in rows] == pytest.approx(course)
    assert [row["lr/backbone_2"] for row in rows] == pytest.approx([0.64 * rate for rate in course])


def course(name, warmup=0.0, total=100):
    return np.array([Schedule(name, warmup, 2, 0.1).factor(step, total, 10) for step in range(total)])


def test_schedules_have_their_shapes():
    assert course("cosine")[[0, 50]] == pytest.approx([1, 0.5])
    assert course("constant", warmup=0.04)[:6] == pytest.approx([0.2, 0.4, 0.6, 0.8, 1, 1])
    assert course("step")[[19, 20, 40]] == pytest.approx([1, 0.1, 0.01])
    assert course("cyclical")[[0, 5, 10, 20, 30]] == pytest.approx([0.1, 0.55, 1, 0.1, 1])
    assert course("one_cycle")[[0, 30, 65]] == pytest.approx([0.04, 1, 0.5])
    plateau, factors = Schedule("plateau", 0, 2, 0.1), []
    for score in (0.5, 0.4, 0.6, 0.6, 0.5, 0.5, 0.5):
        plateau.observe(score)
        factors.append(plateau.factor(0, 100, 10))
    assert factors == pytest.approx([1, 1, 1, 1, 0.1, 0.1, 0.01])


@given(st.sampled_from(["cosine", "one_cycle", "step", "cyclical"]), st.floats(0, 0.99), st.integers(1, 200))
def test_no_step_is_wasted_or_above_the_peak(name, warmup, total):
    factors = course(name, warmup, total)
    assert (factors > 0).all() and (factors <= 1).all()


def test_a_head_stays_still_in_steps_without_its_labels(config, own_table):
    cells = read_cells(own_table).assign(split=["train"] * 96 + ["val"] * 24, rare="")
    cells.loc[[0, 1], "rare"] = ["x", "y"]
    cells.to_csv(own_table, index=False)
    data = {"table": str(own_table), "tasks": {"rare": "Multiclass", "tilt": "Regression"}}
    stitchwork.fit(config, {"data": data}, WATCHED)
    steps = [changed(*pair) for pair in zip(Snapshots.weights, Snapshots.weights[1:], strict=False)]
    assert 1 <= sum("heads.0.1.weight" in keys for keys in steps) <= 4
    assert all("heads.1.1.weight" in keys for keys in steps)


def test_averaged_weights_are_the_moving_average_of_the_steps(config):
    folder = stitchwork.fit(config, WATCHED, {"average_weights": 0.5})
    saved, key = torch.load(folder / "last.ckpt", weights_only=True, map_location="cpu"), "heads.0.1.weight"
    average, *later = [*(weights[key] for weights in Snapshots.weights[1:]), saved["current_model_state"][key]]
    for count, weights in enumerate(later, 1):
        average = average + (weights - average) * max(0.5, 9 / (10 + count))
    torch.testing.assert_close(saved["state_dict"][key], average)


@pytest.mark.parametrize(
    ("settings", "rate"),
    [
        ({}, 1e-3),
        ({"backbone": "test_vit"}, 1e-3),
        ({"backbone": "test_vit", "pretrained": False, "weights": "own.safetensors"}, 1e-3),
        ({"backbone": "test_vit", "pretrained": False}, 3e-3),
        ({"backbone": "test_vit", "unfreeze": 0.0}, 3e-3),
        ({"backbone": "test_vit", "lr": 0.02}, 0.02),
        ({"backbone": "densenet121"}, 3e-3),
        ({"backbone": "dense"}, 3e-3),
    ],
)
def test_the_default_rate_is_lower_for_pretrained_layers_without_batch_norms(settings, rate):
    model = SharedTrunk(**settings)
    assert model.hparams["lr"] == rate
    assert (f"lr: {rate:g}, by default" in model.notes) == ("lr" not in settings)


def test_a_default_rate_and_the_number_it_stands_for_are_one_run(config):
    folder = stitchwork.fit(config, {"trainer": {"max_epochs": 1}})
    assert stitchwork.load_model(folder / "best.ckpt").hparams["lr"] == 3e-3
    assert stitchwork.fit(config, model_settings(lr=1e-3)) != folder
    assert stitchwork.fit(config, model_settings(lr=3e-3)) == folder
