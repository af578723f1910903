"""`compare`, from its plan to a best.yaml that trains."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from benchmarks import compare_cases
from tests.dense.labels import task
from tests.helpers import TASKS, model_settings, read_cells, read_metrics, tiny_config
from tests.studies.watching import read_notes, watched

import stitchwork
from stitchwork.demo_rooms import write_rooms

NAMES = ["ink", "a.b <i>$", "tilt"]
OPTIONS = {"seeds": 2, "depths": [0.5], "pairs": True, "arms": {"unlucky": watched("Notes", "FailSeedOne")}}


@pytest.fixture(scope="module")
def config(table, tmp_path_factory):
    """With a generated split, which would be another one for each set of tasks."""
    config = tiny_config(table, tmp_path_factory.mktemp("runs")) | model_settings(backbone="small_cnn")
    odd_name = {"class_path": "Binary", "init_args": {"column": "underlined", "threshold": 0.5}}
    config["data"] |= {"size": 8, "batch_size": 48, "augment": None, "val_share": 0.3, "oversample": ["ink"]}
    config["data"]["tasks"] = dict(zip(NAMES, [TASKS["ink"], odd_name, TASKS["tilt"]], strict=True))
    config["model"]["init_args"]["backbone_args"] = {"depth": 2}
    config["trainer"] |= {"max_epochs": 1, **watched("Notes")["trainer"]}
    return config


@pytest.fixture(scope="module")
def study(config):
    return stitchwork.compare(config, **OPTIONS)


@pytest.fixture(scope="module")
def findings(study):
    return json.loads((study / "compare.json").read_text())


def test_every_arm_gets_the_rows_that_fit_would_and_best_yaml_reproduces_its_score(study, findings, table):
    run = stitchwork.fit(study / "best.yaml", {"trainer": {"default_root_dir": "again"}})
    split = read_cells(run / "split.csv")
    paths = {name: [str(table.parent / own) for own in rows["image"]] for name, rows in split.groupby("split")}
    notes = read_notes(study)
    assert len(notes) == 2 * 11 and {len(note["tasks"]) for note in notes} == {1, 2, 3}
    for note in notes:
        assert (note["train"], note["val"], note["draws"]) == (paths["train"], paths["val"], notes[0]["draws"])
        assert "test" not in note
    chosen = findings["arms"][findings["recommendation"]["arm"]]
    assert chosen["score_by_seed"][0] == pytest.approx(read_metrics(run)["val/score"])


def test_gains_follow_their_formulas(findings):
    arms, tasks = findings["arms"], findings["tasks"]
    assert [(own["metric"], own["higher_is_better"]) for own in tasks.values()] == [("f1", True)] * 2 + [("mae", False)]
    ours, alone = ([arms[arm]["tasks"][name]["metrics"] for name in NAMES] for arm in ("cross-stitch", "alone"))
    relative = [
        (own[metric] - base[metric]) / base[metric] * sign
        for own, base, metric, sign in zip(ours, alone, ["f1", "f1", "mae"], [1, 1, -1], strict=True)
    ]
    assert arms["cross-stitch"]["relative_gain"]["value"] == pytest.approx(np.mean(relative))
    assert arms["shared"]["gain"]["value"] == pytest.approx(arms["shared"]["score"] - arms["alone"]["score"])
    steps = {name: arm["training"]["steps"] for name, arm in arms.items()}
    assert steps["warm cross-stitch"] == steps["alone"] + steps["cross-stitch"] == 4 * steps["shared"]
    by_depth = sorted(
        (arm["depth"], -arm["flops"]) for arm in arms.values() if arm["kind"] in ("alone", "branch", "shared")
    )
    assert len(by_depth) == 3 and by_depth[0][1] < by_depth[1][1] < by_depth[2][1]
    assert {name: set(row) for name, row in findings["affinity"].items()} == {n: set(NAMES) - {n} for n in NAMES}
    assert [own["task"] for own in findings["rare_classes"]] == NAMES[:2]
    assert np.array(findings["stitches"]["cross-stitch"]["dense"]).sum(axis=1) == pytest.approx(1, abs=0.1)


def test_a_failed_trial_is_reported_and_names_stay_text(study, findings):
    assert list(findings["failures"]) == ["unlucky, seed 1"] and findings["arms"]["unlucky"]["failed"] == 1
    assert "unlucky" not in findings["recommendation"]["as_good"]
    page = (study / "compare.html").read_text()
    assert "&lt;b&gt;as planned" in page and "a.b &lt;i&gt;$" in page and "<i>" not in page
    assert {file.stem for file in study.glob("*.png")} == {"gains", "depth", "affinity", "stitches"}
    assert "balancing" not in page
    assert {file.parent.name.split("-seed")[0][-5:] for file in study.rglob("*.ckpt")} == {"alone"}


def test_another_arm_keeps_the_finished_trials(cli, config, study, no_plots):
    copy = shutil.copytree(study, Path("runs", study.name))
    options = ["--seeds=1", "--depths=0", "--cross_stitch=false", "--balancing=[dwa]"]
    out = cli("compare", config, "--trainer.default_root_dir=runs", *options).succeeded().out
    assert "1 of 5 trials to run" in out and "One seed cannot tell" in out and "shared + dwa" in out
    assert len(read_notes(copy)) == len(read_notes(study)) + 1 and Path("runs/latest").resolve() == copy.resolve()


def test_the_configs_balancing_stays_on_where_tasks_share_and_the_verdict_says_so(cli, config, no_plots):
    options = ["--seeds=1", "--depths=0", "--cross_stitch=false", "--model.balancing=dwa", "--balancing=[dwa, fixed]"]
    outcome = cli("compare", config, "--trainer.default_root_dir=runs", *options).succeeded()
    assert "'shared + dwa' is left out" in outcome.err
    found = json.loads(Path("runs/latest/compare.json").read_text())
    expected = {"alone": None, "shared": "dwa", "shared + fixed": "fixed"}
    assert {name: arm["balancing"] for name, arm in found["arms"].items()} == expected
    assert "`balancing: dwa`, so the gains include its effect" in str(found["recommendation"]["text"])
    (trained,) = Path("runs/latest/trials").glob("shared-seed0-*/config.yaml")
    assert "balancing: dwa" in trained.read_text()


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--seeds=0"], "seeds must be from 1"),
        (["--model.unfreeze=0"], "Raise `unfreeze`"),
        (["--data.val_share=0.03"], "too few to compare"),
        (["--depths=[blocks.7]"], "The arm 'branch at blocks.7'"),
        (["--depths=0", "--cross_stitch=false", "--arms={other: {data.split_seed: 1}}"], "data.split_seed cannot vary"),
    ],
)
def test_what_cannot_be_compared_is_refused_before_any_training(cli, config, arguments, says):
    cli("compare", config, "--trainer.default_root_dir=runs", *arguments).refused(says)
    assert not Path("runs").exists()


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    return compare_cases.write_table(tmp_path_factory.mktemp("digits"))


def test_it_finds_the_gain_of_a_task_with_few_labels(digits, no_plots):
    found = compare_cases.findings(compare_cases.starved(digits), seeds=4)
    assert found["arms"]["shared"]["tasks"]["remainder"]["gain"]["verdict"] == "better"
    assert found["recommendation"]["arm"] == "shared" and "Sharing helps remainder" in str(found["recommendation"])


def test_it_finds_the_harm_of_a_conflicting_task_but_no_difference_between_twins(digits, no_plots):
    found = compare_cases.findings(compare_cases.conflicting(digits), arms={"twin": {"seed_everything": 100}})
    assert found["recommendation"]["arm"] == "alone"
    assert found["arms"]["shared"]["behind"] == found["arms"]["twin"]["behind"] == ["alone"]
    assert found["arms"]["shared"]["score"] != found["arms"]["twin"]["score"]


def test_dense_tasks_are_compared_like_any_other(tmp_path):
    config = tiny_config(write_rooms(tmp_path / "rooms", 24, (32, 32)), "runs")
    config["data"] |= {"val_share": 0.3, "augment": None}
    config["data"]["tasks"] = {"mask": task("Segmentation", width=16), "normals": task("Normals", width=16)}
    study = stitchwork.compare(config, {"trainer": {"max_epochs": 1}}, seeds=2, **compare_cases.ONLY_SHARED)
    found = json.loads((study / "compare.json").read_text())
    assert [(own["metric"], own["higher_is_better"]) for own in found["tasks"].values()] == [
        ("miou", True),
        ("mean_angle", False),
    ]
    assert found["arms"]["shared"]["tasks"]["normals"]["gain"]["interval"]
    assert {own["metric"] for own in found["rare_classes"]} == {"iou"}
