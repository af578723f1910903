"""Labels stay on what they describe, whatever is done to the photo."""

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import binary_erosion
from tests.dense.labels import batch_of, loaded, noise, save, task, write_coco

from stitchwork import StitchworkError
from stitchwork.images.preprocessing import Preprocessing

PHOTO = HEIGHT, WIDTH = 60, 90
Y, X = np.mgrid[:HEIGHT, :WIDTH] + 0.5
# Red and green say where a pixel came from, and blue that it is no padding.
MAP = np.dstack([255 * X / WIDTH, 255 * Y / HEIGHT, np.full(PHOTO, 255)]).round().astype(np.uint8)
STORING = dict(zip(range(2, 9), (Image.Transpose(own) for own in (0, 3, 1, 5, 2, 6, 4)), strict=True))
"""What makes the stored picture from the upright one, for each EXIF orientation."""

in_one_folder = settings(max_examples=16, suppress_health_check=[HealthCheck.function_scoped_fixture])
rules = st.sampled_from(["stretch", "pad", "crop"])
sizes = st.tuples(st.integers(40, 70), st.integers(40, 70))
moves = st.fixed_dictionaries(
    {
        "crop": st.floats(0.3, 1),
        "rotate": st.sampled_from([0, 20, 180]),
        "vertical_flip": st.booleans(),
        "colour": st.just(0),
    }
)


def views(tasks, augment, photo=MAP, orientation=None, **options):
    """Some augmented views of one photo, each as its image and its targets."""
    options["image"] = [save("photo.png", photo, orientation), save("other.png", noise(0, PHOTO))]
    data = loaded(tasks, augment=augment, **options)
    for batch in (batch_of(data, epoch=epoch) for epoch in range(2)):
        yield batch.images[0].numpy().astype(float), *(own[0].numpy() for own in batch.targets)


def stored(values, orientation):
    return np.asarray(Image.fromarray(values).transpose(STORING[orientation])) if orientation > 1 else values


