"""No lost work: the same command continues a run, and ends where an undisturbed one does."""

import errno
import io
import json
import os
import random
import resource
import signal
import time

import pytest
import torch
from filelock import FileLock
from tests.forked import Forked
from tests.helpers import Outcome, model_settings, read_cells, read_metrics, read_weights, wait_for
from tests.training.probes import NARROW, using

import stitchwork
from stitchwork.files import file_stamp
from stitchwork.models.checkpoint import read_checkpoint
from stitchwork.reports.history import read_history
from stitchwork.training.checkpoint_io import AtomicCheckpointIO

# All that has state: order, augmentation, dropout, the freeze plan, the plateau, the average and the best score.
STATEFUL = [
    model_settings(
        "CrossStitch", unfreeze={0: "layer4", 1: 1.0}, schedule="plateau", schedule_epochs=1, drop_path=0.2, **NARROW
    ),
    {"data": {"tasks": {"ink": "Multiclass", "tilt": "Regression"}, "oversample": ["ink"]}},
    {"average_weights": 0.9, "early_stopping": 500},
    {"trainer": {"max_epochs": 3, "accelerator": "cpu"}},
    using("Saboteur"),
]


def undisturbed(*configs):
    return stitchwork.fit(*configs, {"trainer": {"default_root_dir": "undisturbed"}})


def assert_same_run(folder, expected):
    for name in ("last.ckpt", "best.ckpt"):
        torch.testing.assert_close(read_weights(folder / name), read_weights(expected / name), rtol=0, atol=0)
    assert read_metrics(folder) == read_metrics(expected)
    ours, theirs = (
        [(r["step"], r["val/score"]) for r in read_history(f) if "val/score" in r] for f in (folder, expected)
    )
    assert ours == theirs
    assert [path.name for path in folder.parent.glob("2*")] == [folder.name]


@pytest.mark.parametrize(
    "options",
    [{}, {"accumulate_grad_batches": 2, "val_check_interval": 4}, {"max_steps": 16}],
    ids=["plain", "validating within epochs", "max_steps"],
)
def test_signals_save_between_steps_and_the_same_command_continues(cli, config, monkeypatch, options):
    configs = [config, *STATEFUL, {"trainer": options}]
    # Epochs have six steps: these stops fall within one, at a validation, at its end and just after it.
    for step, number in ((2, signal.SIGTERM), (6, signal.SIGUSR1), (7, signal.SIGINT), (11, signal.SIGTERM)):
        monkeypatch.setenv("SABOTAGE", json.dumps({"step": step, "signal": number}))
        outcome = cli("fit", *configs).refused(f"Stopped by {number.name} after step {step},")
        assert outcome.code == 128 + number
    assert_same_run(stitchwork.fit(*configs), undisturbed(*configs))


def test_loader_processes_survive_a_signal_to_the_whole_job_and_wandb_keeps_its_run(config, tmp_path):
    configs = [config, *STATEFUL, {"data": {"workers": 2}, "wandb": {"mode": "offline"}}]
    sabotage = {"SABOTAGE": json.dumps({"step": 8, "signal": signal.SIGTERM, "group": True})}
    job = Forked("src", "fit", *Outcome.words(configs), env=sabotage, own_group=True)
    outcome = wait_for(job).refused("after step 8")
    assert outcome.code == 128 + signal.SIGTERM
    folder = stitchwork.fit(*configs)
    assert_same_run(folder, undisturbed(config, *STATEFUL))
    records = list(folder.glob("wandb/offline-run-*/*.wandb"))
    assert len(records) == 2 and records[0].name == records[1].name


def test_random_kills_never_corrupt_or_lose_a_checkpoint(config, tmp_path):
    kills, chance = int(os.environ.get("STITCHWORK_KILLS", 3)), random.Random(0)
    # Saving after every step puts most of a run's time into saves.
    configs = [config, *STATEFUL, {"checkpoint_minutes": 0, "trainer": {"max_epochs": 2 + 2 * kills}}]
    last, reached, mid_save = tmp_path / "runs/latest/last.ckpt", 0, 0
    for kill in range(kills):
        job = Forked("src", "fit", *Outcome.words(configs))
        stamp = file_stamp(last)
        while file_stamp(last) == stamp:
            assert job.poll() is None, wait_for(job)
            time.sleep(0.02)
        assert read_checkpoint(last)["global_step"] > reached
        reached = read_checkpoint(last)["global_step"]
        time.sleep(chance.uniform(0, 0.15))
        while kill % 3 == 0 and job.poll() is None and not any(last.parent.glob(".*.ckpt.*.partial")):
            pass
        job.send_signal(
            chance.choice([signal.SIGTERM, signal.SIGUSR1, signal.SIGINT]) if kill % 3 == 2 else signal.SIGKILL
        )
        assert wait_for(job).code != 0
        mid_save += any(last.parent.glob(".*.ckpt.*.partial"))
        assert read_checkpoint(last)["global_step"] >= reached
        reached = read_checkpoint(last)["global_step"]
        for checkpoint in last.parent.glob("*.ckpt"):
            stitchwork.load_model(checkpoint)
    print(f"{kills} kills, {mid_save} of them within a save; the last came after step {reached}")
    folder = stitchwork.fit(*configs)
    assert_same_run(folder, undisturbed(*configs, {"checkpoint_minutes": 10}))
    assert not list(folder.glob(".*.partial"))


