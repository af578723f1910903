"""Labels as people save them give the same targets, or a message that names the cause."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter
from tests.dense.labels import SIZE, batch_of, loaded, noise, read_back, save, task, write_coco

from stitchwork import StitchworkError

CLASSES = np.zeros(SIZE, np.uint8)
CLASSES[4:20, 4:16], CLASSES[8:16, 20:28] = 1, 2
COLOURS = np.array([[0, 0, 0], [0, 160, 0], [255, 0, 0]], np.uint8)
LARGE = (48, 64)
DISC = np.hypot(*(np.mgrid[: LARGE[0], : LARGE[1]] - 23.5)) < 17


def with_palette(indices, colours):
    (image := Image.fromarray(indices.astype(np.uint8))).putpalette(np.array(colours, np.uint8).tobytes())
    return image


MASKS = {
    "index": lambda: [save("a.png", CLASSES)],
    "16 bits": lambda: [save("a.png", CLASSES.astype(np.uint16) * 300)],
    "grey levels": lambda: [save("a.png", np.uint8([0, 128, 255])[CLASSES])],
    "grey as colour": lambda: [save("a.png", np.dstack([CLASSES] * 3))],
    "array": lambda: [save("a.npy", CLASSES.astype(np.float64))],
    "palette of two bits": lambda: [save("a.png", with_palette(CLASSES, COLOURS[::-1]), bits=2)],
    "lossless WebP": lambda: [save("a.webp", CLASSES, lossless=True)],
    "colour": lambda: [save("a.png", COLOURS[CLASSES]), save("b.png", 0 * CLASSES)],
    "clear background": lambda: [save("a.png", np.uint8([[9, 9, 9, 0], [0, 160, 0, 255], [255, 0, 0, 255]])[CLASSES])],
    "palettes in each file's own order": lambda: [
        save("a.png", with_palette(2 - CLASSES, COLOURS[::-1])),
        save("b.png", with_palette(CLASSES, COLOURS)),
    ],
}


@pytest.mark.parametrize("form", MASKS)
def test_every_form_of_a_mask_gives_the_same_classes(form):
    fitted, target = read_back("Segmentation", MASKS[form]())
    assert len(fitted.classes) == 3 and (target == CLASSES + 1).all()


WHITE = Image.fromarray(DISC.astype(np.uint8) * 255)
SOFT = {
    "hard": lambda: save("a.png", WHITE),
    "one bit": lambda: save("a.png", DISC),
    "blurred": lambda: save("a.png", WHITE.filter(ImageFilter.GaussianBlur(1))),
    "JPEG": lambda: save("a.jpg", WHITE.convert("RGB"), quality=60),
    "once a JPEG": lambda: save("a.png", Image.open(save("a.jpg", WHITE, quality=90))),
    "black on a clear sheet": lambda: save("a.png", np.dstack([np.zeros((*LARGE, 3), np.uint8), WHITE])),
    "a clear sheet with a palette": lambda: save("a.png", with_palette(DISC, [[9] * 3, [0] * 3]), transparency=0),
    "blurred colour": lambda: save("a.png", Image.fromarray(COLOURS[2 * DISC]).filter(ImageFilter.GaussianBlur(1))),
}


@pytest.mark.parametrize("form", SOFT)
def test_soft_and_compressed_edges_make_no_classes_of_their_own(form):
    fitted, target = read_back("Segmentation", [SOFT[form]()], LARGE)
    assert len(fitted.classes) == 2 and np.mean(target == DISC + 1) > 0.99


@pytest.mark.parametrize(("name", "options"), [("a.webp", {}), ("a.avif", {}), ("a.tif", {"compression": "jpeg"})])
def test_any_lossy_file_may_hold_black_and_white_but_not_indices(name, options):
    assert np.mean(read_back("Segmentation", [save(name, WHITE, **options)], LARGE)[1] == DISC + 1) > 0.99
    with pytest.raises(StitchworkError, match="Save them as PNG"):
        read_back("Segmentation", [save(f"indices/{name}", CLASSES, **options)])


def test_a_colour_jpeg_needs_its_colours_listed():
    file = save("a.jpg", COLOURS[2 * DISC], quality=90)
    with pytest.raises(StitchworkError, match="List each class's colour"):
        read_back("Segmentation", [file], LARGE)
    assert np.mean(read_back("Segmentation", [file], LARGE, values=["#000000", "#ff0000"])[1] == DISC + 1) > 0.99


def test_ignored_values_have_no_class_and_names_follow_the_others():
    fitted, target = read_back("Segmentation", [save("a.png", np.where(np.eye(*SIZE), 255, CLASSES).astype(np.uint8))])
    assert fitted.values == [0, 1, 2] and (target == (CLASSES + 1) * (1 - np.eye(*SIZE))).all()
    fitted, target = read_back("Segmentation", [save("b.png", CLASSES)], ignore=0, classes=["bed", "books", "unseen"])
    assert fitted.values == [1, 2, 3] and (target == CLASSES).all()
    _, target = read_back(
        "Segmentation", [save("c.png", COLOURS[CLASSES])], values=["#ff0000", "#000000"], ignore="#00A000"
    )
    assert (target == np.array([2, 0, 1])[CLASSES]).all()


def test_depths_keep_their_unit_and_their_holes():
    metres = np.linspace(0.5, 12, np.prod(SIZE)).reshape(SIZE).round(3)
    millimetres, floats = (1000 * metres).round().astype(np.uint16), metres.copy()
    millimetres[0, :4], floats[0, :4] = [0, 0, 65535, 0], [np.nan, np.inf, -1, 0]
    metres[0, :4], metres[metres > 10] = 0, 0
    for files in ([save("a.png", millimetres)], [save("a.npy", floats[None]), "a.png"]):
        assert read_back("Depth", files, scale=1000, max_depth=10)[1] == pytest.approx(metres)


def test_normals_are_the_same_from_pictures_and_arrays():
    normals = np.random.default_rng(0).normal([0, 0, 2], 1, (*SIZE, 3))
    normals /= np.linalg.norm(normals, axis=2, keepdims=True)
    picture = (127.5 * (normals + 1)).round().astype(np.uint8)
    picture[0, :2], normals[0, :2] = [[0] * 3, [128] * 3], 0
    by_channel = normals.transpose(2, 0, 1)
    for file in (
        save("a.png", picture),
        save("a.npy", by_channel),
        save("b.npy", np.where(normals, 3 * normals, np.nan)),
    ):
        assert read_back("Normals", [file])[1] == pytest.approx(by_channel, abs=0.01)


FACING_RIGHT = np.broadcast_to(np.float32([1, 0, 0]), (*SIZE, 3))
REFUSED = {
    "another shape": ("Segmentation", {"a.png": CLASSES, "b.png": CLASSES[:, :20]}, "row 3: .*b.png .*20×24.*32×24"),
    "another size": ("Segmentation", {"a.png": CLASSES, "b.png": CLASSES[::2, ::2]}, "b.png .*`rescale: true`"),
    "missing": ("Segmentation", {"a.png": CLASSES, "b.png": None}, "row 3: .*b.png does not exist"),
    "new value": ("Segmentation", {"a.png": CLASSES, "b.png": CLASSES * 2}, "b.png holds 4, which is no class"),
    "indices in a JPEG": ("Segmentation", {"a.jpg": CLASSES, "b.jpg": CLASSES}, "Save them as PNG"),
    "1 and 255": ("Segmentation", {"a.png": CLASSES // 2, "b.png": CLASSES // 2 * 255, "c.png": 0 * CLASSES}, "1 and"),
    "coloured depth": ("Depth", {"a.png": noise(), "b.png": noise()}, "a.png is a colour picture"),
    "two units": ("Depth", {"a.png": CLASSES.astype(np.uint16), "b.npy": CLASSES / 2}, "Set `scale`"),
    "objects": ("Depth", {"a.npy": np.array([{}]), "b.npy": CLASSES}, "a.npy cannot be read as an array"),
    "a photo as normals": ("Normals", {"a.png": noise(), "b.png": noise()}, "a.png does not hold unit vectors"),
    "normals of 0 to 1": ("Normals", {"a.npy": FACING_RIGHT / 2 + 0.5, "b.npy": FACING_RIGHT}, "a.npy does not hold"),
    "other axes": ("Normals", {"a.npy": FACING_RIGHT, "b.npy": FACING_RIGHT}, "State `axes`"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_unusable_labels_are_named(case):
    kind, files, message = REFUSED[case]
    with pytest.raises(StitchworkError, match=message):
        loaded({"label": task(kind)}, label=[n if values is None else save(n, values) for n, values in files.items()])


def test_a_pattern_finds_the_rows_that_have_files_and_a_changed_file_changes_the_fingerprint():
    def data():
        return loaded({"mask": task("Segmentation", files="masks/{image:stem}.png", rescale=True)}, other=[1, 2, 3])

    for name in ("masks/1.png", "masks/2.png"):
        save(name, CLASSES[::2, ::2])
    before = data()
    batch = batch_of(before)
    assert batch.labelled.tolist() == [[False], [True]]
    assert not batch.targets[0][0].any() and (batch.targets[0][1].numpy() == CLASSES + 1).all()
    save("masks/2.png", CLASSES[::-2, ::2] // 2)
    assert [data().fingerprints[split] == before.fingerprints[split] for split in ("train", "val")] == [True, False]


def test_a_photo_with_no_boxes_is_labelled_and_an_unlisted_one_is_not():
    photos = [save(name, noise(at)) for at, name in enumerate(["a/0.png", "a/1.png", "a/2.png", "b/0.png", "a/3.png"])]
    file = write_coco({"a\\0.png": [[2, 3, 10, 5]], "1.png": [], "C:/elsewhere/3.png": []})
    listed = loaded({"boxes": task("Detection", annotations=file)}, image=photos)
    in_cells = loaded({"boxes": task("Detection")}, image=photos, boxes=[file] * 5)
    for data in (listed, in_cells):
        batch = batch_of(data)
        assert batch.labelled[:, 0].tolist() == [True, True, False, False] and data.photos["val"].labelled.all()
        assert batch.targets[0][0, 0].tolist() == pytest.approx([2, 3, 12, 8, 0, 0]) and batch.targets[0][1, 0, 4] < 0


def test_each_folders_own_file_describes_its_photos_and_categories_go_by_name():
    photos = [save(name, noise(at)) for at, name in enumerate(["a/0.png", "a/1.png", "b/1.png", "b/0.png"])]
    files = [write_coco({"0.png": [[1, 1, 4, 4]], "1.png": []}, name="a/all.json")]
    files.append(other := Path(write_coco({"0.png": [[9, 9, 4, 4]]}, name="b/all.json")))
    tasks = {"boxes": task("Detection", annotations=list(map(str, files)))}
    other.write_text(other.read_text().replace('id": 3', 'id": 5'))
    data = loaded(tasks, image=photos)
    assert data.photos["train"].labelled[:, 0].tolist() == [True, True, False]
    assert batch_of(data, "val").targets[0][0, 0].tolist() == pytest.approx([9, 9, 13, 13, 0, 0])
    other.write_text(other.read_text().replace("spot", "Spots"))
    with pytest.raises(StitchworkError, match="boxes of 'Spots'"):
        loaded(tasks, image=photos)


@pytest.mark.parametrize(
    ("boxes", "size", "message"),
    [
        ({"a/0.png": [[0.1, 0.2, 0.3, 0.3]]}, SIZE, "fractions"),
        ({"a/0.png": [[20, 15, 30, 22]]}, SIZE, "far outside"),
        ({"a/0.png": [[20, 15, -3, 2]]}, SIZE, "negative"),
        ({"a/0.png": [[2, 2, 3, 3]]}, (100, 100), "100×100.*32×24"),
        ({"0.png": [[2, 2, 3, 3]]}, SIZE, "namesakes"),
        ({"a/0.png": []}, SIZE, "No training photo has a box"),
        ({"a/0.png": [[]]}, SIZE, "no `bbox`"),
        ({"a/0.png": [[1, None, 2, 3]]}, SIZE, "no `bbox`"),
        ({"0.jpg": []}, SIZE, "No `file_name`"),
        (None, SIZE, "boxes.json cannot be read as COCO JSON"),
    ],
)
def test_unusable_boxes_are_named(boxes, size, message):
    write_coco(boxes, size) if boxes else Path("boxes.json").write_text(json.dumps([{"bbox": [1, 2, 3, 4]}]))
    with pytest.raises(StitchworkError, match=message):
        photos = [save("a/0.png", noise(0)), save("b/0.png", noise(1))]
        loaded({"boxes": task("Detection", annotations="boxes.json")}, image=photos)


RESAVED = {
    "with a byte-order mark": lambda text: text.encode("utf-8-sig"),
    "in UTF-16": lambda text: text.encode("utf-16"),
    "numbers as floats": lambda text: text.replace('_id": 7', '_id": 7.0').replace(": 3,", ": 3.0,").encode(),
    "numbers as text": lambda text: text.replace('"id": 3', '"id": "3"').replace("24", '"24.0"').encode(),
    "a name in another case": lambda text: text.replace("0.png", "0.PNG ").encode(),
}


@pytest.mark.parametrize("form", RESAVED)
def test_a_resaved_coco_file(form):
    file = Path(write_coco({"0.png": [[2, 3, 10, 5]], "1.png": []}))
    file.write_bytes(RESAVED[form](file.read_text()))
    data = loaded({"boxes": task("Detection", annotations=str(file))}, other=[1, 2])
    assert data.tasks[0].category_ids == [3]
    assert batch_of(data).targets[0][0, 0].tolist() == pytest.approx([2, 3, 12, 8, 0, 0])


def test_two_categories_with_one_id_are_refused():
    file = Path(write_coco({"0.png": [[2, 3, 10, 5]]}))
    file.write_text(file.read_text().replace('"spot"}', '"spot"}, {"id": 3, "name": "hole"}'))
    with pytest.raises(StitchworkError, match="categories have the same id"):
        loaded({"boxes": task("Detection", annotations=str(file))}, other=[1, 2])


def test_two_files_that_disagree_about_a_photo_are_named():
    photos = [save("0.png", noise(0)), save("1.png", noise(1))]
    everything = write_coco({"0.png": [[1, 1, 4, 4], [9, 9, 4, 4]], "1.png": []}, name="all.json")
    same = write_coco({"0.png": [[9, 9, 4, 4], [1, 1, 4, 4]]}, name="train.json")
    data = loaded({"boxes": task("Detection", annotations=[everything, same])}, image=photos)
    assert (batch_of(data).targets[0][0, :, 4] == 0).sum() == 2
    fewer = write_coco({"0.png": [[1, 1, 4, 4]]}, name="people.json")
    with pytest.raises(StitchworkError, match=r"all\.json and .*people\.json .* different boxes"):
        loaded({"boxes": task("Detection", annotations=[everything, fewer])}, image=photos)


def test_each_photo_may_have_a_file_of_its_own():
    files = [write_coco({f"{row}.png": [[row / 10, 1, 4, 4]]}, name=f"{row}.json") for row in range(80)]
    for settings in ({}, {"annotations": files}):
        column = {"other" if settings else "boxes": files}
        batch = batch_of(loaded({"boxes": task("Detection", **settings)}, **column))
        assert batch.targets[0][:, 0, 0].tolist() == pytest.approx(np.arange(79) / 10, abs=1e-5)


def test_boxes_with_no_stated_size_on_a_turned_photo_follow_drawn_on():
    photos = [save("0.png", noise(0, SIZE[::-1]), orientation=6), save("1.png", noise(1))]
    file = write_coco({"0.png": [[2, 3, 10, 5]]}, size=(None, None))
    for frame, expected in {"upright": [2, 3, 12, 8], "stored": [24, 2, 29, 12]}.items():
        data = loaded({"boxes": task("Detection", annotations=file, drawn_on=frame)}, image=photos)
        assert batch_of(data).targets[0][0, 0, :4].tolist() == pytest.approx(expected)
    with pytest.raises(StitchworkError, match="drawn_on"):
        loaded({"boxes": task("Detection", annotations=file)}, image=photos)


@pytest.mark.parametrize(("other", "listed"), [("b/Ab", {"aB.png": 2, "Ab.png": 5}), ("a/Ab", {"aB.png": 2})])
def test_photos_whose_names_differ_only_in_case_keep_their_own_boxes(other, listed):
    photos = [save(f"{name}.png", noise(seed)) for seed, name in enumerate(["a/aB", other, "a/c"])]
    if Path(photos[0]).samefile(photos[1]):
        pytest.skip("this file system ignores case")
    file = write_coco({name: [[left, 3, 10, 5]] for name, left in listed.items()})
    batch = batch_of(loaded({"boxes": task("Detection", annotations=file)}, image=photos))
    assert batch.targets[0][batch.labelled[:, 0], 0, 0].tolist() == pytest.approx(list(listed.values()))


def test_a_pattern_does_not_give_namesakes_one_mask():
    photos = [save("a/1.png", noise(0)), save("b/1.png", noise(1))]
    save("masks/1.png", CLASSES)
    with pytest.raises(StitchworkError, match=r"a/1\.png and .*b/1\.png"):
        loaded({"mask": task("Segmentation", files="masks/{image:stem}.png")}, image=photos)
    photos = [save("a/2.png", noise(2)), save("a/3.png", noise(3))]  # one fixed camera, and one mask on purpose
    data = loaded({"mask": task("Segmentation", files="masks/{camera}.png")}, image=photos, camera=[1, 1])
    assert batch_of(data).labelled.all()


@pytest.mark.parametrize(("name", "void"), [("a.npy", -1.0), ("a.npy", -100), ("a.png", np.uint16(65535))])
def test_the_usual_marks_for_unlabelled_pixels_are_no_classes(name, void):
    fitted, target = read_back("Segmentation", [save(name, np.where(np.eye(*SIZE), void, CLASSES.astype(type(void))))])
    assert fitted.values == [0, 1, 2] and (target == (CLASSES + 1) * (1 - np.eye(*SIZE))).all()
    assert fitted.as_label(np.arange(4)).tolist() == [65535 if void > 0 else 255, 0, 1, 2]


def test_soft_edges_between_grey_levels_make_no_classes_of_their_own():
    file = save("a.png", Image.fromarray(DISC.astype(np.uint8) * 150).filter(ImageFilter.GaussianBlur(1)))
    with pytest.raises(StitchworkError, match="grey levels in `values`"):
        read_back("Segmentation", [file], LARGE)
    assert np.mean(read_back("Segmentation", [file], LARGE, values=[0, 150])[1] == DISC + 1) > 0.99


def test_depths_in_half_precision_are_read_without_a_warning(recwarn):
    assert (read_back("Depth", [save("a.npy", CLASSES.astype(np.float16))])[1] == CLASSES).all() and not recwarn
