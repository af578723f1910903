"""Real processes give the one-device answer."""

import json
import shutil
import signal
import time
from functools import cache

import pandas as pd
import pytest
import torch
from tests.forked import fork_ranks, free_port
from tests.helpers import (
    TASKS,
    Outcome,
    model_settings,
    read_cells,
    read_metrics,
    read_weights,
    run_program,
    start_program,
    tiny_config,
    wait_for,
)
from tests.training.probes import NARROW, using

import stitchwork
from stitchwork.reports.history import read_history

EXACT = {"dropout": 0, "optimizer": "sgd", "lr": 0.01}
FEW_TOWERS = {"tasks": {"ink": "Multiclass", "rare": "Binary"}}
# In each, `rare` has no label in most steps, and in the others on only one rank.
RECIPES = {
    "trunk": model_settings(backbone="test_convnext", branch_at=0.5, unfreeze={0: 0, 1: 0.7}, **EXACT),
    "stitch": model_settings("CrossStitch", unfreeze={0: "layer4", 1: 1.0}, **EXACT, **NARROW) | {"data": FEW_TOWERS},
    # 25 rows in steps of 2: with three ranks, one always has none.
    "sparse": {
        **model_settings(**EXACT, **NARROW),
        "data": {"batch_size": 2, "size": 64},
        "trainer": {"max_epochs": 1},
    },
    "stored": {**model_settings("CrossStitch", unfreeze=0.4, **EXACT, **NARROW), "data": {"views": 1, **FEW_TOWERS}},
    "auto": {**model_settings(backbone="test_convnext", unfreeze=0.2, **EXACT | {"lr": "auto"}), "early_stopping": 5},
}
WORLDS = {2: ("trunk", "stitch", "auto"), 3: ("trunk", "stitch", "sparse", "stored")}


@pytest.fixture(scope="module")
def sparse_table(table, tmp_path_factory):
    folder = shutil.copytree(table.parent, tmp_path_factory.mktemp("sparse") / "scenes")
    cells = read_cells(table)[:35].assign(split=["train"] * 25 + ["val"] * 8 + ["test"] * 2, rare="")
    cells.loc[[3, 17, 30], "rare"] = ["x", "y", "x"]
    cells.to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv"


def recipe(name, table, root, **trainer):
    data = {"tasks": {**TASKS, "rare": "Binary"}, "oversample": ["ink"], "batch_size": 7}
    options = {"precision": "64-true", "sync_batchnorm": True, "accelerator": "cpu", **trainer}
    return [tiny_config(table, root / name), {"data": data}, RECIPES[name], using("Trace"), {"trainer": options}]


@pytest.fixture(scope="module")
def alone(sparse_table, tmp_path_factory):
    """A recipe's run on one device. Shared: copy it to change anything."""
    root = tmp_path_factory.mktemp("alone")
    return cache(lambda name: stitchwork.fit(*recipe(name, sparse_table, root)))


def assert_same_training(folder, expected_folder, ranks):
    expected = torch.load(expected_folder / "trace-0.pt")
    traces = [torch.load(folder / f"trace-{rank}.pt") for rank in range(ranks)]
    torch.testing.assert_close(traces[0], expected, rtol=1e-5, atol=1e-7)
    for trace in traces[1:]:
        torch.testing.assert_close(trace[1], traces[0][1], rtol=0, atol=0)
    assert read_metrics(folder) == pytest.approx(read_metrics(expected_folder), abs=1e-5)
    logged, alone = ([row for row in read_history(f) if "train/loss" in row] for f in (folder, expected_folder))
    assert [row["train/loss"] for row in logged] == pytest.approx([row["train/loss"] for row in alone], rel=1e-5)


