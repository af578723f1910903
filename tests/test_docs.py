"""The README and docs/, read literally against the code.

Examples that need more are run beside their subject: the README's commands and the guide to extending in
test_shipped.py, the ONNX script in serving/, and the estimator's in studies/.
"""

import inspect
import re
import shlex
import shutil
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path

import pytest
import yaml
from jsonargparse import get_loader
from markdown_it import MarkdownIt
from PIL import Image
from tests.helpers import REPOSITORY

import stitchwork
from stitchwork import tasks
from stitchwork.cli.lightning_cli import COMMANDS, StitchworkCLI
from stitchwork.data.augment import Augment
from stitchwork.models.balancing.catalogue import FIXED, METHODS
from stitchwork.models.small_cnn import SmallCnn
from stitchwork.studies.space import read_space
from stitchwork.training.config import make_data, make_model
from stitchwork.training.config_file import ConfigParser

PAGES = {page: page.read_text() for page in [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]}
TOKENS = {page: MarkdownIt().enable("table").parse(text) for page, text in PAGES.items()}
BASE = {
    "data": {"table": "labels.csv", "tasks": {"stress": "Multiclass", "severity": "Ordinal"}},
    "model": {"class_path": "SharedTrunk"},
}
SECTIONS = {"data", "model", "trainer", "wandb"}
REQUIRED = {"test": ["--ckpt_path=a"], "predict": ["--ckpt_path=a", "--input=b"], "export": ["--ckpt_path=a"]}
RUN_ELSEWHERE = r"^# .*\.py|^plugins:|MultiTaskEstimator"
LAUNCHER = r"(?:-m src|stitchwork|study\.sbatch)"

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, *languages):
    return [token.content for token in TOKENS[page] if token.type == "fence" and token.info in languages]


def inline(page, *kinds):
    return [child for token in TOKENS[page] for child in token.children or [] if child.type in kinds]


def typed(page):
    """Each line of the shell blocks, and each piece of code within the text."""
    lines = [line for block in blocks(page, "", "sh", "bash") for line in block.splitlines()]
    return lines + [span.content for span in inline(page, "code_inline")]


def rows(page):
    """Every table's rows, as cells by heading."""
    for table in re.findall(r"(?:^\|.*\n)+", PAGES[page], flags=re.M):
        headings, _, *lines = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        for cells in lines:
            yield dict(zip(headings, cells, strict=True))


def examples(language):
    found = [(page, block) for page in PAGES for block in blocks(page, language)]
    return [pytest.param(block, id=page.name) for page, block in found if not re.search(RUN_ELSEWHERE, block)]


def command_lines():
    found = {}
    for page in PAGES:
        for line in typed(page):
            line = line.partition(" > ")[0].replace("fit.sbatch --", "stitchwork fit --")
            if match := re.search(rf"{LAUNCHER} (\w.*)|^((?:{'|'.join(COMMANDS)}) --.+)", line):
                words = shlex.split(match[1] or match[2], comments=True)
                if match[2]:  # within a sentence, which names only the options that it is about
                    words[1:1] = REQUIRED.get(words[0], [])
                found[" ".join(words)] = pytest.param(words, id=f"{page.name}: {' '.join(words)}")
    return found.values()


class Parsing(StitchworkCLI):
    def _run_subcommand(self, subcommand):
        pass


@pytest.mark.parametrize("words", command_lines())
def test_commands_parse(words):
    Path("configs").symlink_to(REPOSITORY / "configs")
    Path("own.yaml").write_text(yaml.safe_dump(BASE))
    words = [re.sub(r"^(?!configs/).*\.yaml$", "own.yaml", word) for word in words]
    try:
        Parsing(words)
    except SystemExit as stop:  # after printing help
        assert not stop.code


def test_options_named_in_the_text_exist():
    known = {"--config", "--print_config", "--version"}
    for add_arguments in {command.add_arguments for command in COMMANDS.values()}:
        add_arguments(parser := ConfigParser())
        known |= set(parser._option_string_actions)
    named = {match[0] for page in PAGES for code in typed(page) if (match := re.match(r"--[\w.]+", code))}
    assert named and not {name for name in named - known if ".init_args." not in name}


