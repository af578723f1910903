"""Copies are found, and photos that merely look alike are not chained together."""

import io

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance
from tests.photos import scene

from stitchwork.images.likeness import MOST_COPIES, find_copies, thumbnail
from stitchwork.images.read import read_image


def sets_of(images):
    return find_copies(np.stack([thumbnail(image) for image in images]), np.arange(len(images)))


@given(st.integers(0, 1000), st.integers(50, 95), st.floats(0.5, 2), st.floats(0.92, 1.08))
def test_a_resaved_photo_joins_its_original_and_no_other(seed, quality, scale, brightness):
    photos = [scene(seed + offset, (192, 128)) for offset in range(6)]
    changed = ImageEnhance.Brightness(photos[0]).enhance(brightness).resize((int(192 * scale), int(128 * scale)))
    changed.save(file := io.BytesIO(), "JPEG", quality=quality)
    sets = sets_of([*photos, Image.open(file)])
    assert sets[0] == sets[-1] and len(set(sets)) == len(photos)


def test_flat_photos_and_the_demo_scenes_stay_apart(table):
    flat = [Image.new("RGB", (32, 32), (level,) * 3) for level in (100, 100, 101, 102)]
    scenes = [read_image(path) for path in table.parent.rglob("*.png")]
    assert len(set(sets_of(flat + scenes))) == len(flat + scenes)


def test_equal_pictures_are_one_set_however_many():
    assert len(set(sets_of([scene(1)] * 50))) == 1


def test_a_slow_drift_does_not_become_one_set():
    frames = [Image.blend(scene(1), scene(2), share) for share in np.linspace(0, 1, 300)]
    assert np.bincount(sets_of(frames)).max() <= MOST_COPIES
