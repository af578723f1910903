"""Caches change how long a run takes, and nothing else."""

import json
import resource
import shutil
import signal

import pytest
import torch
from PIL import Image, ImageOps
from tests.helpers import model_settings, read_cells, read_metrics, read_weights, start_program, wait_for
from tests.training.probes import using

import stitchwork
from stitchwork.images.preprocessing import Preprocessing
from stitchwork.models.frozen_stages import FrozenStages

TRAIN, VAL = 84, 18


@pytest.fixture
def frozen(config, tmp_path):
    """Three epochs round two views, with most of the backbone frozen."""
    config["data"] |= {"views": 2, "cache_folder": str(tmp_path / "cache")}
    config["model"]["init_args"]["unfreeze"] = 0.3
    config["trainer"]["max_epochs"] = 3
    return config


@pytest.fixture
def work(monkeypatch):
    """Counts the photos that are decoded, and those that go through the frozen stages."""
    counts, load, run = {"decoded": 0, "frozen": 0}, Preprocessing.load, FrozenStages.__call__

    def counted_load(self, path):
        counts["decoded"] += 1
        return load(self, path)

    def counted_run(self, images):
        counts["frozen"] += len(images) * (images is not self._probe)
        return run(self, images)

    monkeypatch.setattr(Preprocessing, "load", counted_load)
    monkeypatch.setattr(FrozenStages, "__call__", counted_run)

    def since_last_asked():
        found = dict(counts)
        counts.update(decoded=0, frozen=0)
        return found

    return since_last_asked


def weights(folder):
    return read_weights(folder / "last.ckpt")


def without_disk(tmp_path):
    (tmp_path / "file").touch()
    return {"data": {"cache_folder": str(tmp_path / "file")}}


