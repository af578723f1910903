"""Finding masks, depth maps, normals and boxes for `init`."""

import os
from contextlib import suppress
from pathlib import Path

import pandas as pd

from stitchwork.data.photo_paths import locate
from stitchwork.data.table import TABLE_SUFFIXES
from stitchwork.errors import StitchworkError, require
from stitchwork.images.folders import HIDDEN, is_photo_name
from stitchwork.tasks.dense.guessing import MASK_WORDS, guess_boxes, guess_from_files
from stitchwork.tasks.guessing import Guess, mentions

SAMPLE_ROWS, MOST_NEIGHBOURS = 200, 50


def guess_file_columns(table: pd.DataFrame, folder: Path) -> dict[str, Guess]:
    """For the columns that name files which are labels."""
    guesses = {}
    for heading in table:
        names = table[heading][table[heading] != ""]
        sample = names[:: 1 + len(names) // SAMPLE_ROWS]
        are_files = len(sample) and all(is_photo_name(n) or n.lower().endswith((".npy", ".json")) for n in sample)
        if are_files and (guess := guess_from_files(heading, locate(sample, folder).tolist())):
            guesses[heading] = guess
    return guesses


def refuse_folders_of_labels(classes: pd.Series, paths: pd.Series) -> None:
    """Folders such as `images` and `masks` are no classes."""
    stems = paths.map(lambda path: Path(path).stem)
    for name in classes.unique():
        if not mentions(name, f"{MASK_WORDS} depth depths"):
            continue
        own, others = (classes == name).to_numpy(), tuple(stems[(classes != name).to_numpy()])
        sample = stems[own][:: 1 + own.sum() // SAMPLE_ROWS]
        paired = sum(stem.startswith(others) for stem in sample) > len(sample) / 2
        require(
            not (paired and guess_from_files(name, paths[own].tolist())),
            f"The folder {name!r} holds labels that lie on the photos, and is no class. Those need a table: write a "
            "CSV file with the photos' paths in a column `image` and the labels' in another, and run `init` on it.",
        )


def guess_unlisted_files(table: pd.DataFrame, photos: pd.Series, image: str, folder: Path) -> dict[str, Guess]:
    """For COCO files beside the table, and for its folders whose files are named after the photos."""
    neighbours = sorted(path for path in folder.iterdir() if not path.name.startswith(HIDDEN))
    sample = photos[:: 1 + len(photos) // SAMPLE_ROWS]
    guesses = {}
    named = {
        os.path.normpath(path)
        for heading in table
        for path in locate(table[heading].drop_duplicates()[:SAMPLE_ROWS], folder)
    }
    taken = named | {os.path.dirname(path) for path in (*named, *map(os.path.normpath, sample))}  # noqa: PTH120
    # `predict --output found.csv` writes the folder `found.<task>` beside its table.
    predictions = tuple(f"{path.stem}." for path in neighbours if path.suffix.lower() in (*TABLE_SUFFIXES, ".jsonl"))
    free = [
        path
        for path in neighbours
        if os.path.normpath(path.absolute()) not in taken and not (path.is_dir() and path.name.startswith(predictions))
    ]
    stem = image.rpartition("/")[2].rpartition(".")[0] if "{" in image else f"{{{image}:stem}}"
    for place in [path for path in free if path.is_dir() and "{" not in path.name and "{" in stem][:MOST_NEIGHBOURS]:
        for suffix in (".png", ".npy", ".tif", ".jpg"):
            with suppress(StitchworkError, OSError):
                files = [str(own) for photo in sample if (own := place / (Path(photo).stem + suffix)).is_file()]
                if files and (guess := guess_from_files(place.name, files)):
                    guess.options["files"] = f"{place.name}/{stem}{suffix}"
                    guesses[place.name] = guess
                    break
    candidates = [path for path in free if path.suffix.lower() == ".json"] + sorted(folder.glob("annotations/*.json"))
    candidates += sorted(folder.glob("*/_annotations.coco.json"))  # as Roboflow exports them
    if guess := guess_boxes([path.as_posix() for path in candidates[:MOST_NEIGHBOURS]], sample.tolist()):
        guesses["boxes"] = guess
    return {name: guess for name, guess in guesses.items() if name not in table}
