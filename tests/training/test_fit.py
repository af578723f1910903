"""`fit`, and using its result."""

import json
import shutil

import pytest
import torch
import yaml
from tests.helpers import ACCELERATOR, TASKS, model_settings, read_cells, read_metrics
from tests.models.build import photos
from tests.training.probes import using

import stitchwork
from stitchwork.demo import write_demo_data
from stitchwork.models import CrossStitch
from stitchwork.reports.history import read_history
from stitchwork.tasks import Regression
from stitchwork.training.trainer import make_trainer


@pytest.mark.parametrize("cls", ["SharedTrunk", "CrossStitch"])
def test_both_models_learn_every_kind_of_task_from_partly_filled_columns(cli, config, tmp_path, cls):
    data = {"table": str(write_demo_data(tmp_path, count=400)), "augment": None, "val_share": 0.25, "test_share": 0}
    settings = model_settings(cls, lr=0.01, dropout=0, layer_decay=1)
    said = cli("fit", config, settings, {"data": data, "trainer": {"max_epochs": 8}}).succeeded().out
    folder = (tmp_path / "runs/latest").resolve()
    scores = read_metrics(folder)
    assert scores["val/ink/accuracy"] > 0.85 and scores["val/size/accuracy"] > 0.8
    assert scores["val/underlined/auroc"] > 0.8 and scores["val/marks/f1_frame"] > 0.9
    assert str(folder) in said and all(name in said for name in TASKS) and "parameters train" in said


def test_the_run_folder_holds_the_best_epoch_and_counts_labelled_rows(finished_run, table):
    scores = read_metrics(finished_run)
    best = max(row["val/score"] for row in read_history(finished_run) if "val/score" in row)
    assert scores["val/score"] == pytest.approx(best)
    assert scores["val/score"] == pytest.approx(sum(scores[f"val/{name}/score"] for name in TASKS) / len(TASKS))
    assert not any(key.startswith("test") for key in scores)
    val = read_cells(table)[read_cells(finished_run / "split.csv")["split"] == "val"]
    assert scores["val/ink/count"] == (val["ink"] != "").sum()
    assert scores["val/marks/count"] == (val[["frame", "dot"]] != "").any(axis=1).sum()
    assert (finished_run.parent / "latest").resolve() == finished_run


@pytest.mark.skipif(ACCELERATOR != "cpu", reason="GPU kernels do not repeat exactly")
def test_the_saved_config_repeats_the_run_in_a_new_folder(finished_run, tmp_path):
    again = stitchwork.fit(finished_run / "config.yaml", {"trainer": {"default_root_dir": str(tmp_path)}})
    assert read_metrics(again) == read_metrics(finished_run)


def test_configs_stack_and_print(cli, config):
    overrides = ("--data.tasks.ink.init_args.weight=2", "--model.init_args.lr=1e-2", "--data.augment.rotate=5")
    printed = yaml.safe_load(cli("fit", config, {"data": {"size": [8, 16]}}, *overrides, "--print_config").out)
    assert printed["data"]["tasks"]["ink"]["init_args"]["weight"] == 2
    assert (printed["data"]["size"], printed["data"]["batch_size"]) == ([8, 16], 16)
    assert (printed["model"]["init_args"]["lr"], printed["data"]["augment"]["rotate"]) == (0.01, 5)


def test_scoring_needs_only_the_checkpoint_and_no_batch_size_changes_it(cli, run):
    trained = read_metrics(run)
    for name in ("config.yaml", "split.csv", "metrics.json"):
        (run / name).unlink()
    cli("validate", "--ckpt_path", run / "best.ckpt", "--data.batch_size=1").succeeded()
    assert read_metrics(run) == pytest.approx(trained, abs=1e-4)
    assert "tilt" in cli("test", "--ckpt_path", run / "best.ckpt").succeeded().out
    assert {key.partition("/")[0] for key in read_metrics(run)} == {"val", "test"}


def test_other_checkpoints_and_new_photos_are_scored_into_files_of_their_own(run, own_table):
    before = read_metrics(run)
    own = stitchwork.test(run / "last.ckpt")
    assert json.loads((run / "metrics-last.json").read_text()) == own
    moved = stitchwork.test(run / "last.ckpt", data={"table": str(own_table)})
    assert moved == own  # the run's training photos are not scored, wherever they lie

    new = write_demo_data(run / "new", count=30, seed=1)
    scores = stitchwork.test(run / "best.ckpt", data={"table": str(new)})
    assert scores["test/ink/count"] == (read_cells(new)["ink"] != "").sum()
    assert read_metrics(run) == before and len(list(run.glob("metrics-best-labels-*.json"))) == 1


@pytest.mark.parametrize(("backbone", "mean"), [("resnet10t", 0.485), ("test_vit", 0.5)])
def test_preprocessing_comes_from_the_backbone_and_travels_in_the_checkpoint(config, backbone, mean):
    folder = stitchwork.fit(config, model_settings("CrossStitch", backbone=backbone), {"trainer": {"max_steps": 1}})
    model = stitchwork.load_model(folder / "best.ckpt")
    assert (model.spec.preprocessing.mean[0], model.spec.preprocessing.size) == (mean, (32, 32))
    native = CrossStitch.load_from_checkpoint(folder / "best.ckpt", map_location="cpu").eval()
    torch.testing.assert_close(native(photos(size=(32, 32))), model(photos(size=(32, 32))))


class Bomb:
    def __reduce__(self):
        return open, ("exploded", "w")


