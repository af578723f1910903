"""Every kind of file reads as a viewer would show it."""

import io
import struct
import time
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms
from tests.photos import config_for, scene, write_table

import stitchwork
from stitchwork import StitchworkError
from stitchwork.images.folders import find_images
from stitchwork.images.preprocessing import Preprocessing
from stitchwork.images.read import read_image

PHOTO = scene(0, (96, 64))
RAMP = np.tile(np.linspace(0, 1, 64), (8, 1))


def distance(image, expected):
    assert image.mode == "RGB" and image.size == expected.size
    return np.abs(np.asarray(image, dtype=float) - np.asarray(expected.convert("RGB"))).mean()


def png_bytes(width, height, depth, colour_type, rows):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows), 1)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def colour_tiff_bytes(values, deflate):
    """16-bit RGB, which Pillow cannot write."""
    pixels = values.astype("<u2").tobytes()
    pixels = zlib.compress(pixels) if deflate else pixels
    height, width, _ = values.shape
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: 2, 273: 8, 277: 3, 279: len(pixels)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I", 8 + len(pixels)) + pixels + struct.pack("<H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "gif", "tif", "webp", "avif", "heic", "ppm", "jp2"])
def test_each_format_is_found_and_read(suffix):
    PHOTO.save(f"photo.{suffix.upper()}", quality=95)
    assert find_images(Path()) == [f"photo.{suffix.upper()}"]
    assert distance(read_image(f"photo.{suffix.upper()}"), PHOTO) < 6


@pytest.mark.parametrize(
    ("mode", "suffix"), [("L", "jpg"), ("1", "png"), ("P", "png"), ("CMYK", "jpg"), ("LAB", "tif")]
)
def test_each_mode_becomes_rgb(mode, suffix):
    PHOTO.convert(mode).save(f"photo.{suffix}", quality=95)
    assert distance(read_image(f"photo.{suffix}"), PHOTO if mode in ("CMYK", "LAB") else PHOTO.convert(mode)) < 3


def test_the_content_decides_the_format():
    PHOTO.save("photo.jpg", "PNG")
    assert distance(read_image("photo.jpg"), PHOTO) == 0


STORED_AS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "heic"])
def test_orientation_is_applied_exactly_once(suffix):
    for orientation, turn in STORED_AS.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        PHOTO.transpose(turn).save(f"photo.{suffix}", exif=exif.tobytes(), quality=95)
        assert distance(read_image(f"photo.{suffix}"), PHOTO) < 6, orientation


@pytest.mark.parametrize(
    ("mode", "colour", "options"),
    [("RGBA", (255, 0, 0, 0), {}), ("LA", (0, 0), {}), ("P", 0, {"transparency": 0}), ("I;16", 9, {"transparency": 9})],
)
def test_transparent_pixels_are_white(mode, colour, options):
    Image.new(mode, (4, 4), colour).save("photo.png", **options)
    assert read_image("photo.png").getpixel((0, 0)) == (255, 255, 255)


def test_a_colour_profile_is_applied_and_a_damaged_one_ignored():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    renamed = swapped.replace("sRGB".encode("utf-16-be"), "BGR ".encode("utf-16-be"))
    for profile, expected in ((renamed, (0, 0, 255)), (b"damaged", (255, 0, 0))):
        Image.new("RGB", (4, 4), "red").save("photo.png", icc_profile=profile)
        assert read_image("photo.png").getpixel((0, 0)) == pytest.approx(expected, abs=3)


@pytest.mark.parametrize(
    ("top", "kind", "suffix"),
    [(65535, "u2", "png"), (4095, "u2", "png"), (4095, ">u2", "tif"), (1023, "i4", "tif"), (1, "f4", "tif")],
)
def test_a_deep_grey_ramp_survives(top, kind, suffix):
    Image.fromarray((RAMP * top).astype(kind)).save(f"ramp.{suffix}")
    assert np.asarray(read_image(f"ramp.{suffix}"))[..., 0] == pytest.approx(RAMP * 255, abs=1)


@pytest.mark.parametrize("kind", ["png", "tiff", "deflated tiff"])
def test_twelve_bit_colour_survives(kind):
    shares = np.stack([RAMP, 1 - RAMP, RAMP / 2], axis=2)
    values = (shares * 4095).astype(">u2")
    png = png_bytes(64, 8, 16, 2, [row.tobytes() for row in values])
    Path("photo").write_bytes(png if kind == "png" else colour_tiff_bytes(values, kind != "tiff"))
    assert np.asarray(read_image("photo")) == pytest.approx(shares * 255, abs=1)


def test_one_range_from_the_training_photos_travels_in_the_checkpoint():
    table = write_table(12, kind=["a", "b"], split=["train", "train", "val"])
    for index, name in enumerate(table["image"]):
        top = 60000 if index == 2 else 4000 if index else 1000
        Image.fromarray((np.asarray(scene(index).convert("L")) / 255 * top).astype("u2")).save(name)
    preprocessing = stitchwork.load_model(
        stitchwork.fit(config_for({"kind": "Binary"})) / "best.ckpt"
    ).spec.preprocessing
    assert tuple(preprocessing.value_range) == (0, 4095)
    dim = np.asarray(scene(0).convert("L")).mean() * 1000 / 4095
    assert preprocessing.load("photos/0.png").float().mean() == pytest.approx(dim, abs=1)


def test_a_hundred_megapixels_are_read_and_a_bomb_is_refused_at_once():
    Path("large.png").write_bytes(png_bytes(10_000, 10_000, 1, 0, [bytes(1250)] * 10_000))
    assert read_image("large.png").size == (10_000, 10_000)
    Path("bomb.png").write_bytes(png_bytes(16_000, 16_000, 8, 2, [b""]))
    start = time.process_time()
    with pytest.raises(StitchworkError, match=r"bomb\.png is over the limit of 250 megapixels"):
        read_image("bomb.png")
    assert time.process_time() - start < 0.5


@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF", "GIF", "BMP"])
def test_a_truncated_file_is_named(form):
    scene(1, (256, 256)).save(whole := io.BytesIO(), form)
    for share in (0, 0.02, 0.7):
        Path("cut.jpg").write_bytes(whole.getvalue()[: int(share * whole.tell())])
        with pytest.raises(StitchworkError, match=r"cut\.jpg cannot be read"):
            read_image("cut.jpg", at_least=8)


@pytest.mark.parametrize(("rule", "corner"), [("stretch", 0), ("crop", 255), ("pad", 128)])
def test_the_resize_rules(rule, corner):
    strip = Image.new("RGB", (4000, 20))
    strip.paste("white", (1000, 0, 3000, 20))
    fitted = Preprocessing((16, 32), rule, "bilinear", (0.5,) * 3, (0.5,) * 3).fit(strip)
    assert fitted.size == (32, 16) and fitted.getpixel((0, 0)) == (corner,) * 3


def test_hidden_and_stray_files_are_skipped_and_links_followed():
    for name in ("a/1.jpg", "a/._1.jpg", "a/Thumbs.db", "a/jpg", ".cache/2.jpg", "__MACOSX/a/1.jpg", "../far/3.png"):
        Path("top", name).parent.mkdir(parents=True, exist_ok=True)
        Path("top", name).touch()
    Path("top/b").symlink_to("../far")
    Path("top/a/circle").symlink_to("..")
    assert find_images(Path("top")) == ["a/1.jpg", "b/3.png"]
