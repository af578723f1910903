"""`tune`: its spaces, folds and pruning, and how it gets through failures, kills and several processes."""

import json
import signal
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import yaml
from filelock import FileLock
from hypothesis import given
from hypothesis import strategies as st
from tests.helpers import REPOSITORY, model_settings, read_cells, read_metrics, tiny_config
from tests.studies.watching import read_notes, watched

import stitchwork
from stitchwork.files import write_json
from stitchwork.studies.processes import share_machine
from stitchwork.studies.search import Search
from stitchwork.studies.space import SETTINGS, Range, Space, read_space
from stitchwork.studies.training_run import Progress
from stitchwork.studies.trial import RUNNING, Trial

RATES = {"model.lr": [1e-6, 1e-2]}
SPACES = REPOSITORY / "configs/spaces"


def small(config):
    config["data"] |= {"size": 8, "batch_size": 48, "augment": None}
    config["data"]["tasks"] = {"ink": "Multiclass", "tilt": "Regression"}
    return config | model_settings(backbone="small_cnn", backbone_args={"depth": 2})


@pytest.fixture
def config(config):
    return small(config)


@pytest.fixture(scope="module")
def undisturbed(table, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stitchwork.studies.tune.write_page", lambda *_: "nowhere")
        return scores(stitchwork.tune(small(tiny_config(table, tmp_path_factory.mktemp("runs"))), space=RATES))


def scores(study):
    return read_cells(study / "trials.csv").drop(columns="seconds")


def test_a_grid_survives_a_bad_value_and_its_best_yaml_gives_the_printed_score(cli, config, tmp_path):
    Path("space.yaml").write_text("model:\n  lr: [1e-6, 1e-2]\n  dropout: [0, 1.5]\nmetric: val/tilt/mae\n")
    out = cli("tune", config, "--space=space.yaml", "--baseline").succeeded().out
    assert "5 of 5 trials to run" in out and "lowest val/tilt/mae" in out and "2 of 5 trials failed" in out
    study = tmp_path / "runs/latest"
    trials = pd.read_csv(study / "trials.csv")
    assert trials["error"].str.contains("dropout must be").tolist() == (trials["model.dropout"] == 1.5).tolist()
    assert trials.set_index("trial")["model.lr"]["baseline"] == 3e-3  # which the config leaves to the model
    assert all((study / name).stat().st_size for name in ("tune.html", "history.png", "parameters.png"))
    assert not list(study.rglob("*.ckpt"))
    assert "2 of 5 trials to run" in cli("tune", config, "--space=space.yaml", "--baseline").succeeded().out
    best = read_metrics(stitchwork.fit(study / "best.yaml"))["val/tilt/mae"]
    assert best == pytest.approx(trials["val/tilt/mae"].min()) and f"Best val/tilt/mae: {best:.3g}" in out


def test_folds_are_stratified_keep_groups_whole_and_leave_out_the_test_rows(config, own_table, no_plots):
    cells = read_cells(own_table)
    cells["plant"] = cells.index // 2
    cells["split"] = ["train"] * 80 + ["val"] * 20 + ["test"] * 20
    cells.loc[0, "ink"] = "unique"
    cells.to_csv(own_table, index=False)
    changes = {"data": {"table": own_table, "group": "plant"}}
    study = stitchwork.tune(config, changes, watched("Notes"), space={"model.lr": [1e-2]}, folds=3)
    cells.index = [str(own_table.parent / name) for name in cells["image"]]
    notes = read_notes(study)
    assert sorted(path for note in notes for path in note["val"]) == sorted(cells.index[2:100])
    for note in notes:
        assert sorted(note["train"] + note["val"]) == sorted(cells.index[:100]) and "test" not in note
        assert not set(cells["plant"][note["train"]]) & set(cells["plant"][note["val"]])
    counts = pd.DataFrame([cells["ink"][note["val"]].value_counts() for note in notes])[["red", "green", "blue"]]
    assert (counts.max() - counts.min()).max() <= 4
    (trial,) = pd.read_csv(study / "trials.csv").to_dict("records")
    assert trial["val/score"] == pytest.approx(sum(trial[f"fold {fold}"] for fold in (1, 2, 3)) / 3)


def test_folds_never_score_what_the_starting_weights_were_trained_on(config, no_plots):
    first = stitchwork.fit(config, watched("Notes"), {"data": {"val_share": 0.4}})
    warm = model_settings(
        backbone="small_cnn", backbone_args={"depth": 2}, init_from=str(first.parent / "latest/best.ckpt")
    )
    arguments = (config, warm, watched("Notes"))
    study = stitchwork.tune(*arguments, space={"model.lr": [1e-2]}, folds=2)
    assert {path for note in read_notes(study) for path in note["val"]} == set(read_notes(first)[0]["val"])
    assert stitchwork.tune(*arguments, space={"model.lr": [1e-2]}, folds=2) == study  # though `latest` has moved


def test_weak_trials_are_pruned_and_never_win(config, no_plots):
    space = {"model.lr": [1e-8, 1e-7, 1e-6, 0.01, 0.02, 0.03], "metric": "val/loss"}
    study = stitchwork.tune(config, {"trainer": {"max_epochs": 3}}, space=space, prune=True)
    found = json.loads((study / "tune.json").read_text())
    pruned = [trial for trial in found["trials"] if trial["state"] == "pruned"]
    assert pruned and all(len(trial["curve"]) < 3 and trial["value"] > found["best"]["value"] for trial in pruned)
    assert [trial["state"] for trial in found["trials"][:3]] == ["complete"] * 3


def test_the_start_of_every_fold_is_spared(tmp_path):
    folders = [tmp_path / str(number) for number in range(3)]
    for own in folders:
        curve = [[step, 0.9] for step in (10, 50, 100, 110, 150)]
        write_json(own / SETTINGS, {"rate": 1})
        write_json(own / "result.json", {"value": 0.9, "pruned": False, "curve": curve})
    search = Search(Space({"rate": [1]}, "random", 3, 2, True, "val/score", True, False), folders, 0)
    assert [step for step, _ in curve if search.is_hopeless(step, 0.1)] == [50, 100, 150]
    assert not search.is_hopeless(50, 0.95)


def test_the_first_of_many_validations_is_not_taken_for_the_end_of_the_fold_before(tmp_path):
    progress = Progress(tmp_path, {}, 10, None, [], judge=None, metric="val/score")
    trainer = SimpleNamespace(global_step=1, estimated_stepping_batches=300)
    progress.keep_if_best(trainer, SimpleNamespace(scores={"val/score": 0.1}))
    assert progress.curve == [[1, 0.1]]


def proposals(folder, sampler, count, value):
    parameters = {"rate": Range(1e-5, 1.0, log=True), "layers": [[], [8]], "steps": Range(1, 9)}
    space, found = Space(parameters, sampler, count, None, False, "val/loss", False, False), []
    folders = [folder / sampler / str(number) for number in range(count)]
    for number, own in enumerate(folders):
        found.append(Search(space, folders, 0).propose(number))  # afresh, as after a restart
        write_json(own / SETTINGS, found[-1])
        write_json(own / "result.json", {"value": value(found[-1]), "pruned": False, "curve": []})
    return pd.DataFrame(found)


def test_tpe_closes_in_on_the_best_value_and_no_proposal_repeats(tmp_path):
    tpe, random = (proposals(tmp_path, name, 24, lambda own: own["rate"]) for name in ("tpe", "random"))
    assert tpe["rate"][12:].median() < random["rate"][12:].median() / 5
    assert not tpe.astype(str).duplicated().any() and tpe["steps"].dtype == int and tpe["rate"].between(1e-5, 1).all()


def test_a_signal_stops_the_study_and_the_same_command_goes_on_from_that_step(cli, config, undisturbed, no_plots):
    command = ("tune", config, watched("Notes", "SignalOnce"), f"--space={json.dumps(RATES)}")
    Path("signal").write_text(str(int(signal.SIGTERM)))
    assert cli(*command).refused("continues the study").code == 128 + signal.SIGTERM
    cli(*command).succeeded()
    assert [note["step"] for note in read_notes(Path("runs/latest"))] == [0, 3, 0]
    assert scores(Path("runs/latest")).equals(undisturbed)


def test_jobs_share_the_trials_and_make_up_for_one_that_is_killed(config, undisturbed, no_plots):
    Path("signal").write_text(str(int(signal.SIGKILL)))
    study = stitchwork.tune(config, watched("Notes", "SignalOnce", "AboveSuspicion"), space=RATES, jobs=2)
    assert scores(study).equals(undisturbed)
    assert len(read_notes(study)) == 3 and Path("signalled").exists()


def test_a_checkpoint_under_latest_names_the_newest_runs_once_a_study_has_the_link(cli, config, no_plots):
    run, study = stitchwork.fit(config), stitchwork.tune(config, space={"model.lr": [1e-2]})
    cli("test", "--ckpt_path=runs/latest/best.ckpt").refused(
        "a study", str(run / "best.ckpt"), str(study / "best.yaml")
    )


def test_a_new_study_says_how_an_unfinished_one_differs(cli, config):
    command = ("tune", config, f"--space={json.dumps(RATES)}", "--trainer.max_time=00:00:00:00")
    assert "unfinished" not in cli(*command, "--model.dropout=0.25").succeeded().out
    out = " ".join(cli(*command, "--model.dropout=0.5").succeeded().out.split())
    assert "is unfinished, but differs in model.init_args.dropout (was 0.25)." in out


def test_a_trial_whose_process_died_gets_one_of_its_own(tmp_path):
    trial = Trial("first", tmp_path, lambda own_process: f"{own_process}, {(tmp_path / RUNNING).exists()}", 1)
    (tmp_path / RUNNING).touch()
    assert [trial.attempt(own_process=False) for _ in range(2)] == ["True, True", "False, True"]


def test_a_trial_that_another_process_holds_is_left_to_it(cli, config, no_plots):
    command = ("tune", config, "--space={model.lr: {min: 1e-3, max: 1e-2}}")
    cli(*command, "--trials=1", "--trainer.max_time=00:00:00:00").succeeded()
    assert not list(Path("runs/latest").rglob("result.json"))
    with FileLock("runs/latest/trials/001/.lock"):
        assert "Other processes are at work on trial 1." in cli(*command, "--trials=2").succeeded().out
    assert not Path("runs/latest/best.yaml").exists()
    assert "1 of 2 trials to run" in cli(*command, "--trials=2").succeeded().out
    assert Path("runs/latest/best.yaml").exists()


def test_a_trial_on_two_devices_runs_apart(config, no_plots):
    place = {"trainer": {"devices": 2, "accelerator": "cpu"}}
    study = stitchwork.tune(config, place, watched("Notes"), space={"model.lr": [1e-2]}, prune=True)
    assert [note["ranks"] for note in read_notes(study)] == [2, 2]
    assert json.loads((study / "tune.json").read_text())["best"]["scores"]["val/ink/count"] > 0


@given(st.integers(1, 8), st.integers(1, 4))
def test_jobs_get_gpus_of_their_own(jobs, each):
    shares = [own["CUDA_VISIBLE_DEVICES"].split(",") for own in share_machine(jobs, jobs * each, each)]
    assert {len(own) for own in shares} == {each} and len({gpu for own in shares for gpu in own}) == jobs * each


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("lr: [0.1]", "Did you mean 'model.init_args.lr'"),
        ("model.dropuot: [0.1]", "Did you mean 'dropout'"),
        ("model.lr: 0.1", "needs a list"),
        ("model.lr: [0.1]\nmodel.lr: [0.2]", "set twice"),
        ("model.lr: {min: 0, max: 1, log: true}", "min above 0"),
        ("model.lr: {min: 0.1, max: 1}\nsampler: grid", "a grid needs a list"),
        ("data.val_share: [0.1, 0.2]", "cannot vary"),
        ("data.features: [[a], [b]]", "cannot vary"),
        ("data.tasks.ink.weight: [0.1, 1]\nmetric: val/loss", "changes what val/loss measures"),
        ("data.tasks.inc.weight: [1, 2]", "Did you mean 'ink'"),
        ("model.lr: [0.1]\nmetric: test/score", "validation split"),
        ("model.lr: [0.1]\nmetric: val/inc/f1", "Did you mean 'val/ink/f1'"),
        ("trails: 3\nparameters: {model.lr: [0.1]}", "Did you mean 'trials'"),
    ],
)
def test_a_faulty_space_is_refused_before_any_training(config, text, says):
    Path("space.yaml").write_text(text)
    with pytest.raises(stitchwork.StitchworkError, match=says):
        stitchwork.tune(config, space="space.yaml")
    assert not Path("runs").exists()


