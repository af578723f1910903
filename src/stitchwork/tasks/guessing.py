"""Guessing which kind of label each column holds, from its cells and its name."""

import re
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from stitchwork.errors import StitchworkError
from stitchwork.images.folders import is_photo_name
from stitchwork.tasks.cells import NO, YES, as_names, parse_numbers, sorted_names

NOT_LABELS = {
    "an id": "id ids uuid guid index idx row key hash md5 sha256 url unnamed filename path",
    "free text": "note notes comment comments remark remarks description caption",
    "a date or time": "date timestamp datetime created updated",
    "a postal code": "zip zipcode postcode postal",
    "about the labelling, not the photo": "annotator labeller labeler rater reviewer photographer fold",
}
CLASS_WORDS = "class classes label labels category categories type kind species breed variety code digit"
LEVEL_WORDS = "severity grade level stage rating rank score quality stars degree"
AMOUNT_WORDS = "count number num n age year price area weight height width length"
SCALES = (
    "none,absent,healthy,normal,trace,minimal,very low,slight,mild,low,light,medium,moderate,high,heavy,severe,"
    "very high,very severe,extreme,critical",
    "tiny,very small,small,medium,large,big,very large,huge",
    "very bad,very poor,bad,poor,fair,average,good,very good,excellent",
    "xs,s,m,l,xl,xxl",
)
MISSING_MARKS = ("NA", "N/A", "n/a", "na", "#N/A", "NaN", "nan", "NULL", "null", "None", "-", "?")
MOST_LEVELS, LEAST_FLAGS, LEAST_ROWS_PER_CODE = 12, 3, 5
DATE = r"\d{4}-\d\d-\d\d.*|\d\d?[./]\d\d?[./]\d{2,4}( .*)?|\d\d?:\d\d(:\d\d)?"
AMOUNT_WITH_UNIT = r"[$€£]\s?[\d.,]+|[\d.,]+(\s[^\d\s]{1,8}|[%°€]|[kmcµ]?[gm])"


@dataclass
class Guess:
    kind: str | None  # a task's class, or None for a column that is left out
    reason: str
    options: dict[str, Any] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)  # cells that seem to mean "not labelled"


def words_of(heading: str) -> list[str]:
    """`patientID_2` gives patient and id."""
    return re.findall(r"[^\W\d_]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", heading).casefold())


def mentions(heading: str, words: str) -> bool:
    return not set(words.split()).isdisjoint(words_of(heading))


def guess_tasks(cells: pd.DataFrame, training: np.ndarray) -> dict[str, Guess]:
    """A guess for each column, by its heading. A run of yes/no columns becomes one task."""
    guesses: dict[str, Guess] = {}
    for are_flags, run in groupby(cells.columns, key=lambda heading: _are_flags(cells[heading])):
        own = {heading: guess_column(cells[heading], training) for heading in run}
        if are_flags and len(own) >= LEAST_FLAGS and all(guess.kind for guess in own.values()):
            name = next(name for name in ("labels", "flags", " ".join(own)) if name not in cells.columns)
            own = {name: Guess("Multilabel", "yes/no columns side by side", {"columns": list(own)})}
        guesses |= own
    return guesses


def guess_column(column: pd.Series, training: np.ndarray) -> Guess:
    heading, names = str(column.name), as_names(column)
    filled = names[names != ""]
    distinct = filled.drop_duplicates()
    if distinct.empty or names[training & (names != "").to_numpy()].nunique() < 2:
        return Guess(None, "empty" if distinct.empty else "fewer than two values to train on")
    if distinct[:100].map(is_photo_name).all():
        return Guess(None, "names of image files")
    for reason, words in NOT_LABELS.items():
        if mentions(" ".join(words_of(heading)[-1:]), words) and not mentions(heading, CLASS_WORDS.replace("code", "")):
            return Guess(None, reason)
    if distinct.str.fullmatch(DATE).all():
        return Guess(None, "a date or time")
    marks = distinct[distinct.isin(MISSING_MARKS)].tolist()
    real = column[~column.isin([*marks, ""])]
    if _are_flags(real):
        return Guess("Binary", "yes or no", missing=marks)
    try:
        guess = _guess_numbers(real, heading) if real.nunique() > 1 else None
    except StitchworkError as ambiguity:
        return Guess(None, str(ambiguity).splitlines()[0])
    if guess:
        guess.missing, names = marks, names.mask(names.isin(marks), "")
    return _with_untrained_classes(guess or _guess_text(filled, distinct), names, training)


def guess_classes(column: pd.Series, training: np.ndarray) -> Guess:
    """For a column that is known to hold one class per row, as the names of class folders do."""
    names = as_names(column)
    count = names.nunique()
    guess = Guess({1: None, 2: "Binary"}.get(count, "Multiclass"), f"{count:,} classes")
    return _with_untrained_classes(guess, names, training)


