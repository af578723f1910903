"""Finding which column names the photos, and the pattern that leads from it to the files."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import pandas as pd

from stitchwork.data.photo_paths import ANY_SUFFIX, FIELD, image_names, locate
from stitchwork.images.folders import is_photo_name, walk_photos
from stitchwork.tasks.cells import as_names
from stitchwork.tasks.guessing import mentions

PHOTO_WORDS = "image images img photo photos picture file filename path id name rgb"
OTHER_PICTURE_WORDS = "mask masks seg segmentation depth normals label labels annotations thumb thumbs thumbnails"
MOST_FOLDERS, MOST_FILES, FILES_PER_FOLDER, SAMPLE_ROWS, MOST_TRIED = 3000, 30_000, 2000, 200, 40
ENOUGH = 0.5


@dataclass(frozen=True)
class PhotoSource:
    image: str  # as `data.image` takes it
    columns: list[str]  # those that it uses
    found: float  # the share of sampled rows that lead to a file
    rival: str | None = None  # another that does as well


def find_photo_source(table: pd.DataFrame, folder: Path) -> PhotoSource | None:
    """Tries the cells as they are, then the photos below the table's folder, then those beside that folder."""
    sample = table.sample(min(SAMPLE_ROWS, len(table)), random_state=0)
    direct = [heading for heading in table if sample[heading].map(is_photo_name).any()]
    tried: list[PhotoSource] = []
    for start in (None, "", "../"):
        for image in direct if start is None else _likely_patterns(table, folder, start):
            paths = locate(image_names(sample, image), folder)
            existing = paths[[Path(path).is_file() for path in paths.str[:1000]]]
            # A pattern that leads to few files has hit on a label, for which 0.jpg and 1.jpg happen to exist.
            if existing.nunique() > (0 if start is None else len(existing) / 4):
                columns = [image] if start is None else [field for field, _ in FIELD.findall(image)]
                tried.append(PhotoSource(image, columns, len(existing) / len(sample)))
        tried = [source for source in tried if source.found >= ENOUGH or not source.image.startswith("../")]
        tried.sort(key=_rank)
        if tried and tried[0].found >= ENOUGH and not mentions(tried[0].image, OTHER_PICTURE_WORDS):
            break
    if not tried:
        return None
    best = tried[0]
    rivals = (
        other.image for other in tried[1:] if other.found >= best.found and not _same_files(best, other, sample, folder)
    )
    return replace(best, rival=next(rivals, None))


def _rank(source: PhotoSource) -> tuple[object, ...]:
    masks = mentions(source.image, OTHER_PICTURE_WORDS)
    named = any(mentions(column, PHOTO_WORDS) for column in source.columns)
    return (
        source.found < ENOUGH,
        masks,
        -source.found,
        not named,
        len(source.columns),
        "*" in source.image,
        len(source.image),
    )


def _same_files(first: PhotoSource, second: PhotoSource, sample: pd.DataFrame, folder: Path) -> bool:
    ours, theirs = (locate(image_names(sample, source.image), folder) for source in (first, second))
    return ours.equals(theirs)


def _likely_patterns(table: pd.DataFrame, folder: Path, start: str) -> list[str]:
    """Looks up parts of nearby files' paths in each column. Every hit votes for the patterns that would explain it."""
    folders = islice(walk_photos(folder / start, skip_unreadable=True), MOST_FOLDERS)
    files = (
        start + prefix + name for prefix, names in folders for name in names[:: 1 + len(names) // FILES_PER_FOLDER]
    )
    spans = [(path, *span) for path in islice(files, MOST_FILES) for span in _spans(path)]
    keys = pd.Index([path[first:last] for path, first, last in spans])
    votes: Counter[str] = Counter()
    table = table.loc[:, ~table.columns.str.contains("[{}]")]  # which a pattern could not name
    for heading in table:
        cells = as_names(table[heading]).str.replace("\\", "/", regex=False)
        last_parts = {":name": cells.str.replace(".*/", "", regex=True)} if cells.str.contains("/").any() else {}
        for form, own in {"": cells, **last_parts}.items():
            firsts = (~own.duplicated()).to_numpy().nonzero()[0]
            if len(firsts) < min(len(table) / 10, 50):
                continue
            found = pd.Index(own.iloc[firsts]).get_indexer(keys)
            hits = (found >= 0).nonzero()[0]
            for hit in hits[:: 1 + len(hits) // (2 * SAMPLE_ROWS)]:
                votes.update(_patterns(spans[hit], heading, form, table.iloc[firsts[found[hit]]]))
    return [pattern for pattern, _ in votes.most_common(MOST_TRIED)]


def _spans(path: str) -> set[tuple[int, int]]:
    """Where an id may lie: the end of the path with or without its suffix, part of the name, or a number in it."""
    name, suffix = path.rfind("/") + 1, path.rfind(".")
    after_folders = [0, *(match.end() for match in re.finditer("/", path))]
    breaks = [name + match.start() for match in re.finditer(r"[-_ .]", path[name:suffix])]
    numbers = re.finditer(r"(?:0*)(\d+)", path[name:suffix])
    return {
        *((first, last) for first in after_folders for last in (suffix, len(path))),
        *((name, at) for at in breaks),
        *((at + 1, suffix) for at in breaks),
        *((name + number.start(part), name + number.end()) for number in numbers for part in (0, 1)),
    }


def _patterns(span: tuple[str, int, int], heading: str, form: str, row: pd.Series) -> Iterator[str]:
    path, first, last = span
    before, after = path[:first], path[last:]
    zeros = len(before) - len(before.rstrip("0"))
    if zeros and not form and path[first:last].isdigit():
        before, form = before[:-zeros], f":0{zeros + last - first}"
    fields = {cell: f"{{{other}}}" for other, cell in row.items() if other != heading and 0 < len(cell) < 100}

    def with_fields(text: str) -> str:
        """Such as `{species}/` for `oak/`: whole folder names first, then words."""
        steps = (
            fields.get(step) or re.sub(r"[^\W_]+", lambda word: fields.get(word[0], word[0]), step)
            for step in text.split("/")
        )
        return "/".join(steps)

    for left, right in dict.fromkeys([(before, after), (with_fields(before), with_fields(after))]):
        yield f"{left}{{{heading}{form}}}{right}"
        if "." in right:
            yield f"{left}{{{heading}{form}}}{right.rpartition('.')[0]}{ANY_SUFFIX}"
