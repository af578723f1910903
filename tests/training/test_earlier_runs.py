"""Starting from earlier runs, and never scoring what they trained on."""

import json
import signal

import pytest
from tests.helpers import TASKS, model_settings, read_cells, read_metrics, read_weights
from tests.training.probes import using

import stitchwork
from stitchwork.demo import write_demo_data
from stitchwork.errors import StitchworkError

ONE_STEP = {"trainer": {"max_steps": 1}}


def single_task_run(config, name, **data):
    return stitchwork.fit(config, {"data": {"tasks": {name: TASKS[name]}, **data}}, ONE_STEP) / "best.ckpt"


def test_towers_start_from_single_task_runs_and_keep_their_split(config):
    starts = {"ink": single_task_run(config, "ink"), "tilt": single_task_run(config, "tilt")}
    both = {"data": {"tasks": {name: TASKS[name] for name in starts}}, "trainer": {"max_steps": 1}}

    def stitched():
        init_from = {name: str(path) for name, path in starts.items()}
        return model_settings("CrossStitch", init_from=init_from, own_share=1.0, unfreeze=0, lr=1e-30)

    with pytest.raises(StitchworkError, match="split_from"):
        stitchwork.fit(config, both, stitched())
    starts["tilt"] = single_task_run(config, "tilt", split_from=str(starts["ink"]))
    scores = read_metrics(stitchwork.fit(config, both, stitched()))
    for name, path in starts.items():
        assert scores[f"val/{name}/loss"] == pytest.approx(read_metrics(path.parent)[f"val/{name}/loss"], abs=1e-5)


@pytest.mark.parametrize("cls", ["SharedTrunk", "CrossStitch"])
def test_a_warm_start_with_a_task_added_keeps_what_the_old_tasks_predict(config, cls):
    earlier = stitchwork.fit(config, model_settings(cls, backbone="test_convnext"), ONE_STEP)
    tasks = {"digit": "Multiclass", **TASKS}
    still = model_settings(cls, backbone="test_convnext", init_from=str(earlier / "best.ckpt"), lr=1e-30)
    later = stitchwork.fit(config, still, {"data": {"tasks": tasks}}, ONE_STEP)
    assert later != earlier and read_cells(later / "split.csv").equals(read_cells(earlier / "split.csv"))
    for name in TASKS:
        key = f"val/{name}/loss"
        assert read_metrics(later)[key] == pytest.approx(read_metrics(earlier)[key], abs=1e-5)
    assert read_weights(later / "best.ckpt")["heads.0.1.weight"].shape[0] == 10


def test_tasks_whose_weights_differ_are_not_given_one_trunk(cli, config):
    stitched = stitchwork.fit(config, model_settings("CrossStitch", unfreeze="layer3"), ONE_STEP)
    cli("fit", config, model_settings(init_from=str(stitched / "best.ckpt"))).refused("`branch_at: layer3.0`")


def test_a_split_column_is_remembered_and_cannot_hold_out_trained_photos(cli, config, table, own_table):
    cells = read_cells(own_table).assign(split=["train"] * 70 + ["val"] * 30 + ["test"] * 20)
    cells.to_csv(own_table, index=False)
    marked = {"data": {"table": str(own_table)}}
    best = stitchwork.fit(config, marked, ONE_STEP) / "best.ckpt"
    warm = model_settings(init_from=str(best))

    assert list(read_cells(stitchwork.fit(config, warm, ONE_STEP) / "split.csv")["split"]) == list(cells["split"])
    assert stitchwork.test(best, data={"table": str(table)}) == stitchwork.test(best)
    cells.loc[0, "split"] = "test"
    cells.to_csv(own_table, index=False)
    cli("fit", config, marked, warm).refused("trained on 1 photos", "labels.csv row 2")
    assert "flatters the scores" in cli("test", "--ckpt_path", best).succeeded().err


def test_new_photos_of_a_training_group_are_not_scored(config, tmp_path):
    grown = write_demo_data(tmp_path, count=120)
    cells = read_cells(grown).assign(patient=lambda frame: frame.index % 30, tilt=lambda frame: frame.index)
    cells.to_csv(grown, index=False)
    cells[:60].to_csv(first := tmp_path / "first.csv", index=False)
    best = stitchwork.fit(config, {"data": {"table": str(first), "group": "patient"}}, ONE_STEP) / "best.ckpt"
    before, after = (stitchwork.test(best, data=data)["test/tilt/count"] for data in ({}, {"table": str(grown)}))
    assert after == 2 * before


def test_a_run_that_started_from_latest_is_continued_though_it_is_now_latest(cli, config, monkeypatch, tmp_path):
    source = stitchwork.fit(config, ONE_STEP)
    warm = [config, model_settings(init_from="runs/latest/best.ckpt"), using("Saboteur")]
    monkeypatch.setenv("SABOTAGE", json.dumps({"step": 3, "signal": signal.SIGTERM}))
    cli("fit", *warm).refused("after step 3")
    assert "Continuing" in cli("fit", *warm).succeeded().out
    assert str(source) in (tmp_path / "runs/latest/config.yaml").read_text()
