"""The `init` command."""

import math
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from stitchwork.data.assignment import groups_across_splits
from stitchwork.data.photo_paths import image_names, locate
from stitchwork.data.sources import rows_from_class_folders
from stitchwork.data.splits import SPLIT_NAMES, TRAIN, UNASSIGNED, split_index
from stitchwork.data.table import TABLE_SUFFIXES, find_column, read_table, require_path
from stitchwork.defaults import DEFAULT_BACKBONE, DEFAULT_EPOCHS, DEFAULT_UNFREEZE
from stitchwork.errors import StitchworkError, abridge, require
from stitchwork.images.folders import HIDDEN, is_photo_name
from stitchwork.images.read import read_image
from stitchwork.inspection.label_files import guess_file_columns, guess_unlisted_files, refuse_folders_of_labels
from stitchwork.inspection.photo_column import ENOUGH, PhotoSource, find_photo_source
from stitchwork.inspection.roles import find_group_columns, find_split_column
from stitchwork.inspection.yaml_text import comment, flow, section, setting
from stitchwork.problems import notice
from stitchwork.tasks.cells import as_names
from stitchwork.tasks.guessing import Guess, guess_classes, guess_tasks

USUAL_SIDE, LEAST_SIDE, STEP = 224, 64, 32
DENSE_BACKBONE, DENSE_SIDE = "resnet18.a1_in1k", 416
SIZE_SAMPLE = 24
GENERATED = "no split is given, so one is generated: 70% train, 15% val, 15% test"


def init(source: str | Path) -> str:
    """Draft a commented config from a table or from class folders. Returns its text."""
    source = Path(source)
    require_path(source, "init")
    require(source.is_dir() or not is_photo_name(source.name), f"{source} is a photo. Name a table, or a folder.")
    tables = _tables_in(source) if source.is_dir() else {"": source}
    data, dense = _table_settings(tables) if tables else (_folder_settings(source), False)
    name = source.resolve().name if source.is_dir() else f"{source.resolve().parent.name}-{source.stem}"
    backbone = setting("backbone", DEFAULT_BACKBONE, "any timm model")
    unfreeze = setting("unfreeze", DEFAULT_UNFREEZE, "the share of its layers that train; more is slower")
    if dense:  # fine detail comes from the early stages
        backbone = setting("backbone", DENSE_BACKBONE, "any timm model")
        unfreeze = setting("unfreeze", 1.0, "the share of its layers that train")
    lines = [
        comment("Drafted by `stitchwork init`. Read the guesses, then run `check` and `fit` with this as --config."),
        *section("data", data),
        *section("model", ["class_path: SharedTrunk", *section("init_args", [backbone, unfreeze])]),
        *section("trainer", [f"max_epochs: {DEFAULT_EPOCHS}", setting("default_root_dir", f"runs/{name}")]),
    ]
    return "\n".join(lines) + "\n"


def _tables_in(folder: Path) -> dict[str, Path]:
    """The folder's one table of photos under "", or its tables by split. Other tables are stray files."""
    files = [
        p for p in sorted(folder.iterdir()) if p.suffix.lower() in TABLE_SUFFIXES and not p.name.startswith(HIDDEN)
    ]
    tables = []
    for file in files:
        try:
            source = find_photo_source(_read(file), folder)
            require(source and source.found >= ENOUGH, "It does not lead to the photos.")
            tables.append(file)
        except StitchworkError as error:
            notice(f"{file.name} is not used. {error}")
    by_split = {split_index(table.stem): table for table in tables}
    if TRAIN in by_split and UNASSIGNED not in by_split and len(by_split) == len(tables) > 1:
        return {SPLIT_NAMES[split]: by_split[split] for split in sorted(by_split)}
    names = abridge([table.name for table in tables], ", ")
    require(len(tables) < 2, f"{folder} holds several tables of photos: {names}. Run `init` on one of them.")
    return {"": tables[0]} if tables else {}


def _read(path: Path) -> pd.DataFrame:
    table = read_table(path)
    repeated = table.columns.duplicated(keep=False)
    for heading in table.columns[repeated].unique():
        notice(f"{path} has several columns called {heading!r}. They are left out until they are renamed.")
    return table.loc[:, ~repeated]


def _folder_settings(folder: Path) -> list[str]:
    rows = rows_from_class_folders(folder, ["label"])
    refuse_folders_of_labels(rows.cells["label"], rows.paths)
    guess = guess_classes(rows.cells["label"], rows.splits <= TRAIN)
    require(guess.kind, f"{folder} needs one folder for each of two or more classes, or a table of labels.")
    split = GENERATED if UNASSIGNED in rows.splits else "split as its folders are"
    return [setting("folder", folder.as_posix(), split), _size(rows.paths), *section("tasks", _task("label", guess))]


