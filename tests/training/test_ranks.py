"""Real processes give the one-device answer."""

import json
import shutil
import signal
import socket
import time

import pandas as pd
import pytest
import torch
from tests.helpers import (
    TASKS,
    model_settings,
    read_cells,
    read_metrics,
    read_weights,
    run_program,
    start_program,
    tiny_config,
    wait_for,
)
from tests.training.probes import using

import stitchwork
from stitchwork.reports.history import read_history

EXACT = {"dropout": 0, "optimizer": "sgd", "lr": 0.01}
# In each, `rare` has no label in most steps, and in the others on only one rank.
RECIPES = {
    "trunk": model_settings(backbone="test_convnext", branch_at=0.5, unfreeze={0: 0, 1: 0.7}, **EXACT),
    "stitch": model_settings("CrossStitch", unfreeze={0: "layer4", 1: 1.0}, **EXACT),
    # 25 rows in steps of 2: with three ranks, one always has none.
    "sparse": {**model_settings(**EXACT), "data": {"batch_size": 2, "size": 64}},
    "stored": {**model_settings("CrossStitch", unfreeze=0.4, **EXACT), "data": {"views": 1}},
    "auto": {**model_settings(backbone="test_convnext", **EXACT | {"lr": "auto"}), "early_stopping": 5},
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
def test_gradients_scores_and_predictions_equal_one_devices(sparse_table, tmp_path, ranks):
    one, many = tmp_path / "one", tmp_path / "many"
    alone = {name: stitchwork.fit(*recipe(name, sparse_table, one)) for name in WORLDS[ranks]}
    shutil.copytree(alone["stitch"], tmp_path / "copy")
    best, spread = str(tmp_path / "copy/best.ckpt"), {"trainer": {"devices": ranks, "accelerator": "cpu"}}
    jobs = [["fit", recipe(name, sparse_table, many, devices=ranks), {}] for name in WORLDS[ranks][1:]]
    jobs += [["fit", recipe("trunk", sparse_table, many, devices=ranks, accumulate_grad_batches=2), {}]]
    jobs += [["test", [best], spread], ["predict", [best, str(sparse_table), "many.csv"], spread]]
    (tmp_path / "jobs.json").write_text(json.dumps(jobs))
    run_program("jobs.json", module="tests.training.probes", env={"WANDB_MODE": "offline"}).succeeded()

    for name, expected in alone.items():
        (folder,) = (many / name).glob("2*")
        assert_same_training(folder, expected, ranks)
        assert len(list(folder.glob("wandb/offline-run-*"))) == 1
    on_cpu = {"trainer": {"accelerator": "cpu"}}
    stitchwork.test(alone["stitch"] / "best.ckpt", **on_cpu)  # two rows: with three ranks, one shard is empty
    assert read_metrics(tmp_path / "copy") == pytest.approx(read_metrics(alone["stitch"]), abs=1e-5)
    stitchwork.predict(best, sparse_table, "one.csv", **on_cpu)
    pd.testing.assert_frame_equal(pd.read_csv("many.csv"), pd.read_csv("one.csv"), atol=1e-4)
    assert list(read_cells("many.csv")["image"]) == list(read_cells(sparse_table)["image"])


def test_accumulation_gives_the_gradient_of_one_batch(sparse_table, tmp_path):
    whole = stitchwork.fit(*recipe("trunk", sparse_table, tmp_path / "whole"))
    parts = stitchwork.fit(*recipe("trunk", sparse_table, tmp_path / "parts", accumulate_grad_batches=3))
    assert_same_training(parts, whole, ranks=1)


def test_two_torchrun_nodes_stop_on_one_ranks_signal_and_one_device_finishes_the_run(sparse_table, tmp_path):
    expected = stitchwork.fit(*recipe("stitch", sparse_table, tmp_path / "alone"))
    configs = [*recipe("stitch", sparse_table, tmp_path / "nodes"), using("Saboteur")]
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = ("-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}")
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