@pytest.mark.parametrize("ranks", WORLDS)
def test_gradients_scores_and_predictions_equal_one_devices(sparse_table, alone, tmp_path, ranks):
    many = tmp_path / "many"
    best = shutil.copytree(alone("trunk"), tmp_path / "copy") / "best.ckpt"
    spread = ["--ckpt_path", best, "--trainer.devices", ranks, "--trainer.accelerator=cpu"]
    jobs = [["fit", *recipe(name, sparse_table, many, devices=ranks)] for name in WORLDS[ranks][1:]]
    jobs += [["fit", *recipe("trunk", sparse_table, many, devices=ranks, accumulate_grad_batches=2)]]
    jobs += [["test", *spread], ["predict", *spread, "--input", sparse_table, "--output=many.csv"]]
    jobs[0] += ["--wandb.mode=offline"]
    (tmp_path / "jobs.json").write_text(json.dumps([Outcome.words(job) for job in jobs]))
    if ranks == 2:  # the program starts its own second rank, and no library has a word to say
        assert run_program("jobs.json", module="tests.cli.commands").succeeded().err == ""
    else:
        for outcome in [wait_for(rank) for rank in fork_ranks(ranks, "tests.cli.commands", "jobs.json")]:
            outcome.succeeded()

    for name in WORLDS[ranks]:
        (folder,) = (many / name).glob("2*")
        assert_same_training(folder, alone(name), ranks)
    assert len(list(many.glob("stitch/2*/wandb/offline-run-*"))) == 1
    on_cpu = {"trainer": {"accelerator": "cpu"}}
    one = shutil.copytree(alone("trunk"), tmp_path / "one")
    stitchwork.test(one / "best.ckpt", **on_cpu)  # two rows: with three ranks, one shard is empty
    assert read_metrics(tmp_path / "copy") == pytest.approx(read_metrics(one), abs=1e-5)
    stitchwork.predict(best, sparse_table, "one.csv", **on_cpu)
    pd.testing.assert_frame_equal(pd.read_csv("many.csv"), pd.read_csv("one.csv"), atol=1e-4)
    assert list(read_cells("many.csv")["image"]) == list(read_cells(sparse_table)["image"])


def test_accumulation_gives_the_gradient_of_one_batch(sparse_table, alone, tmp_path):
    parts = stitchwork.fit(*recipe("trunk", sparse_table, tmp_path / "parts", accumulate_grad_batches=3))
    assert_same_training(parts, alone("trunk"), ranks=1)


def test_two_torchrun_nodes_stop_on_one_ranks_signal_and_one_device_finishes_the_run(sparse_table, alone, tmp_path):
    expected = alone("stitch")
    configs = [*recipe("stitch", sparse_table, tmp_path / "nodes"), using("Saboteur")]
    torchrun = ("-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}")
    sabotage = {"SABOTAGE": json.dumps({"step": 6, "rank": 1, "signal": signal.SIGTERM})}
    nodes = [
        start_program(
            "fit", *configs, "--trainer.num_nodes=2", launcher=(*torchrun, f"--node-rank={node}"), env=sabotage
        )
        for node in range(2)
    ]
    first, second = map(wait_for, nodes)
    assert first.code and second.code and "Stopped by SIGTERM after step 6" in first.err, first.err

    folder = stitchwork.fit(*configs)
    assert list((tmp_path / "nodes/stitch").glob("2*")) == [folder]
    torch.testing.assert_close(*(read_weights(f / "last.ckpt") for f in (folder, expected)), rtol=1e-5, atol=1e-7)


def test_when_one_rank_fails_the_job_ends_promptly_with_its_error(config):
    sabotage = {"SABOTAGE": json.dumps({"step": 3, "rank": 1, "error": "only on rank one"})}
    two = {"trainer": {"devices": 2, "accelerator": "cpu", "max_epochs": 1000}}
    one_slurm_task = {"SLURM_NTASKS": "1", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_JOB_NAME": "job"}
    job = start_program("fit", config, using("Saboteur"), two, env=sabotage | one_slurm_task)
    assert "Starting" in job.stdout.readline()
    started = time.monotonic()
    outcome = wait_for(job)
    assert outcome.code != 0 and "ZeroDivisionError: only on rank one" in outcome.err
    assert time.monotonic() - started < 90  # against the ten minutes for which ranks wait for each other