def _table_settings(tables: dict[str, Path]) -> tuple[list[str], bool]:
    """The settings, and whether any label lies on the photos."""
    parts = {split: _read(path) for split, path in tables.items()}
    path, first = next(iter(tables.values())), next(iter(parts.values()))
    source = find_photo_source(first, path.parent)
    if source is None:
        raise StitchworkError(
            f"{path}: none of its columns ({abridge(list(first), ', ')}) leads to a photo. They were looked for below "
            f"{path.absolute().parent} and beside it. Put the table next to the photos, or correct its paths.\n"
            "To learn from a table's numbers instead, name its inputs and its labels in a config such as:\n"
            f"  data: {{table: {flow(path.as_posix())}, features: [COLUMN, PREFIX*], tasks: {{LABEL: Multiclass}}}}\n"
            "  model: {class_path: SharedTrunk, init_args: {backbone: dense}}"
        )
    table = pd.concat(parts.values())[first.columns].fillna("")
    paths = locate(image_names(table, source.image), path.parent)
    split = None if len(parts) > 1 else find_split_column(table)
    names = table[split] if split else pd.Series(np.repeat(list(parts), [len(part) for part in parts.values()]))
    splits = names.map({name: split_index(name) for name in names.unique()}).to_numpy()

    place = {name: file.as_posix() for name, file in tables.items()}
    lines = [setting("table", place.get("") or place, "" if split or len(parts) > 1 else GENERATED)]
    present = np.fromiter(map(os.path.isfile, paths), bool, len(paths))
    lines += _photo_settings(source, present)
    named_split = find_column(table, "split")
    if split:
        stray = (splits == UNASSIGNED).sum()
        lines.append(setting("split", split, f"first mend {stray:,} cells that are no split" if stray else ""))
    elif named_split and len(parts) == 1:
        lines.append(setting("split", None, "that column does not hold train, val and test"))
    # A column such as `species` in `{species}/{id}.jpg` is part of the path, and a label or a group too.
    ids = [column for column in source.columns if len(source.columns) == 1 or table[column].nunique() > len(table) / 2]
    # A row with no photo may hold totals or units, which would mislead the guesses.
    rest, splits = table[present].drop(columns=[*ids, *filter(None, [split, named_split])]), splits[present]
    dense = guess_file_columns(rest, path.parent) | guess_unlisted_files(
        table[present], paths[present], source.image, path.parent
    )
    group_lines, rest = _group_settings(rest.drop(columns=list(dense), errors="ignore"), splits)
    size = _size(paths[present], DENSE_SIDE if dense else USUAL_SIDE)
    batch = [setting("batch_size", 8, "labels on the photo need more memory, and more steps")] * bool(dense)
    return [*lines, *group_lines, size, *batch, *_label_settings(rest, splits <= TRAIN, path, dense)], bool(dense)


def _photo_settings(source: PhotoSource, present: np.ndarray) -> list[str]:
    rival = f"; {flow(source.rival)} would fit too" if source.rival else ""
    lines = [setting("image", source.image, f"{present.sum():,} of {len(present):,} photos found{rival}")]
    if absent := (~present).sum():
        lines.append(comment(f"drop: [unusable]  # to train without the other {absent:,}, remove the first #"))
    return lines


def _group_settings(table: pd.DataFrame, splits: np.ndarray) -> tuple[list[str], pd.DataFrame]:
    """The setting, and the columns that are left for labels."""
    group = next(iter(find_group_columns(table)), None)
    if group is None or table.shape[1] == 1:
        return [], table
    names = as_names(table[group])
    if crossing := len(groups_across_splits(names, splits)):
        warning = f"{crossing:,} of them cross the given split, which flatters the scores; use with `split: null`"
        line = comment(setting("group", group, warning))
    else:
        line = setting(
            "group", group, f"its {names.nunique():,} values each stay in one split; if a label, move it to tasks"
        )
    return [line], table.drop(columns=group)


def _label_settings(table: pd.DataFrame, training: np.ndarray, path: Path, dense: dict[str, Guess]) -> list[str]:
    guesses = guess_tasks(table, training) | dense
    for name, guess in guesses.items():
        for mark in guess.missing:  # `missing` holds for all tasks, and must not swallow another's class
            owners = (other for other, its in guesses.items() if its.kind and mark not in its.missing)
            if owner := next((other for other in owners if other in table and (table[other] == mark).any()), None):
                guesses[name] = replace(
                    guess, kind=None, reason=f"empty its {mark!r} cells; that is a class of {owner}"
                )
    left_out = [f"{flow(name)} ({guess.reason})" for name, guess in guesses.items() if not guess.kind]
    tasks = [line for name, guess in guesses.items() if guess.kind for line in _task(name, guess)]
    require(tasks, "\n  ".join([f"{path} has no column that looks like a label.", *left_out[:20]]))
    marks = list(dict.fromkeys(mark for guess in guesses.values() if guess.kind for mark in guess.missing))
    missing = [setting("missing", marks, 'found among numbers or yes/no; now "not labelled" in every task')]
    return [*missing * bool(marks), *section("tasks", tasks), *(comment(f"Left out: {text}") for text in left_out)]


def _task(name: str, guess: Guess) -> list[str]:
    if not guess.options:
        return [setting(name, guess.kind, guess.reason)]
    return section(name, [setting("class_path", guess.kind), setting("init_args", guess.options)], guess.reason)


def _size(paths: pd.Series, usual_side: int = USUAL_SIDE) -> str:
    """The photos' usual shape, with about as many pixels as a square of `usual_side`, or as they have."""
    sizes = []
    for path in paths.sample(min(SIZE_SAMPLE, len(paths)), random_state=0):
        with suppress(StitchworkError):
            sizes.append(read_image(path, at_least=usual_side).size)
    width, height = np.array(sizes or [(USUAL_SIDE, USUAL_SIDE)]).T
    side = np.clip(np.median(np.sqrt(width * height)), LEAST_SIDE, usual_side)
    stretch = math.sqrt(np.clip(np.median(width / height), 1 / 4, 4))
    size = [max(LEAST_SIDE, STEP * round(length / STEP)) for length in (side / stretch, side * stretch)]
    return setting("size", size, "height and width, after the photos' usual shape")