def test_the_shipped_spaces_and_the_sweep_fit_their_configs(cli):
    small, bracol = (stitchwork.load_config(SPACES.parent / name) for name in ("small_cnn.yaml", "bracol.yaml"))
    grid = read_space(SPACES / "small_cnn.yaml", small, {})
    assert (grid.trials, grid.folds, len({json.dumps(point) for point in grid.grid()})) == (8, 3, 8)
    rates, sweep = (
        read_space(SPACES / "rates.yaml", bracol, {}),
        yaml.safe_load((SPACES / "wandb_sweep.yaml").read_text()),
    )
    assert {key: (own["min"], own["max"]) for key, own in sweep["parameters"].items()} == {
        key: (own.min, own.max) for key, own in rates.parameters.items()
    }
    words = [word.replace("configs/", f"{SPACES.parent}/") for word in sweep["command"][4:-1]]
    arguments = [f"--{key}={own['max']}" for key, own in sweep["parameters"].items()]  # as the agent passes them
    assert "dropout: 0.5" in cli(*words, *arguments, "--print_config").succeeded().out


def test_the_guides_space_is_valid():
    Path("space.yaml").write_text((REPOSITORY / "docs/tune.md").read_text().split("```yaml\n")[1].split("```")[0])
    space = read_space("space.yaml", stitchwork.load_config(SPACES.parent / "bracol.yaml"), {"trials": 50})
    assert (space.trials, len(space.parameters)) == (50, 5)
    assert not space.parameters["model.init_args.dropout"].is_whole
