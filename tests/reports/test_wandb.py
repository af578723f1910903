"""What a real offline run records, and the workspace that shows it. No server is ever called."""

import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import wandb
from tests.helpers import TASKS, model_settings, read_cells, read_metrics, tiny_config
from wandb_workspaces.workspaces import _api

import stitchwork
from stitchwork.reports.history import read_history

OFFLINE = {"wandb": {"mode": "offline"}}


class Record:
    """A run's .wandb file, read by W&B's own inspector."""

    def __init__(self, run):
        (self.file,) = run.glob("wandb/offline-*/*.wandb")
        command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", self.file]
        self.lines = list(map(json.loads, subprocess.run(command, capture_output=True, check=True).stdout.splitlines()))
        self.history = [own["item"] for own in self.of("history")]
        self.keys = {key.removesuffix("._type") for row in self.history for key in row}  # media have one

    def of(self, kind):
        return [line[kind] for line in self.lines if kind in line]


@pytest.fixture(scope="module")
def everything(table, tmp_path_factory):
    """A config with all that W&B can be sent, its run and its record."""
    config = tiny_config(table, tmp_path_factory.mktemp("runs")) | model_settings("CrossStitch", lr="auto", stitches=2)
    config["model"]["init_args"]["log_cosines"] = True
    config["data"]["tasks"]["tilt"] = {"class_path": "Regression", "init_args": {"weight": 0.5}}
    config["trainer"]["max_epochs"] = 3
    config["wandb"] = {"mode": "offline", "group": "study", "upload_photos": True, "upload_checkpoint": True}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stitchwork.training.range_test.RATES", [1e-3, 3e-3, 1e-2, 3e-2])
        patch.chdir(tmp_path_factory.mktemp("checkout"))
        commit = ["-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "--allow-empty", "-m", "a"]
        for words in (["init"], commit, ["rev-parse", "HEAD"]):
            head = subprocess.run(["git", *words], capture_output=True, text=True, check=True).stdout.strip()
        run = stitchwork.fit(config)
    return SimpleNamespace(config=config, run=run, record=Record(run), commit=head)


class Server:
    """Answers the two GraphQL calls of wandb-workspaces, from memory."""

    def __init__(self):
        self.projects, self.views = set(), {}
        self.settings, self.default_entity = {"entity": None}, "team"
        self._service_api = SimpleNamespace(execute_graphql=self.answer, app_url="http://127.0.0.1/")

    def create_project(self, name, entity):
        self.projects.add((entity, name))

    def answer(self, query, variables):
        known = (variables["entityName"], variables["projectName"]) in self.projects
        if "upsertView" not in query:
            edges = [{"node": view} for view in self.views.values() if view["name"] == variables["viewName"]]
            return {"project": {"allViews": {"edges": edges}} if known else None}
        assert known
        view_id = variables.get("id") or f"view{len(self.views)}"
        self.views[view_id] = {**variables, "id": view_id}
        return {"upsertView": {"view": self.views[view_id]}}

    def sections(self):
        (view,) = self.views.values()
        return {own["name"]: own for own in json.loads(view["spec"])["section"]["panelBankConfig"]["sections"]}


@pytest.fixture
def server(monkeypatch):
    server = Server()
    monkeypatch.setattr(wandb, "Api", lambda **_: server)
    monkeypatch.setattr(wandb, "login", lambda **_: True)
    return server


def test_the_record_has_the_local_logs_values_on_the_step_axis(everything):
    local = read_history(everything.run)
    remote = [row for row in everything.record.history if "trainer/global_step" in row and "epoch" in row]
    assert len(remote) == len(local) > 5
    for ours, theirs in zip(local, remote, strict=True):
        assert theirs["trainer/global_step"] == ours.pop("step")
        assert {key: theirs[key] for key in ours} == pytest.approx(ours)
    training, validation = local[-2:]
    assert training["weight/tilt"] == 0.5 and training["speed/images_per_second"] > 0
    total = sum(training[f"weight/{task}"] * training[f"train/{task}/loss"] for task in TASKS)
    assert training["train/loss"] == pytest.approx(total)
    assert training["lr/stitches"] == pytest.approx(10 * training["lr/heads"])
    weights = stitchwork.load_model(everything.run / "last.ckpt").sharing_figures()
    assert len(weights) == 2 * len(TASKS) ** 2 and {key: validation[key] for key in weights} == pytest.approx(weights)


def test_the_summary_is_the_best_models_and_the_config_says_where_it_came_from(everything):
    record, summary = everything.record, {}
    for update in record.of("summary"):
        summary |= update.get("update", {})
    scores = read_metrics(everything.run)
    assert {key: summary[key] for key in scores} == pytest.approx(scores)
    started = record.of("run")[0]
    config = started["config"]["update"]
    assert started["run_group"] == "study" and config["git_commit"] == everything.commit
    assert config["data"]["batch_size"] == 16 and set(config["data_fingerprints"]) == {"train", "val", "test"}
    (model,) = [artifact for artifact in record.of("artifact") if artifact["type"] == "model"]
    assert model["manifest"]["contents"][0]["size"] == str((everything.run / "best.ckpt").stat().st_size)


def test_every_panel_of_the_workspace_shows_something_that_the_run_recorded(everything, server):
    stitchwork.dashboard(everything.config)
    sections, keys = server.sections(), everything.record.keys
    assert list(sections) == ["Overview", *(f"Task: {task}" for task in TASKS), "Training", "Sharing"]
    for panel in (panel["config"] for section in sections.values() for panel in section["panels"]):
        shown = [*panel.get("metrics", []), *panel.get("mediaKeys", [])]
        shown += re.findall(r'"val": "(val/[^"]*)"', json.dumps(panel.get("panel2Config")))
        if "metricRegex" in panel:
            assert panel["useMetricRegex"]
            shown += [key for key in keys if re.search(panel["metricRegex"], key)]
        assert shown and {*shown, panel.get("xAxis", shown[0])} <= keys, panel
    assert {"val/ink/confusion", "val/ink/classes", "val/ink/mistakes", "lr/range_test", "stitch/by_depth"} <= keys
    assert "^cosine/" in [panel["config"].get("metricRegex") for panel in sections["Training"]["panels"]]


def test_running_dashboard_again_updates_the_workspace_and_keeps_the_users_sections(cli, config, server):
    address = stitchwork.dashboard(config)
    assert address == "http://127.0.0.1/team/stitchwork?nw=stitchwork"
    spec = json.loads(server.views["view0"]["spec"])
    spec["section"]["panelBankConfig"]["sections"][0]["name"] = "Mine"
    server.views["view0"]["spec"] = json.dumps(spec)
    config["data"]["tasks"] = {"digit": "Multiclass"}
    assert address in cli("dashboard", config).succeeded().out
    assert list(server.sections()) == ["Overview", "Task: digit", "Training", "Mine"]


def test_dashboard_explains_a_missing_key_and_a_failing_server(cli, config, server, monkeypatch):
    monkeypatch.setattr(_api, "execute_graphql", lambda *_: 1 / 0)
    cli("dashboard", config).refused("did not save", "division by zero")
    monkeypatch.setattr(wandb, "login", lambda **_: False)
    cli("dashboard", config).refused("wandb login")


def test_by_default_no_photo_file_name_or_checkpoint_is_recorded(config):
    run = stitchwork.fit(config, OFFLINE, {"report": True})
    record = Record(run)
    assert "val/ink/confusion" in record.keys and not any("mistakes" in key for key in record.keys)
    assert {artifact["type"] for artifact in record.of("artifact")} <= {"run_table"}
    for file in filter(Path.is_file, (run / "wandb").rglob("*")):
        assert file.suffix not in (".png", ".jpg", ".ckpt")
        assert not re.search(rb"photos/\d/|base64", file.read_bytes()), file
    confusion = next(record.file.parent.glob("files/media/html/val/ink/confusion*")).read_text()
    assert re.search(r"<figure.*</figure>", confusion, re.S)[0] in (run / "report.html").read_text()


def test_the_figures_of_many_classes_are_logged_but_get_no_panels(config, own_table):
    read_cells(own_table).assign(species=[f"kind_{row % 20}" for row in range(120)]).to_csv(own_table, index=False)
    config["data"] |= {"table": str(own_table), "tasks": {"species": "Multiclass", "ink": "Multiclass"}}
    record = Record(stitchwork.fit(config, OFFLINE, {"trainer": {"max_steps": 1}}))
    hidden = {metric["name"] for metric in record.of("metric") if metric.get("options", {}).get("hidden")}
    assert hidden == {key for key in record.keys if "kind_" in key} and len(hidden) >= 40
    assert {"val/species/f1", "val/ink/f1_red"} <= record.keys


@pytest.mark.parametrize("broken", ["init", "log"])
def test_a_wandb_failure_costs_neither_the_model_nor_the_report(cli, config, finished_run, monkeypatch, broken):
    monkeypatch.setattr(wandb if broken == "init" else wandb.Run, broken, lambda *_, **__: 1 / 0)
    csv_logger = {"class_path": "lightning.pytorch.loggers.CSVLogger", "init_args": {"save_dir": "csv"}}
    outcome = cli("fit", config, OFFLINE, {"report": True, "trainer": {"logger": csv_logger}}).succeeded()
    assert "W&B failed (division by zero)" in outcome.out
    assert read_metrics(Path("runs/latest")) == pytest.approx(read_metrics(finished_run))
    assert Path("runs/latest/report.html").exists()
    assert "val/ink/f1" in next(Path("csv").rglob("metrics.csv")).read_text()