@pytest.mark.parametrize("block", examples("yaml"))
def test_yaml_blocks_are_valid_settings(block):
    keys = yaml.safe_load(block).keys()
    if "parameters" in keys:
        Path("space.yaml").write_text(block)
        assert read_space("space.yaml", stitchwork.load_config(BASE), {}).parameters
    elif not keys & SECTIONS:  # a model's settings, with one alternative on each line
        for line in block.splitlines():
            stitchwork.load_config(BASE, {"model": {"init_args": get_loader("yaml")(line)}})
    else:
        Path("block.yaml").write_text(block)
        config = stitchwork.load_config(BASE, "block.yaml")
        make_data(config["data"])
        make_model(config["model"])


@pytest.mark.parametrize("block", examples("python"))
def test_python_examples_run(block, finished_run):
    shutil.copytree(finished_run, "runs/demo/latest")
    for name in re.findall(r'"(\w+\.jpg)"', block):
        Image.new("RGB", (40, 30)).save(name)
    exec(block, {})


def anchors(page):
    headings = [own.content for before, own in pairwise(TOKENS[page]) if before.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_links_lead_somewhere(page):
    for link in inline(page, "link_open", "image"):
        if "://" not in (address := link.attrGet("href") or link.attrGet("src")):
            file, _, anchor = address.partition("#")
            target = (page.parent / file).resolve() if file else page
            assert target.exists(), address
            assert not anchor or anchor in anchors(target), address


@every_page
def test_named_files_targets_and_functions_exist(page):
    code = "\n".join(typed(page))
    files = re.findall(r"(?<![\w/])(?:configs|scripts|benchmarks|tests|src|docs)/[\w/]+\.\w+", PAGES[page])
    assert [file for file in files if not (REPOSITORY / file).exists()] == []
    targets = re.findall(r"^([\w-]+):", (REPOSITORY / "Makefile").read_text(), flags=re.M)
    assert set(re.findall(r"^make ([\w-]+)", code, flags=re.M)) <= set(targets)
    assert set(re.findall(r"^stitchwork\.(\w+)", code, flags=re.M)) <= set(stitchwork.__all__)


def signature_defaults(*classes):
    return {key: own.default for cls in classes for key, own in inspect.signature(cls).parameters.items()}


@pytest.fixture(scope="module")
def defaults():
    """By setting, with those that default to null as they are resolved."""
    config = stitchwork.load_config(BASE, {"model": {"class_path": "CrossStitch"}})
    space = read_space({"model.init_args.dropout": [0, 0.1]}, config, {})
    return (
        signature_defaults(tasks.Task, tasks.Segmentation, SmallCnn)
        | asdict(Augment())
        | vars(space)
        | config
        | config["model"]["init_args"]
        | {"lr": make_model(config["model"]).hparams["lr"], "balancing": FIXED, "log_cosines": False}
    )


def stated_defaults():
    """Those that are one plain value: in a column of defaults, or as a sentence such as "Default 1."."""
    for page in PAGES:
        for row in rows(page):
            setting = re.fullmatch(r"`(\w+)`", next(iter(row.values())))
            in_column = re.fullmatch(r"`([^`]+)`|([\d.e-]+)", row.get("Default", ""))
            stated = in_column or re.search(r"Default:? ([\d.]+)\.(?: |$)", row.get("Meaning", ""))
            if setting and stated:
                yield pytest.param(setting[1], stated[stated.lastindex], id=f"{page.name}: {setting[1]}")


@pytest.mark.parametrize(("setting", "stated"), list(stated_defaults()))
def test_stated_defaults_are_the_real_ones(setting, stated, defaults):
    assert get_loader("yaml")(stated) == defaults[setting]


def test_every_balancing_method_is_listed_with_its_arguments():
    listed = {
        row["`balancing`"].strip("`"): {
            key: yaml.safe_load(value) for key, value in re.findall(r"`(\w+)` ?([\w.]*)", row["Arguments"])
        }
        for row in rows(REPOSITORY / "docs/balancing.md")
        if "Arguments" in row
    }
    assert listed == {name: method.keywords for name, method in METHODS.items()}