@pytest.mark.parametrize("changes", [{}, {"data": {"oversample": ["ink"], "workers": 1}}])
def test_cold_warm_damaged_and_unusable_caches_train_the_same_weights(frozen, changes, tmp_path):
    expected = weights(stitchwork.fit(frozen, changes, without_disk(tmp_path)))
    for damaged in (False, False, True):
        for file in (tmp_path / "cache").rglob("*.records") if damaged else []:
            content = bytearray(file.read_bytes())
            content[::20_001] = bytes(len(content[::20_001]))
            file.write_bytes(content[: len(content) * 2 // 3])
        torch.testing.assert_close(weights(stitchwork.fit(frozen, changes)), expected, rtol=0, atol=0)


def test_a_photo_is_decoded_once_and_a_view_computed_once_for_all_runs(frozen, work):
    stitchwork.fit(frozen)
    assert work() == {"decoded": TRAIN + VAL, "frozen": 2 * TRAIN + VAL}
    stitchwork.fit(frozen, model_settings("CrossStitch", unfreeze=0.3, lr=1e-4))
    assert work() == {"decoded": 0, "frozen": 0}
    stitchwork.fit(frozen, {"data": {"views": "fresh"}})
    assert work() == {"decoded": 0, "frozen": 3 * TRAIN}
    stitchwork.fit(frozen, {"data": {"cache_gigabytes": 0}})
    assert work() == {"decoded": 3 * (TRAIN + VAL), "frozen": 3 * (TRAIN + VAL)}


def test_whatever_the_stored_output_depends_on_misses_it(frozen, own_table, work):
    frozen["data"] |= {"table": str(own_table), "views": 1}
    frozen["trainer"] |= {"max_epochs": 1, "precision": "32-true"}
    stitchwork.fit(frozen)
    for change, computed in [
        ({"data": {"size": 40}}, TRAIN + VAL),
        ({"data": {"resize": "pad"}}, TRAIN + VAL),
        ({"data": {"augment": {"hue": 0.1}}}, TRAIN),
        ({"trainer": {"precision": "bf16-mixed"}}, TRAIN),
        ({"seed_everything": 1}, TRAIN + VAL),  # other random weights
        (model_settings(unfreeze={0: 0.3, 5: 0.6}), TRAIN + VAL),
        (model_settings(unfreeze=0.3, backbone_args={"act_layer": "gelu"}), TRAIN + VAL),
    ]:
        work()
        stitchwork.fit(frozen, change)
        assert work()["frozen"] == computed, change

    for name in read_cells(own_table)["image"][:3]:
        ImageOps.invert(Image.open(own_table.parent / name)).save(own_table.parent / name)
    edited = weights(stitchwork.fit(frozen))
    shutil.rmtree(frozen["data"]["cache_folder"])
    torch.testing.assert_close(edited, weights(stitchwork.fit(frozen)), rtol=0, atol=0)


@pytest.mark.parametrize(
    "model",
    [
        model_settings("CrossStitch", backbone="test_vit", unfreeze=0.4, optimizer="sgd"),
        model_settings(unfreeze={0: 0.1, 1: 0.5}, optimizer="sgd"),
    ],
)
def test_running_the_frozen_stages_apart_changes_neither_weights_nor_scores(frozen, model, monkeypatch, work):
    plain = {"data": {"views": "fresh"}, "trainer": {"precision": "32-true", "max_epochs": 2}}
    apart = stitchwork.fit(frozen, model, plain)
    assert work()["frozen"]
    monkeypatch.setattr("stitchwork.training.feature_cache.separable_stages", lambda model: 0)
    whole = stitchwork.fit(frozen, model, plain)
    torch.testing.assert_close(weights(apart), weights(whole), rtol=1e-3, atol=1e-4)
    assert read_metrics(apart)["val/loss"] == pytest.approx(read_metrics(whole)["val/loss"], rel=1e-4)


def test_runs_side_by_side_on_a_disk_that_fills_share_a_cache_safely(frozen, tmp_path):
    frozen["data"]["size"] = 96
    frozen["trainer"]["max_epochs"] = 1
    stitchwork.fit(frozen)
    files = list((tmp_path / "cache").rglob("*.records"))
    frozen["trainer"]["max_epochs"] = 3
    expected = weights(stitchwork.fit(frozen, without_disk(tmp_path), {"trainer": {"default_root_dir": "alone"}}))
    limit = (tmp_path / "runs/latest/last.ckpt").stat().st_size + 100_000
    for file in files:  # reserved, and empty
        file.write_bytes(bytes(file.stat().st_size))
    assert limit < max(file.stat().st_size for file in files)

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    runs = [
        start_program("fit", frozen, {"trainer": {"default_root_dir": name}}, preexec_fn=before)
        for name, before in (("full", fill_disk), ("roomy", None))
    ]
    for name, process in zip(("full", "roomy"), runs, strict=True):
        wait_for(process).succeeded()
        torch.testing.assert_close(weights(tmp_path / name / "latest"), expected, rtol=0, atol=0)


@pytest.mark.parametrize(("key", "value"), [("views", 0), ("views", "many"), ("cache_gigabytes", -1)])
def test_bad_settings_are_named(cli, config, key, value):
    cli("fit", config, {"data": {key: value}}).refused(f"data.{key}")


def test_an_edit_to_the_backbones_code_misses_the_cache(frozen, work, monkeypatch):
    frozen["data"]["views"], frozen["trainer"]["max_epochs"] = 1, 1
    stitchwork.fit(frozen)
    monkeypatch.setattr(torch.nn.ReLU, "forward", lambda self, values: values.sigmoid())
    stitchwork.fit(frozen)
    assert work()["frozen"] == 2 * (TRAIN + VAL)


def test_a_run_on_stored_views_continues_exactly_even_without_its_cache(cli, frozen, monkeypatch):
    configs = [frozen, using("Saboteur"), {"data": {"oversample": ["ink"]}}]
    monkeypatch.setenv("SABOTAGE", json.dumps({"step": 9, "signal": signal.SIGTERM}))
    cli("fit", *configs).refused("after step 9")
    shutil.rmtree(frozen["data"]["cache_folder"])
    continued = weights(stitchwork.fit(*configs))
    torch.testing.assert_close(continued, weights(stitchwork.fit(*configs)), rtol=0, atol=0)


def test_the_default_stores_views_unless_the_users_code_is_handed_batches(frozen, work):
    frozen["data"]["views"], frozen["trainer"]["max_epochs"] = None, 8
    stitchwork.fit(frozen)
    assert work()["frozen"] == 7 * TRAIN + VAL
    stitchwork.fit(frozen, using("Saboteur"), {"seed_everything": 1, "trainer": {"max_epochs": 1}})
    assert work()["frozen"] == 0
