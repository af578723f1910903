"""What the program prints: help that a newcomer can read, and nothing from the libraries."""

import hashlib
import io
import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import safetensors.torch
import timm
from tests.helpers import Outcome, read_cells, run_program

from stitchwork.cli.help import FIRST_RUN
from stitchwork.cli.lightning_cli import COMMANDS

OWN_HELP = [[name, "--help"] for name in COMMANDS]
CLASS_HELP = [
    ["fit", "--model.help", "CrossStitch"],
    ["fit", "--data.tasks.help", "Binary"],
    ["fit", "--data.augment.help"],
]


@pytest.mark.parametrize("words", [["--help"], *OWN_HELP, *CLASS_HELP], ids=" ".join)
def test_help_is_short_and_free_of_python(cli, words, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    text = cli(*words).succeeded().out
    assert 3 < len(text.splitlines()) < (140 if words == ["fit", "--help"] else 70)
    assert not re.search(r"type:|Optional\[|Union\[|``|:class:|\bNone\b|stitchwork\.\w|lightning\.", text)


def test_help_names_what_is_needed_and_where_settings_go(cli):
    assert all(f"\n  {name} " in cli().out for name in COMMANDS)
    assert cli("predict", "-h").out.startswith("usage: stitchwork predict --ckpt_path PATH --input PATH [options]")
    fit = " ".join(cli("fit", "--help").out.split())
    assert "--data.batch_size" in fit and "One of stretch, pad, crop." in fit and "barebones" not in fit
    compare = cli("compare", "--help").out
    assert "--seeds" in compare and "--data.table" not in compare
    assert "under data.tasks.<name>.init_args:\n  classes" in cli("fit", "--data.tasks.help", "Ordinal").out
    assert re.fullmatch(r"stitchwork \d\S+\n", cli("--version").succeeded().out)


def test_a_name_that_the_outputs_encoding_lacks_does_not_end_the_run(cli, config, monkeypatch):
    config["data"]["tasks"] = {"品種": {"class_path": "Multiclass", "init_args": {"column": "ink"}}}
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
        cli("fit", config, "--trainer.max_steps=1").succeeded()
        assert rb"tasks: \u54c1\u7a2e" in written.getvalue()


@pytest.fixture
def hub():
    """The address of a stand-in for Hugging Face, which advises to log in, and is gone after one download."""
    weights = safetensors.torch.save(timm.create_model("test_resnet").state_dict())

    class Files(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("Content-Length", len(weights))
            self.send_header("ETag", hashlib.sha256(weights).hexdigest())
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("X-HF-Warning", "unauthenticated; Set a HF_TOKEN to enable faster downloads.")
            self.end_headers()

        def do_GET(self):
            if not self.path.endswith(".safetensors"):
                self.send_error(404)
                return
            self.do_HEAD()
            self.wfile.write(weights)
            self.server.socket.close()
            threading.Thread(target=self.server.shutdown).start()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Files) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_first_use_of_the_commands_prints_nothing_from_the_libraries(config, own_table, hub, tmp_path):
    """In a fresh process, since some libraries speak only once, as they load, or from outside Python."""
    cells = read_cells(own_table)[["image", "ink", "size"]].rename(columns={"ink": "品種"})
    cells.to_csv("scenes/labels.csv", index=False)
    config["data"] |= {"table": str(own_table), "tasks": {"品種": "Multiclass", "size": "Multiclass"}, "batch_size": 4}
    config["model"]["init_args"] |= {"pretrained": True, "unfreeze": 0.1}
    config["trainer"] |= {"max_epochs": 1, "max_steps": 2}
    Path("config.yaml").write_text(json.dumps(config | {"report": True}))
    Path("space.yaml").write_text("model.init_args.dropout: [0.1]")
    Path("new_photos").symlink_to(own_table.parent / "photos/3")
    first_run = [line.partition(" >")[0].split()[1:] for line in FIRST_RUN.splitlines() if line.startswith("  ")]
    first_run[0][1] = str(own_table)
    first_run[2] += ["--wandb.mode=offline"]
    others = [
        ["validate", "--ckpt_path=runs/latest/best.ckpt"],
        ["export", "--ckpt_path=runs/latest/best.ckpt"],
        ["lr_find", "--config=config.yaml"],
        ["tune", "--config=config.yaml", "--space=space.yaml", "--baseline=false"],
        ["compare", "--config=config.yaml", "--seeds=1", "--depths=0", "--cross_stitch=false", "--data.batch_size=32"],
    ]
    assert {words[0] for words in first_run + others} == COMMANDS.keys() - {"dashboard", "demo_data"}
    Path("commands.json").write_text(json.dumps([Outcome.words(words) for words in first_run + others]))
    hub_cache = tmp_path / "hub"
    env = {"HF_ENDPOINT": hub, "HF_HUB_OFFLINE": "0", "HF_HUB_CACHE": str(hub_cache), "HF_HOME": str(hub_cache)}
    outcome = run_program("commands.json", module="tests.cli.commands", env=env).succeeded()
    assert list(hub_cache.rglob("model.safetensors"))
    assert [line for line in outcome.err.splitlines() if not line.startswith(("Note: ", "  "))] == []
    assert not re.search(r"(?i)\btip\b|\w+warning|https?://|^wandb:", outcome.out, re.M)