@in_one_folder
@given(moves, rules, sizes, st.integers(1, 8), st.sampled_from(["upright", "stored", "with its own orientation"]))
def test_each_pixel_keeps_its_label_and_padding_has_none(augment, resize, size, orientation, frame):
    labels = {
        "x": (1000 + 100 * X).astype(np.uint16),
        "y": (1000 + 100 * Y).astype(np.uint16),
        "mask": MAP[..., 0] // 64,
    }
    own_tag = orientation if frame.startswith("with") else None
    files = {
        name: [save(f"{name}.png", own if frame == "upright" else stored(own, orientation), own_tag), ""]
        for name, own in labels.items()
    }
    drawn = {} if own_tag or orientation > 4 else {"drawn_on": frame}  # on its side, the size tells
    tasks = {"x": task("Depth", **drawn), "y": task("Depth", **drawn), "mask": task("Segmentation", **drawn)}
    for image, x, y, mask in views(
        tasks, augment, stored(MAP, orientation), orientation, resize=resize, size=size, **files
    ):
        inside, padding = (binary_erosion(own, iterations=2) for own in (image[2] > 250, image[2] < 135))
        assert inside.any() and not (x[padding].any() or mask[padding].any())
        assert np.abs(x / 100 - 10 - image[0] / 255 * WIDTH)[inside].max() < 1.1
        assert np.abs(y / 100 - 10 - image[1] / 255 * HEIGHT)[inside].max() < 1.1
        clear = inside & (np.abs(image[0] % 64 - 32) < 28)
        assert (mask - 1 == image[0] // 64)[clear].all()


@in_one_folder
@given(moves, st.integers(1, 8), st.sampled_from(["right up toward", "right down away", "away left up"]))
def test_a_balls_normals_point_outwards_after_any_flip_and_rotation(augment, orientation, axes):
    def ball(x, y):
        towards = {"right": x, "left": -x, "down": y, "up": -y, "toward": 1 + 0 * x, "away": -1 + 0 * x}
        vectors = np.stack([towards[word] for word in axes.split()])
        return vectors / np.linalg.norm(vectors, axis=0)

    photo = stored(MAP, orientation)
    y, x = np.mgrid[: len(photo), : photo.shape[1]] + 0.5
    file = save("n.npy", ball((x - x.mean()) / 30, (y - y.mean()) / 30))
    tasks = {"n": task("Normals", axes=axes, drawn_on="stored")}
    for _, normals in views(tasks, augment | {"crop": 1}, photo, orientation, size=PHOTO, n=[file, ""]):
        known = normals.any(axis=0)
        assert known.mean() > 0.5 and np.abs(normals - ball((X - 45) / 30, (Y - 30) / 30))[:, known].max() < 0.03


@in_one_folder
@given(moves, rules, sizes, st.integers(0, WIDTH - 16), st.integers(0, HEIGHT - 14))
def test_a_box_holds_what_is_left_of_its_object(augment, resize, size, left, top):
    mask = np.zeros(PHOTO, np.uint8)
    mask[top : top + 14, left : left + 16] = 1
    file = write_coco({"photo.png": [[left, top, 16, 14]]}, PHOTO)
    tasks = {"mask": task("Segmentation"), "box": task("Detection", annotations=file)}
    for _, moved, (box,) in views(tasks, augment, resize=resize, size=size, mask=[save("m.png", mask), ""]):
        places = np.argwhere(moved == 2)[:, ::-1]
        if box[4] < 0:
            whole = 16 * 14 * max(size[0] / HEIGHT, size[1] / WIDTH) ** 2 / augment["crop"] * 1.15
            assert len(places) < 0.4 * whole
            continue
        assert (box[:2] >= 0).all() and (box[2:4] <= size[::-1]).all()
        assert (places + 0.5 >= box[:2] - 0.01).all() and (places + 0.5 <= box[2:4] + 0.01).all()
        at_an_edge = (box[:2] == 0).any() or (box[2:4] == size[::-1]).any()
        if not (augment["rotate"] and at_an_edge):
            assert np.abs([*places.min(axis=0), *places.max(axis=0) + 1] - box[:4]).max() < 1.6


@pytest.mark.parametrize("policy", ["randaugment", "trivialaugment", "autoaugment", "augmix"])
def test_policies_leave_the_photo_where_its_labels_are(policy):
    mask = ((X > 30) & (Y > 20)).astype(np.uint8)
    photos = [save(f"{row}.png", np.dstack([mask * 255] * 3)) for row in range(12)] + [save("v.png", noise(0, PHOTO))]
    augment = {"policy": policy, "crop": 1, "colour": 0, "magnitude": 20}
    data = loaded({"m": task("Segmentation")}, PHOTO, augment=augment, image=photos, m=[save("m.png", mask)] * 13)
    batch = batch_of(data)
    for image, target in zip(batch.images.numpy(), batch.targets[0].numpy(), strict=True):
        assert all(np.ptp(image[0][binary_erosion(target == own, iterations=2)]) <= 1 for own in (1, 2))


def test_an_upside_down_photo_follows_those_on_their_side_or_is_asked_about():
    mask = (X > 60).astype(np.uint8)
    photos = [
        save("a.png", stored(MAP, 3), 3),
        save("b.png", stored(noise(0, PHOTO), 6), 6),
        save("c.png", noise(1, PHOTO)),
    ]
    files = [save("ma.png", stored(mask, 3)), save("mb.png", stored(mask, 6)), ""]
    data = loaded({"m": task("Segmentation")}, PHOTO, image=photos, m=files)
    assert (batch_of(data).targets[0].numpy() == mask + 1).all()
    with pytest.raises(StitchworkError, match=r"ma\.png .*drawn_on"):
        loaded({"m": task("Segmentation")}, PHOTO, image=photos, m=[files[0], "", ""])


@in_one_folder
@given(rules, sizes)
def test_a_perfect_prediction_returns_to_its_place_on_the_photo(resize, size):
    depth = (2 + X / 30 + Y / 10).astype(np.float32)
    photos = [save("a.png", MAP), save("b.png", noise(0, PHOTO))]
    data = loaded({"d": task("Depth")}, size, resize, image=photos, d=[save("d.npy", depth), ""])
    target, fitted = batch_of(data).targets[0], data.tasks[0]
    view = Preprocessing(size, resize, "bilinear", (), ()).view(PHOTO)
    back = fitted.on_photo(torch.log(target.clamp_min(0.1) / fitted.typical), view, PHOTO)
    seen = binary_erosion(back > 0, iterations=3)
    assert back.shape == PHOTO and seen.mean() > 0.2 and np.abs(back - depth)[seen].max() < 0.1
    assert resize == "crop" or back.all()
