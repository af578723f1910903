"""report.html: its figures, its pictures, and how it looks in a browser."""

import json
import re
import shutil
from html import unescape

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.helpers import TASKS, model_settings, read_cells, read_metrics, tiny_config

import stitchwork
from stitchwork.data.spec import Spec
from stitchwork.images.preprocessing import Preprocessing
from stitchwork.models import CrossStitch, SharedTrunk
from stitchwork.reports.bootstrap import bootstrap_intervals
from stitchwork.reports.gallery import Gallery
from stitchwork.reports.gradcam import grad_cam
from stitchwork.tasks import Binary, Multiclass, Multilabel, Ordinal, Regression, Task

MARKUP = "<img src=x onerror=alert(1)>{{7*7}}"
QUIET_CHROMIUM = "gpu quic background-networking component-update sync"


class Angle(Task):
    """A user's task with nothing but the abstract methods."""

    outputs = ("sine", "cosine")

    def fit(self, cells):
        pass

    def encode(self, cells):
        angles = np.radians(pd.to_numeric(cells.iloc[:, 0], errors="coerce").to_numpy(dtype=np.float32))
        return np.stack([np.sin(angles), np.cos(angles)], axis=1)

    def loss(self, outputs, targets):
        return (outputs - targets).square().sum(dim=1)

    def metrics(self, outputs, targets):
        return {"score": 1 - self.loss(outputs, targets).mean().item()}

    def decode(self, outputs):
        return {self.name: torch.atan2(*outputs.T).rad2deg()}


def reviews(run):
    return json.loads((run / ".report.json").read_text())["reviews"]


def text_of(file):
    return " ".join(unescape(re.sub(r"<style>.*</style>|<[^>]*>", " ", file.read_text(), flags=re.S)).split())


@pytest.fixture(scope="module")
def reported(table, tmp_path_factory):
    """Cross-stitched and grouped, with markup in a class, a task and a file name. Tested once."""
    home = tmp_path_factory.mktemp("reported")
    own = shutil.copytree(table.parent, home / "scenes") / table.name
    cells = read_cells(own)
    cells["image"] = [(own.parent / name).rename(own.parent / f"{MARKUP}{name[-8:]}").name for name in cells["image"]]
    cells.assign(ink=cells["ink"].replace("red", MARKUP), page=np.arange(120) // 3).to_csv(own, index=False)
    config = tiny_config(own, home) | model_settings("CrossStitch") | {"report": True}
    config["data"] |= {"group": "page", "val_share": 0.3}
    config["data"]["tasks"]["<i>tilt"] = {"class_path": "Regression", "init_args": {"column": "tilt"}}
    run = stitchwork.fit(config)
    assert "Test scores" not in text_of(run / "report.html")
    stitchwork.test(run / "best.ckpt")
    return run


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=[f"--disable-{feature}" for feature in QUIET_CHROMIUM.split()]
        )


