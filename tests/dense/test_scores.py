"""Losses and metrics, against calculations that share no code with them."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn.metrics import jaccard_score

from stitchwork.tasks import Depth, Detection, Normals, Segmentation
from stitchwork.tasks.dense.fcos import CENTREDNESS, LOGITS, BoxDecoder, detections


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def figures(task, outputs, targets):
    """In two uneven batches."""
    parts = [task.summarise(outputs[rows], targets[rows]) for rows in (slice(1), slice(1, None))]
    return task.metrics(*map(torch.cat, zip(*parts, strict=True)))


def with_holes(targets):
    """Rows differ in their share of holes, so a mean over rows would differ from one over pixels."""
    known = torch.rand(5, 20, 30) < torch.tensor([0.9, 0.1, 0.5, 0, 1]).view(5, 1, 1)
    return targets * (known if targets.ndim == 3 else known[:, None]), known


def test_miou_is_over_all_pixels_and_the_classes_that_occur():
    targets, known = with_holes(torch.randint(1, 4, (5, 20, 30)))
    outputs = torch.randn(5, 4, 20, 30) + 2 * torch.eye(5)[targets][..., 1:].permute(0, 3, 1, 2)
    found = figures(Segmentation(classes=list("abcd")), outputs, targets)
    truth, predicted = targets[known] - 1, outputs.argmax(dim=1)[known]
    assert found["miou"] == pytest.approx(jaccard_score(truth, predicted, labels=[0, 1, 2], average="macro"))
    assert found["pixel_accuracy"] == pytest.approx((truth == predicted).double().mean().item())
    assert np.isnan(found["iou_d"]) and (found["support_a"], found["support_d"]) == (4, 0)


def test_depth_errors():
    targets, known = with_holes(1 + 9 * torch.rand(5, 20, 30))
    depths = targets.clamp_min(1) * (0.4 * torch.randn(5, 20, 30)).exp()
    found = figures(Depth(typical=3), (depths / 3).log()[:, None], targets)
    truth, predicted = targets[known].double().numpy(), depths[known].double().numpy()
    expected = {f"delta{n}": np.mean(np.abs(np.log(predicted / truth)) < n * np.log(1.25)) for n in (1, 2, 3)}
    expected |= {"abs_error": np.abs(predicted - truth).mean(), "rel_error": np.abs(predicted / truth - 1).mean()}
    expected["rmse"] = np.sqrt(np.mean((predicted - truth) ** 2))
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_angles():
    targets, known = with_holes(torch.nn.functional.normalize(torch.randn(5, 3, 20, 30)))
    outputs = 3 * targets + torch.randn(5, 3, 20, 30)
    found = figures(Normals(), outputs, targets)
    angles = np.degrees(np.arccos(torch.cosine_similarity(outputs.double(), targets.double())[known].numpy()))
    assert found["mean_angle"] == pytest.approx(angles.mean(), rel=1e-5)
    assert found["median_angle"] == pytest.approx(np.median(angles), abs=0.1)
    for limit in (11.25, 22.5, 30):
        assert found[f"within_{limit}"] == pytest.approx(np.mean(angles < limit))


def coco_figures(found, truths, rows):
    def entries(by_row, field):
        boxes = [(at, *box) for at, row in enumerate(rows) for box in by_row[row].tolist() if box[4] >= 0]
        return [
            {"id": n, "image_id": at, "category_id": int(c), "bbox": [x, y, r - x, b - y], "area": 1, field: last}
            for n, (at, x, y, r, b, c, last) in enumerate(boxes, 1)
        ]

    truth = COCO()
    truth.dataset = {"images": [{"id": at} for at in range(len(rows))], "categories": [{"id": c} for c in range(3)]}
    truth.dataset |= {"info": {}, "annotations": entries(truths, "iscrowd")}
    truth.createIndex()
    scoring = COCOeval(truth, truth.loadRes(json.loads(json.dumps(entries(found, "score")))), "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    return {"map": scoring.stats[0], "ap50": scoring.stats[1], "ap75": scoring.stats[2], "recall": scoring.stats[8]}


@settings(max_examples=8)
@given(st.integers(0, 2**16))
def test_map_and_its_resamples_are_those_of_the_coco_tools(seed):
    torch.manual_seed(seed)
    corners = 60 * torch.rand(6, 5, 2)
    marks = torch.stack([torch.randint(2, (6, 5)), torch.rand(6, 5) < 0.15], dim=2)
    truths = torch.cat([corners, corners + 20 + 20 * torch.rand(6, 5, 2), marks], dim=2)
    found = truths.repeat(1, 2, 1) + torch.randn(6, 10, 6) * torch.tensor([3, 3, 3, 3, 0, 0])
    found[..., 5], found[:, -1, 4] = torch.rand(6, 10).sort(descending=True).values, 2
    truths[0], truths[1, 2:], found[2] = -1, -1, -1  # no boxes, few boxes, and none found
    task, summary = Detection(classes=list("abc")), torch.column_stack([torch.zeros(6), found.flatten(1)])
    ours, expected = task.metrics(summary, truths), coco_figures(found, truths, range(6))
    assert {name: ours[name] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert (ours["ap_a"] + ours["ap_b"]) / 2 == pytest.approx(expected["map"]) and np.isnan(ours["ap_c"])
    rows = np.array([0, 0, 1, 3, 3, 5])
    resampled = {name: rescore(rows) for name, rescore in task.rescorers(summary, truths).items()}
    expected = coco_figures(found, truths, rows)
    assert resampled == pytest.approx({name: expected[name] for name in ("map", "ap50")})


def test_a_class_of_few_pixels_is_learnt_though_it_is_never_the_likelier():
    """One pixel in a hundred looks suspect, and 40% of those are of the class. Cross-entropy never predicts it."""
    suspect, targets = torch.zeros(1, 50, 50, dtype=torch.long), torch.ones(1, 50, 50, dtype=torch.long)
    suspect[0, 0, :25], targets[0, 0, :10] = 1, 2

    def learnt_iou(task):
        logits = torch.zeros(2, 2, requires_grad=True)
        optimizer = torch.optim.Adam([logits], lr=0.2)
        for _ in range(80):
            optimizer.zero_grad()
            task.loss(outputs := logits[suspect].permute(0, 3, 1, 2), targets).backward()
            optimizer.step()
        return task.metrics(*task.summarise(outputs.detach(), targets))["iou_rare"]

    classes = ["common", "rare"]
    assert learnt_iou(Segmentation(classes)) == pytest.approx(0.4) and learnt_iou(Segmentation(classes, dice=0)) == 0


def box_outputs(rows):
    maps = [torch.randn(rows, 8, 64 // stride, 96 // stride) for stride in (4, 8, 16, 32)]
    return BoxDecoder([8] * 4, (64, 96), 8, classes=2)(maps).detach()


def test_boxes_of_any_size_and_shape_can_be_learnt_and_mirrored():
    task, start = Detection(classes=["a", "b"]), box_outputs(1)
    boxes = torch.tensor([[[41, 9, 43, 11.5, 0, 0], [2, 50, 90, 53, 1, 0], [5, 2, 35, 44, 1, 0]]])
    change = torch.zeros_like(start, requires_grad=True)
    scale = torch.tensor([0, 0, 0, 3, 3, 3, 3, 1, 1, 1])
    optimizer = torch.optim.Adam([change])
    for rate in np.geomspace(0.5, 0.005, 150):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        task.loss(start + scale * change, boxes).backward()
        optimizer.step()
    outputs = (start + scale * change).detach()
    assert task.metrics(*task.summarise(outputs, boxes))["ap75"] == 1
    blind = outputs.clone()
    blind[..., LOGITS] = blind[..., CENTREDNESS] = -20
    best = detections(outputs[0])[0].tolist()
    assert detections(task.with_mirrored(blind, outputs)[0])[0, :4].tolist() == pytest.approx(
        [96 - best[2], best[1], 96 - best[0], best[3]], abs=1e-4
    )


CASES = {
    "Segmentation": lambda: (Segmentation(["a", "b"]), torch.randn(3, 2, 4, 4), torch.randint(3, (3, 16, 16))),
    "Depth": lambda: (Depth(), torch.randn(3, 1, 4, 4), torch.randn(3, 16, 16).relu()),
    "Normals": lambda: (Normals(), torch.randn(3, 3, 4, 4), torch.nn.functional.normalize(torch.randn(3, 3, 16, 16))),
    "Detection": lambda: (
        Detection(classes=["a", "b"]),
        box_outputs(3),
        torch.tensor([[[-1.0] * 6], *[[[5, 5, 30, 20, 1, 0]]] * 2]),
    ),
}


@pytest.mark.parametrize("kind", CASES)
def test_a_rows_loss_is_its_own_and_an_unlabelled_row_has_no_gradient(kind):
    task, outputs, targets = CASES[kind]()
    targets[1] = 0
    losses = task.loss(outputs.requires_grad_(), targets)
    torch.testing.assert_close(losses, torch.cat([task.loss(outputs[[row]], targets[[row]]) for row in range(3)]))
    (gradient,) = torch.autograd.grad(losses.sum(), outputs)
    assert gradient.isfinite().all() and gradient.flatten(1).any(dim=1).tolist() == [True, False, True]


def test_the_mirror_image_of_mirrored_normals_changes_nothing():
    normals = torch.nn.functional.normalize(torch.randn(1, 3, 4, 6))
    mirrored = normals.flip(-1) * torch.tensor([1, -1, 1]).view(3, 1, 1)
    torch.testing.assert_close(Normals("away left up").with_mirrored(normals, mirrored), normals)


def test_an_overlays_legend_shows_the_classes_that_are_labelled_or_predicted():
    task = Segmentation(["leaf", "rust", "hole"], values=["#00ff00", "#ff0000", "#0000ff"])
    outputs = torch.eye(3)[1].view(3, 1, 1).expand(3, 4, 8)
    for picture in task.overlays(torch.zeros(3, 16, 32, dtype=torch.uint8), torch.ones(16, 32), outputs):
        legend = set(map(tuple, picture[:, picture.shape[2] // 2 :].flatten(1).T.tolist()))
        assert {(0, 255, 0), (255, 0, 0)} <= legend and (0, 0, 255) not in legend


def test_boxes_of_several_classes_get_a_legend_of_their_colours():
    task, image = Detection(classes=["a", "b"]), torch.zeros(3, 192, 384, dtype=torch.uint8)
    for index in (-1, 0, 1):  # no box, then one of each class
        (picture,) = task.overlays(image, torch.tensor([[5.0, 5, 50, 50, index, 0]]))
        legend = set(map(tuple, picture[:, 192:].flatten(1).T.tolist()))
        assert legend == {(255, 255, 255)} if index < 0 else tuple(picture[:, 5, 5].tolist()) in legend