def test_a_full_disk_keeps_the_last_checkpoint_and_the_run_continues(cli, config, monkeypatch, tmp_path):
    monkeypatch.setenv("SABOTAGE", json.dumps({"step": 8, "signal": signal.SIGTERM}))
    cli("fit", config, *STATEFUL).refused("after step 8")
    folder = (tmp_path / "runs/latest").resolve()
    saved = {name: (folder / name).read_bytes() for name in ("best.ckpt", "last.ckpt")}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(saved["best.ckpt"]) // 2, limits[1]))  # a write fails halfway
    try:
        outcome = cli("fit", config, *STATEFUL)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    outcome.refused("Cannot write", ".ckpt", os.strerror(errno.EFBIG))
    assert saved == {name: (folder / name).read_bytes() for name in saved} and not list(folder.glob(".*.partial"))
    assert_same_run(stitchwork.fit(config, *STATEFUL), undisturbed(config, *STATEFUL))


def test_ctrl_c_during_a_write_stays_an_interruption(monkeypatch, tmp_path):
    class Interrupted(io.BytesIO):
        def write(self, content):
            if len(content) > 1000:
                raise KeyboardInterrupt
            return super().write(content)

    monkeypatch.setattr("stitchwork.training.checkpoint_io.atomic_write", lambda path: Interrupted())
    with pytest.raises(KeyboardInterrupt):
        AtomicCheckpointIO().save_checkpoint({"weights": torch.zeros(1000)}, tmp_path / "last.ckpt")


@pytest.fixture
def stopped(cli, config, own_table, monkeypatch, tmp_path):
    """The configs of a run that was stopped within its second epoch, and its folder."""
    configs = [config, {"data": {"table": str(own_table)}}, using("Saboteur")]
    monkeypatch.setenv("SABOTAGE", json.dumps({"step": 8, "signal": signal.SIGTERM}))
    cli("fit", *configs).refused("after step 8")
    return configs, (tmp_path / "runs/latest").resolve()


def test_changed_settings_or_labels_start_a_new_run_and_say_why(cli, stopped, own_table):
    configs, folder = stopped
    saved = (folder / "last.ckpt").read_bytes()
    out = cli("fit", *configs, "--model.init_args.lr=0.02").succeeded().out
    assert "differs in model.init_args.lr (was 0.003)" in " ".join(out.split())
    cells = read_cells(own_table)
    cells.assign(tilt=cells["tilt"].replace("5", "6")).to_csv(own_table, index=False)
    assert "photos or labels" in cli("fit", *configs).succeeded().out
    assert len(list(folder.parent.glob("2*"))) == 3 and (folder / "last.ckpt").read_bytes() == saved


def test_placement_accumulation_and_the_datas_location_may_change(stopped, table):
    configs, folder = stopped
    changes = {"data": {"table": str(table), "workers": 1}, "trainer": {"accumulate_grad_batches": 2}}
    assert stitchwork.fit(*configs, changes) == folder
    assert [row["step"] for row in read_history(folder) if "val/score" in row] == [6, 12]


def test_two_launches_never_write_one_folder(cli, stopped):
    configs, folder = stopped
    with FileLock(folder / ".lock"):
        cli("fit", *configs).refused("Another process", str(folder))


def test_only_a_higher_max_epochs_touches_a_finished_run(config):
    constant = model_settings(schedule="constant", warmup=0), {"trainer": {"accelerator": "cpu"}}
    folder = stitchwork.fit(config, *constant)
    stitchwork.test(folder / "best.ckpt")
    best = torch.load(folder / "best.ckpt")
    best["stitchwork"]["scores"]["val/score"] = -1.0  # so that the extension is sure to find a better model
    torch.save(best, folder / "best.ckpt")
    longer = {"trainer": {"max_epochs": 4}}
    assert stitchwork.fit(config, *constant, longer) == folder
    runs = (folder, undisturbed(config, *constant, longer))
    torch.testing.assert_close(*(read_weights(run / "last.ckpt") for run in runs), rtol=0, atol=0)
    assert "test/score" not in read_metrics(folder)  # it was the old best's
    saved = (folder / "last.ckpt").read_bytes()
    assert folder not in (stitchwork.fit(config, *constant, longer), stitchwork.fit(config, *constant))
    assert (folder / "last.ckpt").read_bytes() == saved


def test_max_time_leaves_a_usable_model_and_a_run_that_continues(cli, config, tmp_path):
    for step in (1, 2):
        said = cli("fit", config, *STATEFUL, "--trainer.max_time=00:00:00:00").succeeded().out
        assert f"max_time is up after step {step}" in said and "val/score" in read_metrics(tmp_path / "runs/latest")
    folder, expected = stitchwork.fit(config, *STATEFUL), undisturbed(config, *STATEFUL)
    torch.testing.assert_close(*(read_weights(run / "last.ckpt") for run in (folder, expected)), rtol=0, atol=0)