def test_unusable_checkpoints_are_refused_and_run_nothing(cli, run, tmp_path):
    good = torch.load(run / "best.ckpt", weights_only=True)
    (tmp_path / "stranger.py").write_text("open('exploded', 'w')")
    cases = {
        "not a Stitchwork checkpoint": {**good, "extra": Bomb()},
        "format 99": {**good, "stitchwork": {**good["stitchwork"], "format": 99}},
        "--plugins+=stranger": {**good, "stitchwork": {**good["stitchwork"], "model": "stranger.Model"}},
        "timm has no model": {**good, "hyper_parameters": {**good["hyper_parameters"], "backbone": "hf-hub:a/b"}},
    }
    for message, content in cases.items():
        torch.save(content, "bad.ckpt")
        cli("test", "--ckpt_path=bad.ckpt").refused(message)
    (tmp_path / "bad.ckpt").write_bytes((run / "best.ckpt").read_bytes()[:5000])
    cli("test", "--ckpt_path=bad.ckpt").refused("bad.ckpt is damaged")
    cli("test", "--ckpt_path", run / "bets.ckpt").refused("'best.ckpt'")
    assert not (tmp_path / "exploded").exists()


def test_a_loss_that_is_not_finite_names_its_task_and_keeps_the_last_good_state(cli, config, monkeypatch, tmp_path):
    steps, loss = [], Regression.loss

    def failing(self, outputs, targets):
        steps.extend([1] * outputs.requires_grad)
        return loss(self, outputs, targets) * (float("inf") if len(steps) > 8 else 1)

    monkeypatch.setattr(Regression, "loss", failing)
    outcome = cli("fit", config).refused("'tilt'", "step 9", "last.ckpt")
    assert "'ink'" not in outcome.err
    saved = torch.load(tmp_path / "runs/latest/last.ckpt", weights_only=True)
    assert saved["global_step"] == 6 and all(value.isfinite().all() for value in saved["state_dict"].values())


def test_early_stopping_ends_a_run_that_no_longer_improves(config):
    frozen = model_settings(unfreeze=0, lr=1e-30)
    folder = stitchwork.fit(config, frozen, {"early_stopping": 2, "trainer": {"max_epochs": 10}})
    assert sum("val/score" in row for row in read_history(folder)) == 3


@pytest.mark.parametrize("options", [{"limit_val_batches": 0}, {"limit_val_batches": 1}, {"fast_dev_run": True}])
def test_the_closing_scores_cover_all_validation_rows_whatever_the_limits(config, finished_run, options):
    folder = stitchwork.fit(config, {"trainer": options})
    assert read_metrics(folder)["val/tilt/count"] == read_metrics(finished_run)["val/tilt/count"]


def test_class_folders_train_with_or_without_split_folders(config, table, tmp_path):
    data = {"table": None, "folder": str(table.parent / "photos"), "tasks": {"digit": "Multiclass"}}
    plain = stitchwork.fit(config, {"data": data})
    assert stitchwork.load_model(plain / "best.ckpt").spec.tasks[0].classes == list("0123456789")
    for image, split in read_cells(plain / "split.csv").to_numpy():
        (target := tmp_path / "sorted" / split / image).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(table.parent / "photos" / image, target)
    given = stitchwork.fit(config, {"data": {**data, "folder": str(tmp_path / "sorted")}})
    assert read_metrics(given)["val/digit/count"] == read_metrics(plain)["val/digit/count"] == 18


def test_a_generated_split_respects_groups_and_not_the_training_seed(config, own_table):
    cells = read_cells(own_table).assign(house=lambda frame: frame.index // 4)
    cells.to_csv(own_table, index=False)
    grouped = {"data": {"table": str(own_table), "group": "house"}, "trainer": {"max_steps": 1}}
    first, second = (
        read_cells(stitchwork.fit(config, grouped, {"seed_everything": seed}) / "split.csv") for seed in (0, 1)
    )
    assert first.equals(second) and set(first["split"]) == {"train", "val", "test"}
    assert first.groupby(cells["house"])["split"].nunique().max() == 1


@pytest.mark.parametrize("options", [{"max_steps": 11}, {"check_val_every_n_epoch": 2, "max_epochs": 3}])
def test_the_last_steps_are_validated_too(config, options):
    history = read_history(stitchwork.fit(config, {"trainer": options}))
    assert [row["step"] for row in history if "val/score" in row] == ([6, 11] if "max_steps" in options else [12, 18])


def test_ten_epochs_are_the_default_only_without_max_steps(config):
    del config["trainer"]["max_epochs"]
    assert stitchwork.load_config(config)["trainer"]["max_epochs"] == 10
    assert stitchwork.load_config(config, {"trainer": {"max_steps": 9999}})["trainer"]["max_epochs"] is None


@pytest.mark.filterwarnings("error::jsonargparse._util.JsonargparseWarning")
def test_a_callback_keeps_a_default_that_is_an_object(config):
    loaded = stitchwork.load_config(config, using("WithDevice"))
    assert "device" not in loaded["trainer"]["callbacks"][0].get("init_args", {})
    assert any(type(own).__name__ == "WithDevice" for own in make_trainer(loaded["trainer"]).callbacks)


def test_lightnings_habits_work(cli, config, tmp_path):
    cli("fit", config, "--trainer.callbacks+=LearningRateMonitor").succeeded()
    folder = tmp_path / "runs/latest"
    cli("test", "--config", folder / "config.yaml", "--ckpt_path", folder / "best.ckpt").succeeded()
    assert "test/score" in read_metrics(folder)
    assert any(key.startswith("lr-AdamW/heads") for row in read_history(folder) for key in row)
