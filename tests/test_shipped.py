"""The configs, scripts and examples that come with the project."""

import re
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml
from tests.helpers import ACCELERATOR, REPOSITORY, read_cells, read_metrics, run_program

import stitchwork
from stitchwork.cli.help import FIRST_RUN
from stitchwork.defaults import DEFAULT_BACKBONE
from stitchwork.demo import write_demo_config
from stitchwork.demo_rooms import write_rooms

QUICK = ("--model.init_args.pretrained=false", "--data.size=32", "--trainer.max_steps=2", "--data.batch_size=8")
TINY = (*QUICK, "--model.init_args.backbone=test_resnet")
HERE = (f"--trainer.accelerator={ACCELERATOR}", "--trainer.devices=1", "--trainer.default_root_dir=runs")


@pytest.fixture
def data(table):
    """The demo's data, and a stand-in for BRACOL in its authors' layout, prepared as docs/bracol.md says."""
    shutil.copytree(table.parent, "data/demo")
    Path("data/bracol/leaf").mkdir(parents=True)
    for number, name in enumerate(read_cells(table)["image"][:40]):
        shutil.copy(table.parent / name, f"data/bracol/leaf/{number}.jpg")
    leaves = pd.DataFrame({"id": range(40), "predominant_stress": [0, 1, 2, 3] * 10, "severity": [0, 1] * 20})
    for code, stress in enumerate(["miner", "rust", "phoma", "cercospora"], start=1):
        leaves[stress] = ((leaves["predominant_stress"] == code) | (leaves["id"] % 5 == code)).astype(int)
    leaves.to_csv("data/bracol/dataset.csv", index=False)
    runpy.run_path(REPOSITORY / "scripts/bracol_table.py")["main"](Path("data/bracol"))


def write_rooms_as_nyuv2():
    """The rendered rooms, and a copy in the layout of docs/nyuv2.md."""
    rooms = write_rooms(count=30, size=(48, 64)).parent
    for kind, name in {"mask": "labels13", "depth": "depth", "normals": "normals"}.items():
        shutil.copytree(rooms / kind, f"data/nyuv2/{name}")
    for number, photo in enumerate(sorted(rooms.glob("photos/*"))):
        (folder := Path("data/nyuv2", "train" if number < 24 else "test")).mkdir(exist_ok=True)
        shutil.copy(photo, folder / f"rgb_{number}.png")
    runpy.run_path(REPOSITORY / "scripts/nyuv2_table.py")["main"](Path("data/nyuv2"))


def shipped_configs():
    """Each backbone trains in its first config, and in any that refers to its parts. A tiny one stands in elsewhere."""
    seen = set()
    for file in sorted((REPOSITORY / "configs").glob("*.yaml")):
        settings = yaml.safe_load(file.read_text())["model"].get("init_args", {})
        backbone = settings.get("backbone", DEFAULT_BACKBONE)
        parts = [settings.get(key, 0) for key in ("unfreeze", "branch_at", "stitches", "backbone_args")]
        stand_in = backbone in seen and all(isinstance(own, int | float) for own in parts)
        seen.add(backbone)
        yield pytest.param(file, TINY if stand_in else QUICK, id=file.name)


@pytest.mark.parametrize(("file", "options"), list(shipped_configs()))
def test_every_config_trains_and_its_checkpoint_scores(cli, data, file, options):
    if file.stem in ("rooms", "nyuv2"):
        write_rooms_as_nyuv2()
    cli("fit", "--config", file, *options, *HERE, "--report=false").succeeded()
    cli("test", "--ckpt_path=runs/latest/best.ckpt").succeeded()
    counts = {key: value for key, value in read_metrics(Path("runs/latest")).items() if key.endswith("/count")}
    assert {key.partition("/")[0] for key in counts} == {"val", "test"} and min(counts.values()) > 0


def test_the_bracol_table_keeps_each_stress_as_a_column(data):
    given, written = (pd.read_csv(f"data/bracol/{name}.csv") for name in ("dataset", "leaves"))
    columns = ["miner", "rust", "phoma", "cercospora", "severity"]
    assert written[columns].equals(given[columns])
    assert list(written["stress"][:4]) == ["healthy", "miner", "rust", "phoma"]


def test_the_demo_writes_the_shipped_config_and_spares_an_edited_one():
    Path("data/demo").mkdir(parents=True)
    written = write_demo_config(Path("data/demo/labels.csv"))
    assert stitchwork.load_config(written) == stitchwork.load_config(REPOSITORY / "configs/demo.yaml")
    written.write_text("edited")
    assert write_demo_config(Path("data/demo/labels.csv")).read_text() == "edited"


def test_the_first_run_in_the_help_works_with_the_drafted_config(cli, table):
    shutil.copytree(table.parent, ".", dirs_exist_ok=True)
    Path("new_photos").symlink_to("photos/3")
    for command, saved_as in re.findall(r"^  stitchwork ([^>\n]+)(?:> (\S+))?", FIRST_RUN, flags=re.M):
        options = (*TINY, *HERE[:2], "--report=false") if command.startswith("fit") else ()
        printed = cli(*command.split(), *options).succeeded().out
        if saved_as:
            Path(saved_as).write_text(printed)
    assert len(read_cells("predictions.csv")) == len(list(Path("new_photos").iterdir()))


def test_the_guide_to_extending_works_as_written(cli, data):
    guide = (REPOSITORY / "docs/extending.md").read_text()
    for code, name in re.findall(r"```python\n(# (\w+\.py)\n.*?)```", guide, flags=re.S):
        Path(name).write_text(code)
    Path("own.yaml").write_text(re.search(r"```yaml\n(.*?)```", guide, flags=re.S)[1])
    # With -P the working directory is not on Python's path, as for the installed command.
    run_program("fit", "--config=own.yaml", "--trainer.max_epochs=3", *HERE, launcher=["-P"]).succeeded()
    assert read_metrics(Path("runs/latest"))["val/tilt/error"] < 45

    checkpoint = "--ckpt_path=runs/latest/best.ckpt"
    cli("test", checkpoint).refused("--plugins+=shared_gate")
    cli("predict", checkpoint, "--input=data/demo/photos/3", "--plugins=[angle, small_net, shared_gate]").succeeded()
    assert pd.read_csv("predictions.csv")["tilt"].abs().median() < 45
    assert all(own.requires_grad for own in stitchwork.load_model("runs/latest/best.ckpt").parameters())


def test_the_readmes_commands_work_as_written(cli, table):
    readme = (REPOSITORY / "README.md").read_text()
    shutil.copytree(table.parent / "photos", "photos")
    cells = read_cells(table).rename(columns={"ink": "species", "dot": "damage", "tilt": "weight"})
    cells[re.search(r"```csv\n(.*)", readme)[1].split(",")].to_csv("labels.csv", index=False)
    Path("leaves.yaml").write_text(re.search(r"```yaml\n(.*?)```", readme, flags=re.S)[1])
    commands = [line.split() for line in re.findall(r"^python -m src ([^#>\n]+)", readme, flags=re.M)]
    assert [words[0] for words in commands] == ["init", "check", "fit", "test", "predict"]
    for words in commands:
        cli(*words, *(TINY + HERE if words[0] == "fit" else ())).succeeded()
    assert len(predicted := read_cells("predictions.csv")) == len(cells)
    assert set(predicted["species"]) <= {"red", "green", "blue"}
