"""Balancing inside real trainings."""

import json
import signal
import sys
from pathlib import Path

import lightning as L
import pytest
import torch
from lightning.pytorch.plugins import MixedPrecision
from tests.forked import fork_ranks
from tests.helpers import TASKS, model_settings, read_weights, wait_for
from tests.training.balanced import network, parts, train
from tests.training.probes import using
from torch.nn.functional import cosine_similarity
from torch.testing import assert_close

import stitchwork
from stitchwork.errors import NonFiniteLoss, StitchworkError
from stitchwork.models.balancing.catalogue import METHODS
from stitchwork.models.balancing.gradients import flatten
from stitchwork.models.balancing.learnt import Famo
from stitchwork.models.checkpoint import read_checkpoint
from stitchwork.reports.history import read_history
from stitchwork.tasks import Multiclass, Regression

KINDS = ["uncertainty", "famo", "gradnorm", "upgrad"]  # one for each way in which a step is computed


def first_step_by_hand(model):
    """Each task's gradient by name, under its own weight."""
    losses = model.double().task_losses(next(iter(parts(model))))
    names, parameters = zip(*model.named_parameters(), strict=True)
    return [
        dict(
            zip(
                names, torch.autograd.grad(t.weight * loss, parameters, None, True, materialize_grads=True), strict=True
            )
        )
        for t, loss in zip(model.spec.tasks, losses, strict=True)
    ]


@pytest.mark.parametrize(
    ("name", "stitched"), [("uncertainty", True), ("famo", False), ("mgda", False), ("mgda", True)]
)
def test_the_logged_weights_and_cosines_are_those_of_the_step(name, stitched):
    by_task = first_step_by_hand(network(stitched))
    model = network(stitched, balancing=name, log_cosines=True)
    gradients, _, figures = train(model, max_epochs=1)
    weights = [figures[0][f"weight/{task.name}"] / task.weight for task in model.spec.tasks]
    assert weights != [1, 1, 1]
    shared = [key for key in by_task[0] if not key.startswith("heads" if stitched else ("heads", "towers"))]
    for key, found in gradients[0].items():
        factors = [1, 1, 1] if name == "mgda" and key not in shared else weights
        assert_close(found, sum(factor * own[key] for factor, own in zip(factors, by_task, strict=True)))
    first, _, third = (flatten([own[key] for key in shared]) for own in by_task)
    assert figures[0]["cosine/task0/task2"] == pytest.approx(cosine_similarity(first, third, dim=0).item())
    assert not [key for key in (*gradients[1], *figures[1]) if "heads.2" in key or "task2" in key]  # it has no label


def test_logging_cosines_leaves_the_training_as_it_was():
    options = {"precision": "32-true", "accumulate_grad_batches": 2}
    *plain, _ = train(network(dropout=0.3), **options)
    *watched, figures = train(network(dropout=0.3, balancing="Fixed", log_cosines=True), **options)
    assert_close(watched, plain, rtol=0, atol=0)
    assert figures[0]["weight/task1"] == 0.5 and -1 < figures[0]["cosine/task0/task1"] < 1


def test_every_method_gives_one_devices_result_on_two_ranks_and_with_accumulation():
    # Batch statistics are shared between ranks but not between accumulated parts, so there those layers are frozen.
    unfreezing = {"unfreeze": {0: 0, 1: "dense"}, "stitched": True}
    cases = [({"balancing": name, "stitched": index % 2}, {}) for index, name in enumerate(METHODS)]
    cases += [({"balancing": name, **unfreezing}, {"accumulate_grad_batches": 2}) for name in [*KINDS, "random", "pcd"]]
    cases += [({"log_cosines": True, **unfreezing}, {"accumulate_grad_batches": 4})]  # one part has no rows
    for settings, options in cases:
        settings["log_cosines"] = True
        options |= {"gradient_clip_val": 0.5, "max_epochs": 3 if settings.get("balancing") == "dwa" else 2}
    Path("cases.json").write_text(json.dumps(cases))
    for outcome in [wait_for(rank) for rank in fork_ranks(2, "tests.training.balanced", "cases.json")]:
        assert "UserWarning" not in outcome.succeeded().err
    for (settings, options), first, second in zip(cases, torch.load("rank-0.pt"), torch.load("rank-1.pt"), strict=True):
        alone = train(network(**settings), **options | {"accumulate_grad_batches": 1})
        assert_close(first, alone, rtol=1e-4, atol=1e-6, msg=lambda text, case=settings: f"{case}: {text}")
        assert_close(first, second, rtol=0, atol=0)