def opened(browser, file, width):
    """The page, once it has shown that it loads nothing, runs nothing and fits the screen."""
    page, events = browser.new_page(viewport={"width": width, "height": 800}, offline=True), []
    page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: events.append(what))
    page.goto(file.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    assert events == [file.as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0 && image.width > 50)")
    return page


def test_the_figures_are_those_of_metrics_json_and_the_gallery_shows_predicts_mistakes(reported):
    scores, table = read_metrics(reported), reported.parent / "scenes/labels.csv"
    truth, found = read_cells(table), read_cells(stitchwork.predict(reported / "best.ckpt", table))
    for split, review in reviews(reported).items():
        assert review["group"] == "page"
        for name, task in review["tasks"].items():
            for metric in task["metrics"]:
                assert metric["value"] == pytest.approx(scores[f"{split}/{name}/{metric['name']}"])
        in_split = read_cells(reported / "split.csv")["split"] == split
        rows, ink = in_split & (truth["ink"] != ""), review["tasks"]["ink"]
        assert [*ink["metrics"][0]["guesses"].values()] == [truth["ink"][rows].value_counts(normalize=True).max()]
        matrix = ink["exhibits"]["confusion"]
        counted = pd.crosstab(truth["ink"][rows], found["ink"][rows])
        assert (
            matrix["cells"]
            == counted.reindex(index=matrix["row_names"], columns=matrix["column_names"], fill_value=0).values.tolist()
        )
        wrong = found[rows & (truth["ink"] != found["ink"])].astype({"ink_confidence": float})
        assert [own["name"] for own in ink["mistakes"]] == wrong.nlargest(8, "ink_confidence")["image"].tolist()
        tilts = pd.to_numeric(truth["tilt"])
        mean_guess = (
            (tilts[in_split] - tilts[read_cells(reported / "split.csv")["split"] == "train"].mean()).abs().mean()
        )
        assert review["tasks"]["tilt"]["metrics"][0]["guesses"]["the mean"] == pytest.approx(mean_guess, rel=1e-5)
        assert review["suspects"]
        for suspect in review["suspects"]:
            row = truth["image"] == suspect["name"]
            listed = {task for task, _, _ in suspect["labels"]}
            assert len(listed) > 1
            for name in ("ink", "underlined", "size"):
                assert (name in listed) == (truth[name][row].item() not in ("", found[name][row].item()))


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_stands_alone_fits_the_screen_and_keeps_labels_as_text(browser, reported, tmp_path, width):
    page = opened(browser, tmp_path / shutil.copy(reported / "report.html", "sent.html"), width)
    headings = [text.split()[0] for text in page.locator("h2").all_inner_texts()]
    assert headings == ["Test", "Validation", "Training", *TASKS, "<i>tilt", "Likely", "Learned"]
    assert page.locator("script, i, [onerror]").count() == 0
    assert MARKUP in page.locator("#task-1 .matrix").first.text_content()
    assert MARKUP in page.locator(".mistake code").first.inner_text()
    assert page.locator("#task-1 img[alt=Grad-CAM]").count() > 0
    first = page.locator(".tile").first.inner_text()
    assert f"{read_metrics(reported)['test/ink/accuracy']:#.3g} accuracy" in " ".join(first.split())


def test_200_classes_and_20_tasks_stay_legible(browser, config, own_table):
    cells = pd.concat([read_cells(own_table)] * 3, ignore_index=True)[:260]
    cells["species"] = [f"a rather long name for species number {index % 200}" for index in range(260)]
    cells.assign(split=["train"] * 200 + ["val"] * 60).to_csv(own_table, index=False)
    tasks = {f"ink {index}": {"class_path": "Multiclass", "init_args": {"column": "ink"}} for index in range(19)}
    config["data"] |= {"table": str(own_table), "tasks": {"species": "Multiclass", **tasks}, "batch_size": 100}
    run = stitchwork.fit(config, {"report": True, "trainer": {"max_epochs": 1}})
    for width in (1280, 360):
        page = opened(browser, run / "report.html", width)
        assert page.locator(".tile").count() == 20
        assert page.locator("#task-1 .table tbody tr").count() == 200
        assert page.locator("#task-1 .matrix th[scope=row]").count() == 16
        assert max(card.bounding_box()["height"] for card in page.locator("#task-1 .card").all()) < 1200


def test_scores_of_another_model_or_other_photos_never_mix_into_the_report(config, own_table):
    config["report"] = True
    run = stitchwork.fit(config, {"trainer": {"max_epochs": 1}})
    stitchwork.test(run / "best.ckpt")
    before = (run / "report.html").read_bytes()
    read_cells(own_table)[:60].to_csv(own_table, index=False)
    stitchwork.test(run / "last.ckpt")
    stitchwork.test(run / "best.ckpt", {"table": str(own_table)})
    assert (run / "report.html").read_bytes() == before and len(list(run.glob("report-*.html"))) == 2
    stitchwork.fit(config, {"trainer": {"max_epochs": 6}})
    assert "test/score" not in read_metrics(run) and "Test scores" not in text_of(run / "report.html")


def test_a_failing_report_keeps_the_model_and_the_switch_skips_it(cli, config, finished_run, monkeypatch, tmp_path):
    assert not (finished_run / "report.html").exists()
    monkeypatch.setattr(Gallery, "worst", lambda *_: 1 / 0)
    assert "The report failed (division by zero)" in cli("fit", config, "--report", "true").succeeded().out
    assert read_metrics(tmp_path / "runs/latest") == pytest.approx(read_metrics(finished_run))


def test_a_users_task_with_only_the_abstract_methods_reports_predicts_and_exports(config, table):
    config["data"]["tasks"] = {"tilt": {"class_path": f"{__name__}.Angle"}, "ink": "Multiclass"}
    run = stitchwork.fit(config, {"report": True})
    review = reviews(run)["val"]["tasks"]["tilt"]
    low, high = review["metrics"][0]["interval"]
    assert low < read_metrics(run)["val/tilt/score"] < high and review["mistakes"][0]["heat"]
    found = read_cells(stitchwork.predict(run / "best.ckpt", table, probabilities=True, flip=True))
    assert found["tilt"].astype(float).between(-180, 180).all()
    assert stitchwork.export(run / "best.ckpt", "model.pt2").exists()


@settings(max_examples=5)
@given(st.integers(0, 10**6))
def test_intervals_follow_the_standard_error_of_groups_not_of_rows(seed):
    values = np.random.default_rng(seed).normal(size=100).repeat(4)
    for groups, independent in ((np.arange(400), 400), (np.arange(400) // 4, 100)):
        low, high = bootstrap_intervals({"mean": lambda rows: values[rows].mean()}, groups)["mean"]
        assert high - low == pytest.approx(2 * 1.96 * values.std() / independent**0.5, rel=0.15)
    assert bootstrap_intervals({"mean": lambda rows: values[rows].mean()}, np.arange(400) % 2) == {}


def test_the_interval_of_macro_f1_covers_the_truth_with_four_photos_in_each_of_100_classes(monkeypatch):
    monkeypatch.setattr("stitchwork.reports.bootstrap.RESAMPLES", 150)
    task, truth, covered = Multiclass(classes=list(range(100))), np.arange(100).repeat(4), 0
    for random in map(np.random.default_rng, range(40)):
        predicted = np.where(random.random(400) < 0.6, truth, (truth + random.integers(1, 100, 400)) % 100)
        f1 = task.rescorers(torch.eye(100)[predicted], torch.tensor(truth))["f1"]
        low, high = bootstrap_intervals({"f1": f1}, np.arange(400))["f1"]
        covered += low < 0.6 < high  # every class's precision and recall, and so its F1
    assert covered >= 34  # plain percentiles cover two times in three


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_the_quick_metrics_of_a_resample_equal_the_full_ones(seed):
    torch.manual_seed(seed)
    flags = torch.randint(2, (30, 3)).float()
    flags[::4, 1] = torch.nan
    rows = np.random.default_rng(seed).integers(30, size=30)
    for task, targets in (
        (Ordinal(classes=list(range(9))), torch.randint(8, (30,)).float()),
        (Binary(classes=[0, 1], threshold=0.3), flags[:, 0]),
        (Multilabel(classes=list("abc"), thresholds=[0.2, 0.5, 0.7]), flags),
        (Regression(mean=5, std=2, median=4), torch.randn(30)),
    ):
        outputs = torch.randn(30, len(task.outputs))
        figures = task.metrics(outputs[rows], targets[rows])
        for name, rescore in task.rescorers(outputs, targets).items():
            assert rescore(rows) == pytest.approx(figures[name])


def built(cls, backbone, size, **settings):
    tasks = [Regression(mean=0, std=1), Regression(mean=0, std=1)]
    tasks[0].name, tasks[1].name = "a", "b"
    torch.manual_seed(0)
    model = cls(backbone=backbone, pretrained=False, **settings)
    model.build(Spec(tasks, Preprocessing(size, "stretch", "bilinear", (0.5,) * 3, (0.5,) * 3)))
    return model.eval().requires_grad_(False), torch.randint(256, (2, 3, *size), dtype=torch.uint8)


def test_grad_cam_of_a_pooled_linear_head_is_its_class_activation_map():
    (model, images), maps = built(SharedTrunk, "test_resnet", (96, 128), unfreeze=0.0), []
    model.trunk.timm.layer4.get_submodule("0").register_forward_hook(lambda *seen: maps.append(seen[2].detach()))
    weight = model.heads[1][-1].weight.abs_()
    heat = grad_cam(model, images, lambda outputs: outputs["b"])
    expected = torch.nn.functional.interpolate(
        torch.einsum("rchw,oc->rohw", maps[-1], weight), (96, 128), mode="bilinear"
    )
    torch.testing.assert_close(heat, expected[:, 0] / expected.amax(dim=(1, 2, 3))[:, None, None])


@pytest.mark.parametrize("cls", [SharedTrunk, CrossStitch])
@pytest.mark.parametrize("backbone", ["test_vit", "test_convnext"])
def test_grad_cam_tells_tasks_apart_on_other_backbones(cls, backbone):
    model, images = built(cls, backbone, (64, 96))
    first, second = (grad_cam(model, images, lambda outputs, name=name: outputs[name]) for name in "ab")
    assert first.shape == (2, 64, 96) and max(first.max(), second.max()) == 1
    assert not torch.allclose(first, second)


def test_a_task_without_labels_in_a_split_does_not_stop_the_report(config, own_table):
    cells = read_cells(own_table).assign(split=["train"] * 100 + ["val"] * 20)
    cells.assign(tilt=cells["tilt"].mask(cells["split"] == "val", "")).to_csv(own_table, index=False)
    folder = stitchwork.fit(config, {"data": {"table": str(own_table)}, "trainer": {"max_steps": 1}, "report": True})
    assert "no labelled photos to score" in (folder / "report.html").read_text()
