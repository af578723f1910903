"""Small data and models. Nothing here needs the network or an account."""

import os
import shutil

import pytest

# Before torch and W&B load. One thread each, since the tests already run side by side.
os.environ.update(OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1", WANDB_MODE="disabled", WANDB_ERROR_REPORTING="false")
os.environ["HF_HUB_CACHE"] = os.path.join(os.devnull, "empty")  # noqa: PTH118 - as on a machine with no weights
os.environ.pop("WANDB_API_KEY", None)

import hypothesis
from tests.helpers import Outcome, tiny_config

import stitchwork
from stitchwork.cli.main import main
from stitchwork.demo import write_demo_data

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    for variable in ("XDG_CACHE_HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "NETRC"):
        os.environ[variable] = str(home / variable.lower())


@pytest.fixture(autouse=True)
def own_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def table(tmp_path_factory, private_folders):
    """120 of the demo's scenes. Shared: use `own_table` to change anything."""
    return write_demo_data(tmp_path_factory.mktemp("scenes"), count=120)


@pytest.fixture
def own_table(table, tmp_path):
    return shutil.copytree(table.parent, tmp_path / "scenes") / table.name


@pytest.fixture
def config(table, tmp_path):
    """Five kinds of task on a tiny network. Stack changes on it: `stitchwork.fit(config, {...})`."""
    return tiny_config(table, tmp_path / "runs")


@pytest.fixture(scope="session")
def finished_run(table, tmp_path_factory):
    """Shared: use `run` to change anything."""
    return stitchwork.fit(tiny_config(table, tmp_path_factory.mktemp("runs")))


@pytest.fixture
def run(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process. A dictionary stands for a config file."""

    def invoke(*arguments):
        capsys.readouterr()
        try:
            main(Outcome.words(arguments))
            code = 0
        except SystemExit as stop:
            code = stop.code or 0
        return Outcome(code, *capsys.readouterr())

    return invoke
