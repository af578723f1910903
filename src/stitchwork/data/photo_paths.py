"""From a table's cells to the files that they name."""

import os
import re
import unicodedata
from functools import cache
from pathlib import Path

import pandas as pd

from stitchwork.data.table import find_column, select_columns
from stitchwork.images.folders import is_photo_name
from stitchwork.tasks.cells import as_names

FIELD = re.compile(r"\{([^{}]+?)(?::(0\d\d?d?|name|stem))?\}")
CUT_OFF = {"name": r".*[/\\]", "stem": r".*[/\\]|\.[^./\\]*$"}
ANY_SUFFIX = ".*"


def image_names(table: pd.DataFrame, image: str) -> pd.Series:
    """A column, or a pattern such as `leaf/{id}.jpg`. Empty where a cell is.

    `{id:04}` pads with zeros, `{path:name}` keeps what follows the last slash, and `{path:stem}` drops its suffix too.
    """
    if not FIELD.search(image) or find_column(table, image):
        return select_columns(table, [image], "data.image").iloc[:, 0]
    start, *pieces = FIELD.split(image)
    names, complete = pd.Series(start, index=table.index, dtype="str"), True
    for field, form, literal in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        cells = as_names(select_columns(table, [field], "data.image").iloc[:, 0])
        complete = complete & (cells != "")
        if form in CUT_OFF:
            cells = cells.str.replace(CUT_OFF[form], "", regex=True)
        elif form:
            cells = cells.str.zfill(int(form.rstrip("d")))
        names = names + cells + literal
    return names.where(complete, "")


def locate(names: pd.Series, folder: Path) -> pd.Series:
    """Absolute paths, and empty text where no file is named."""
    portable, start = names.str.replace("\\", "/", regex=False), f"{folder.absolute()}{os.sep}"
    paths = portable.where(portable.str.match(r"/|[A-Za-z]:/") | (names == ""), start + portable)
    photos_by_stem = cache(_photos_by_stem)

    def on_disk(path: str) -> str:
        if path.endswith(ANY_SUFFIX):
            parent, _, stem = path.removesuffix(ANY_SUFFIX).rpartition("/")
            return photos_by_stem(parent).get(unicodedata.normalize("NFC", stem), path)
        # macOS stores an accent apart from its letter, and Linux takes that for another name.
        known = start if path.startswith(start) else ""
        forms = (known + unicodedata.normalize(form, path.removeprefix(known)) for form in ("NFC", "NFD"))
        return next(filter(os.path.exists, (path, *forms)), path)

    unsure = (~portable.str.isascii() | portable.str.endswith(ANY_SUFFIX)).to_numpy()
    if unsure.any():
        paths[unsure] = [on_disk(path) for path in paths[unsure]]
    return paths


def _photos_by_stem(folder: str) -> dict[str, str]:
    """Where two photos share a stem, neither is taken."""
    found: dict[str, list[str]] = {}
    for path in Path(folder).glob("*"):
        if is_photo_name(path.name):
            found.setdefault(unicodedata.normalize("NFC", path.stem), []).append(str(path))
    return {stem: paths[0] for stem, paths in found.items() if len(paths) == 1}