def _with_untrained_classes(guess: Guess, names: pd.Series, training: np.ndarray) -> Guess:
    """Training refuses a class that it has never seen, unless the config lists it."""
    everywhere, trained = names.drop_duplicates(), names[training].drop_duplicates()
    if guess.kind == "Multilabel":
        separator = guess.options.get("separator", ";")
        everywhere, trained = _parts(everywhere, separator), _parts(trained, separator)
    if guess.kind not in (None, "Regression") and not everywhere.isin([*trained, ""]).all():
        guess.options.setdefault("classes", sorted_names(everywhere))
        guess.reason += "; listed, since some have no training row"
    return guess


def _are_flags(column: pd.Series) -> bool:
    words = set(as_names(column.drop_duplicates()).str.lower()) - {""}
    return words <= {*YES, *NO} and not words.isdisjoint(YES) and not words.isdisjoint(NO)


def _guess_numbers(cells: pd.Series, heading: str) -> Guess | None:
    """None if the cells are not numbers."""
    if cells.str.fullmatch(r"0\d+").any():  # codes, such as 01
        return None
    numbers = parse_numbers(cells)
    if (odd := ~np.isfinite(numbers)).any():
        mostly = odd.mean() < 0.1 and cells[~odd].nunique() > MOST_LEVELS
        return Guess(None, f"numbers, but {cells.index[odd][0]} holds {cells[odd].iloc[0]!r}") if mostly else None
    values, counts = np.unique(numbers, return_counts=True)
    span = f"from {numbers.min():.10g} to {numbers.max():.10g}"
    whole = (values == values.round()).all()
    dense = whole and np.ptp(values) < 1.25 * len(values)
    if dense and len(values) == len(numbers) > MOST_LEVELS and (np.diff(numbers) > 0).all():
        return Guess(None, "a row number")
    if len(values) == 2:
        return Guess("Binary", "two values")
    if len(values) <= MOST_LEVELS and mentions(heading, LEVEL_WORDS):
        return Guess("Ordinal", f"{len(values)} levels {span}")
    counted = mentions(heading, AMOUNT_WORDS) or re.search(r"[^siu]s$", heading.casefold())  # such as `bedrooms`
    # A collection of classes has about as many photos of each. A measured amount is rarely spread so evenly.
    even = counts.min() >= max(LEAST_ROWS_PER_CODE, counts.max() / 2) and not mentions(heading, LEVEL_WORDS)
    if whole and (mentions(heading, CLASS_WORDS) or (dense and (len(values) <= MOST_LEVELS or even) and not counted)):
        return Guess("Multiclass", f"{len(values):,} codes {span}; if they have an order, use Ordinal")
    return Guess("Regression", f"numbers {span}")


def _parts(cells: pd.Series, separator: str) -> pd.Series:
    parts = as_names(cells.str.split(separator, regex=False).explode().astype("str").str.strip())
    return parts[~parts.str.lower().isin(["", "none"])]


def _guess_text(filled: pd.Series, distinct: pd.Series) -> Guess:
    if len(distinct) > MOST_LEVELS and distinct.str.fullmatch(AMOUNT_WITH_UNIT).all():
        return Guess(None, f"numbers with a unit, such as {distinct.iloc[0]!r}; remove the unit to use it")
    for separator in ";|,":
        if distinct.str.contains(separator, regex=False).any():
            labels = _parts(distinct, separator)
            # Labels recur, alone or in other company. The halves of a name such as `Smith, J.` do not.
            recurring = 0.75 * len(labels) if separator == "," else len(labels) - 1
            if 1 < labels.nunique() <= min(recurring, len(filled) / 2) and labels.str.len().mean() < 30:
                options = {} if separator == ";" else {"separator": separator}
                return Guess("Multilabel", f"labels parted by {separator!r}", options)
    if len(distinct) > max(len(filled) / 2, 5) or distinct.str.count(" ").mean() > 5:
        return Guess(None, "free text" if distinct.str.contains(" ").mean() > 0.5 else "an id: its values rarely recur")
    if len(distinct) == 2:
        return Guess("Binary", " or ".join(map(repr, sorted(distinct))))
    plain = {name: name.casefold().replace("_", " ") for name in distinct}
    for scale in (scale.split(",") for scale in SCALES):
        if len(set(plain.values()) & set(scale)) == len(plain):
            levels = sorted(plain, key=lambda name: scale.index(plain[name]))
            return Guess("Ordinal", "check the order", {"classes": levels})
    return Guess("Multiclass", f"{len(distinct):,} classes")
