"""Mistakes get a short message that names them and the nearest valid choice, before training starts."""

import pytest
import torch
from tests.helpers import model_settings, read_cells

from stitchwork.models import MultiTaskModel


def task(class_path, **init_args):
    return {"class_path": class_path, "init_args": init_args}


MISTAKES = [
    ({"data": {"batchsize": 8}}, "data.batchsize", "'batch_size'"),
    ("--data.tabel=x.csv", "data.tabel", "'table'"),
    ({"trainr": {"max_epochs": 1}}, "trainr", "'trainer'"),
    ({"trainer": {"batch_size": 8}}, "trainer.batch_size", "'data.batch_size'"),
    ({"lr": 0.1}, "'lr'", "'model.init_args.lr'"),
    ({"data": {"augment": {"color": 0.1}}}, "color", "'colour'"),
    ({"data": {"resize": "strech"}}, "data.resize", "'stretch'"),
    ({"data": {"size": "big"}}, "data.size", "whole number"),
    ({"data": {"tasks": {"inc": "Multiclass"}}}, "no column 'inc'", "'ink'"),
    ({"data": {"tasks": {"ink": "MultiClass"}}}, "'MultiClass'", "'Multiclass'"),
    ({"data": {"tasks": {"ink": task("Multiclass", wieght=2)}}}, "'wieght'", "'weight'"),
    ({"data": {"tasks": {"ink": task("Multiclass", class_weights=[1, 2])}}}, "'ink'", "class_weights"),
    ({"data": {"tasks": {"ink": "Regression"}}}, "labels.csv row", "is not a number"),
    ({"data": {"tasks": {"ink": "Binary"}}}, "two classes", "Multiclass"),
    ({"data": {"tasks": {"ink": "Ordinal"}}}, "order", "`classes`"),
    ({"data": {"oversample": ["inc"]}}, "data.oversample", "'ink'"),
    ({"data": {"image": "imag"}}, "data.image", "'image'"),
    ({"data": {"group": "digits"}}, "data.group", "'digit'"),
    ({"data": {"split": "fold"}}, "data.split", "'fold'"),
    ("--model=SharedTrunc", "'SharedTrunc'", "'SharedTrunk'"),
    ("--model.init_args.unfreez=1", "'unfreez'", "'unfreeze'"),
    (model_settings(backbone="densnet169"), "'densnet169'", "'densenet169'"),
    (model_settings(backbone="densenet121.tv_in1"), "'densenet121.tv_in1'", "'densenet121.tv_in1k'"),
    (model_settings(backbone="resnet18", pretrained=True), "resnet18", "`weights`"),
    (model_settings(weights="nowhere.pt"), "nowhere.pt"),
    (model_settings(unfreeze="layer9"), "'layer9'", "Did you mean 'layer"),
    (model_settings(unfreeze=20), "unfreeze", "0.2"),
    ("--model.init_args.lr=1e3", "lr", "Did you mean 1e-3?"),
    (model_settings(optimizer="adamv"), "'adamv'", "Did you mean 'adam"),
    (model_settings(optimizer_args={"beta": 0.9}), "'beta'", "'betas'"),
    (model_settings(schedule="onecycle"), "schedule", "'one_cycle'"),
    (model_settings("CrossStitch", unfreeze=0), "no towers", "`unfreeze`"),
    (model_settings("CrossStitch", unfreeze="layer4", stitches=["layer1"]), "'layer1' is frozen"),
    ({"trainer": {"strategy": "fsdp"}}, "fsdp is not supported"),
    ({"trainer": {"strategy": "ddp_spawn"}}, "ddp_spawn is not supported"),
    ({"trainer": {"precision": "bf16-true"}}, "bf16-mixed"),
    ({"trainer": {"accelerator": "cpus"}}, "trainer", "cpus"),
    ("--ckpt_path=last.ckpt", "the same command continues", "`init_from`"),
    (model_settings(optimizer_args={"betas": 0.9}), "optimizer_args", "adamw"),
    (model_settings(optimizer="torch.optim.LBFGS"), "LBFGS"),
    ('--trainer.callbacks+=GradientAccumulationScheduler --trainer.callbacks.scheduling={"1":2}', "accumulate_grad"),
    ("--trainer.callbacks+=StochasticWeightAveraging --trainer.callbacks.swa_lrs=0.1", "`average_weights`"),
    ("--config=missing.yaml", "missing.yaml does not exist"),
]


@pytest.mark.parametrize("case", MISTAKES, ids=lambda case: case[1])
def test_a_mistake_in_the_config_is_named(cli, config, tmp_path, case):
    mistake, *fragments = case
    cli("fit", config, *(mistake.split() if isinstance(mistake, str) else [mistake])).refused(*fragments)
    assert not (tmp_path / "runs").exists()


def test_a_mistyped_command_or_a_missing_section_is_named(cli, config):
    cli("fitt").refused("'fitt'", "'fit'")
    cli("fit", {"data": config["data"]}).refused("model")
    cli("test").refused("ckpt_path")


def test_a_mistyped_path_offers_its_neighbour(cli, config, table):
    cli("fit", config, "--data.table", table.with_name("lables.csv")).refused("lables.csv", "'labels.csv'")


def test_every_unusable_photo_is_named_with_its_row(cli, config, own_table):
    missing, truncated, text = (own_table.parent / name for name in read_cells(own_table)["image"][[0, 5, 9]])
    missing.unlink()
    truncated.write_bytes(truncated.read_bytes()[:3000])
    text.write_text("not a photo")
    cli("fit", config, "--data.table", own_table).refused(
        "labels.csv row 2", missing.name, "labels.csv row 7", truncated.name, "labels.csv row 11", text.name
    )


def test_a_class_unseen_in_training_is_named(cli, config, own_table):
    cells = read_cells(own_table).assign(split=["train"] * 100 + ["val"] * 20)
    cells.loc[110, "ink"] = "gren"
    cells.to_csv(own_table, index=False)
    cli("fit", config, "--data.table", own_table).refused("labels.csv row 112", "'gren'", "'green'")


def test_running_out_of_memory_names_the_settings_that_help(cli, config, monkeypatch):
    monkeypatch.setattr(MultiTaskModel, "forward", lambda self, images: torch.empty(2**50, device=images.device))
    cli("fit", config).refused("Out of memory", "accumulate_grad_batches", "data.size")


@pytest.mark.parametrize(
    ("mistake", "fragment"),
    [("--trainer.val_check_interval=100", "val_check_interval"), ("--data.batch_size=1", "Raise `data.batch_size`")],
)
def test_settings_that_fail_only_once_training_starts_get_a_message_too(cli, config, mistake, fragment):
    cli("fit", config, mistake).refused(fragment)
