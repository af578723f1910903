"""A scikit-learn `X` and `y` as the table that `fit` reads."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from stitchwork.errors import abridge, require, suggest
from stitchwork.registry import import_plugins, subclasses
from stitchwork.serving.predictor import photo_from_array
from stitchwork.tasks import Multiclass, Ordinal, Regression, Task
from stitchwork.training.config import Config


def read_inputs(X: Any) -> list[Any] | pd.DataFrame:
    """Photos, as paths or arrays, in a list. Rows of numbers in a table."""
    X = X.toarray() if issparse(X) else X
    require(hasattr(X, "__len__") and not isinstance(X, str | bytes) and len(X), "X must hold a row for each example.")
    if isinstance(X, pd.DataFrame):
        paths = X.shape[1] == 1 and isinstance(X.iat[0, 0], str | os.PathLike)
        return read_inputs(X.iloc[:, 0]) if paths else X.reset_index(drop=True)
    rows = list(X)
    if isinstance(rows[0], str | os.PathLike):
        return [Path(row).absolute() for row in rows]
    require(np.ndim(rows[0]) > 0, "X must hold paths, photos, or rows of numbers. For one column, use X[:, None].")
    return rows if np.ndim(rows[0]) > 1 else read_inputs(pd.DataFrame(np.asarray(X)))


def input_columns(inputs: list[Any] | pd.DataFrame, folder: Path) -> tuple[pd.DataFrame, Config]:
    """The table's columns for these inputs, and the `data` settings that name them. Arrays are saved in `folder`."""
    if isinstance(inputs, pd.DataFrame):
        named = with_feature_names(inputs)
        return named, {"features": list(named.columns)}
    paths = [own if isinstance(own, Path) else folder / f"{row}.png" for row, own in enumerate(inputs)]
    for path, own in zip(paths, inputs, strict=True):
        if path is not own:
            photo_from_array(own).save(path, compress_level=1)
    return pd.DataFrame({"image": list(map(str, paths))}), {}


def with_feature_names(numbers: pd.DataFrame) -> pd.DataFrame:
    return numbers.set_axis([f"X[{index}]" for index in range(numbers.shape[1])], axis=1)


def read_labels(y: Any, rows: int) -> pd.DataFrame:
    require(y is not None, "y is needed: a label, or several, for each row of X.")
    labels = pd.DataFrame(y).reset_index(drop=True)
    require(len(labels) == rows, f"X has {rows:,} rows, but y has {len(labels):,}.")
    return labels.mask(labels.eq("").fillna(False))


@dataclass
class Target:
    """One column of `y`. Its classes are trained as numbers, so that any label comes back as it was given."""

    description: Config
    classes: np.ndarray | None

    @classmethod
    def of(cls, column: pd.Series, kind: str | Config) -> Self:
        description: Config = {"class_path": kind} if isinstance(kind, str) else dict(kind)
        task, arguments = task_class(kind), dict(description.get("init_args", {}))
        if not issubclass(task, Multiclass):
            return cls(description, None)
        known = column.dropna()
        require(
            known.dtype.kind != "f" or (known % 1 == 0).all(),
            f"y[{column.name!r}] is continuous. Pass tasks='Regression', or name each column's kind.",
        )
        require(
            len({isinstance(label, str) for label in known.unique()}) < 2,
            f"y[{column.name!r}] mixes text and numbers. Make all of its labels one or the other.",
        )
        classes, order = np.unique(np.array(known.tolist())), arguments.get("classes")
        if order is None and isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
            order = list(column.cat.categories)
        require(
            order is not None or not issubclass(task, Ordinal) or classes.dtype.kind in "biuf",
            f"y[{column.name!r}] has no order. Make it an ordered pandas Categorical, or give the task's `classes`.",
        )
        codes = {label: code for code, label in enumerate(classes.tolist())}
        wanted = list(codes if order is None else order)
        unlisted = [repr(label) for label in codes if label not in wanted]
        require(not unlisted, f"y[{column.name!r}] holds {abridge(unlisted, ', ')}, which its `classes` lack.")
        arguments["classes"] = [codes[name] for name in wanted if name in codes]
        return cls(description | {"init_args": arguments}, classes)

    def encode(self, column: pd.Series) -> pd.Series:
        if self.classes is None:
            return column
        return column.astype(object).map({label: code for code, label in enumerate(self.classes.tolist())})


def task_class(kind: str | Config) -> type[Task]:
    name = kind if isinstance(kind, str) else kind["class_path"]
    import_plugins([name.rpartition(".")[0]] if "." in name else [])
    known = subclasses(Task)  # type: ignore[type-abstract]
    require(name in known, f"tasks: there is no kind {name!r}. {suggest(name, known)}")
    task = known[name]
    require(
        issubclass(task, Multiclass | Regression),
        f"tasks: the estimator takes Multiclass, Binary, Ordinal and Regression. For {name}, use stitchwork.fit.",
    )
    return task