def test_clipping_applies_to_the_combined_gradient():
    model = network(balancing="pcgrad", optimizer_args={"momentum": 0}, weight_decay=0, layer_decay=1, warmup=0)
    before = flatten(list(model.parameters())).double()
    train(model, max_steps=1, gradient_clip_val=0.01)
    assert (flatten(list(model.parameters())) - before).norm().item() == pytest.approx(0.05 * 0.01, rel=1e-3)


@pytest.mark.parametrize("name", KINDS)
def test_mixed_precision_gives_nearly_the_float32_gradient_and_skips_an_overflow(name):
    def first_gradient(**options):
        gradients, _, _ = train(network(balancing=name), **{"precision": "32-true", "max_steps": 1, **options})
        return flatten(list(gradients[0].values()))

    def float16(scale):
        return MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", scale, backoff_factor=2.0**-24))

    exact = first_gradient()
    for options, error in (({"precision": "bf16-mixed"}, 0.3), ({"precision_plugin": float16(2.0**10)}, 0.05)):
        assert 0 < (first_gradient(**options) - exact).norm() < error * exact.norm()

    gradients, weights, _ = train(network(balancing=name), precision="32-true", precision_plugin=float16(2.0**34))
    assert [flatten(list(own.values())).isfinite().all() for own in gradients] == [False] + [True] * 5
    assert all(value.isfinite().all() for value in weights.values())


@pytest.mark.parametrize("name", METHODS)
def test_every_method_trains_in_float16_with_accumulation_as_more_layers_unfreeze(name):
    model = network(balancing=name, unfreeze={0: "blocks.1", 1: 1.0})
    first = model.trunk.timm.blocks.get_submodule("0").conv.weight
    before, plugin = first.clone(), MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", 2.0**8))
    _, _, figures = train(model, precision="32-true", precision_plugin=plugin, accumulate_grad_batches=2, max_epochs=2)
    assert [len(row) for row in figures] == [3, 2, 3, 2]  # a weight for each task that has labels
    assert 0 < (first - before).norm() < torch.inf


def test_famo_looks_again_with_the_same_dropout_and_leaves_the_statistics_alone(monkeypatch):
    seen = []
    monkeypatch.setattr(Famo, "learn", lambda self, step: seen.append(step))
    _, weights, _ = train(network(balancing="famo", dropout=0.5, lr=1e-12), max_epochs=1, accumulate_grad_batches=2)
    assert len(seen) == 2 and weights["trunk.timm.blocks.0.norm.num_batches_tracked"] == 4
    assert_close([step.losses_after for step in seen], [step.losses for step in seen])
    train(network(balancing="famo", dropout=0.5, lr=0.01), max_steps=1)
    assert seen[-1].losses_after.sum() < seen[-1].losses.sum()


def fail_from(call, monkeypatch, kind=Multiclass, name="task1", spoil=torch.mul):
    calls, loss = [], kind.loss

    def failing(self, outputs, targets):
        calls.extend([1] * (self.name == name and outputs.requires_grad))
        sound = loss(self, outputs, targets)
        return spoil(sound, torch.nan) if self.name == name and len(calls) >= call else sound

    monkeypatch.setattr(kind, "loss", failing)


@pytest.mark.parametrize("name", [*KINDS, "cagrad"])
def test_a_loss_that_is_not_finite_is_named_under_any_method(name, monkeypatch):
    fail_from(3, monkeypatch)
    with pytest.raises(NonFiniteLoss, match="task 'task1' is not finite at step 3"):
        train(network(balancing=name), log_every_n_steps=10)


@pytest.mark.parametrize("spoil", [torch.mul, torch.add], ids=["spoilt weights", "sound weights"])
def test_a_loss_that_is_not_finite_gets_into_no_save_between_two_logs(cli, config, monkeypatch, spoil):
    fail_from(3, monkeypatch, Regression, "tilt", spoil)
    cli("fit", config, "--checkpoint_minutes=0").refused("task 'tilt' is not finite at step 3", "last.ckpt")
    assert read_checkpoint("runs/latest/last.ckpt")["global_step"] == 2


def test_a_loss_that_is_not_finite_is_named_though_a_later_step_fails_on_the_spoilt_weights(monkeypatch):
    loss = Multiclass.loss

    def checking(self, outputs, targets):
        assert outputs.isfinite().all()
        return loss(self, outputs, targets)

    monkeypatch.setattr(Multiclass, "loss", checking)
    fail_from(3, monkeypatch)
    with pytest.raises(NonFiniteLoss, match="task 'task1' is not finite at step 3"):
        train(network(), log_every_n_steps=10)


def test_losses_are_fetched_only_to_be_logged(monkeypatch):
    fetched = []

    def reduce(self, values, **_):
        fetched.extend([len(values)] if values.is_floating_point() else [])
        return values

    monkeypatch.setattr(L.pytorch.strategies.SingleDeviceStrategy, "reduce", reduce)
    train(network(), log_every_n_steps=5)
    assert fetched == [2, 2, 1, 1]  # at each epoch's end, and at step 5


@pytest.mark.parametrize(("name", "model"), [("FAMO", "SharedTrunk"), ("GradVac", "CrossStitch")])
def test_a_stopped_run_continues_bit_for_bit_and_its_model_needs_no_torchjd(cli, config, monkeypatch, name, model):
    config["data"]["batch_size"] = 32
    settings = model_settings(model, backbone="small_cnn", balancing=name, unfreeze={0: "dense", 1: 1.0})
    configs = [config, settings, {"average_weights": 0.9, "trainer": {"accelerator": "cpu"}}, using("Saboteur")]
    monkeypatch.setenv("SABOTAGE", json.dumps({"step": 4, "signal": signal.SIGTERM}))
    cli("fit", *configs).refused("Stopped by SIGTERM after step 4")
    folder, expected = stitchwork.fit(*configs), stitchwork.fit(*configs, {"trainer": {"default_root_dir": "whole"}})
    assert_close(read_weights(folder / "last.ckpt"), read_weights(expected / "last.ckpt"), rtol=0, atol=0)
    assert len({read_history(folder)[0][f"weight/{task}"] for task in TASKS}) > 1

    for package in ("aggregation", "scalarization"):
        monkeypatch.setitem(sys.modules, f"torchjd.{package}", None)
    assert stitchwork.load_model(folder / "last.ckpt").hparams["balancing"] == name
    with pytest.raises(StitchworkError, match=r"needs the package torchjd.*stitchwork\[balancing\]"):
        network(balancing=name)


def test_a_balanced_run_starts_from_a_plain_one_and_finds_its_rate(config, finished_run, monkeypatch):
    monkeypatch.setattr("stitchwork.training.range_test.RATES", [1e-4, 1e-3, 1e-2, 0.1])
    settings = model_settings(balancing="gradnorm", lr="auto", init_from=str(finished_run / "best.ckpt"))
    folder = stitchwork.fit(config, settings, {"trainer": {"max_epochs": 1, "log_every_n_steps": 1}})
    first, second = ([row[f"weight/{task}"] for task in TASKS] for row in read_history(folder)[:2])
    assert first == [1] * 5 != second  # the range test taught the run's own method nothing


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("pcgard", None, "no method 'pcgard'. Did you mean 'pcgrad'"),
        ("os.system", None, "no method 'os.system'"),
        ("MoDo", None, "two independent batches"),
        (None, {"c": 1}, "no effect on fixed weights"),
        ("PC-Grad", {"c": 1}, "no argument 'c'. It takes none"),
        ("upgrad", {"projector": "os.system"}, "no argument 'projector'"),
        ("cagrad", {"c": "high"}, "c must be a number from 0, but is 'high'"),
        ("mgda", {"max_iters": 2.5}, "whole number"),
        ("upgrad", {"pref_vector": [1, 2]}, "lists 2 numbers for 3 tasks"),
        ("upgrad", {"pref_vector": [0, 0, 0]}, "gives no gradient"),
        ("dwa", {"temperature": 0}, "dwa refuses them: .*temperature"),
        ("aligned_mtl", {"scale_mode": "max"}, "refuses them: .*'median'"),
        ("krum", {"n_byzantine": 1}, "needs 4 tasks or more, but there are 3"),
    ],
)
def test_bad_settings_are_refused_before_training(name, arguments, message):
    with pytest.raises(StitchworkError, match=message):
        network(balancing=name, balancing_args=arguments)


def test_a_method_that_needs_positive_losses_names_the_task_without(monkeypatch):
    loss = Multiclass.loss
    monkeypatch.setattr(Multiclass, "loss", lambda self, *given: loss(self, *given) - 9 * (self.name == "task1"))
    with pytest.raises(StitchworkError, match="famo needs losses above 0, unlike that of 'task1'"):
        train(network(balancing="famo"))
