"""A scikit-learn estimator over `fit` and the Predictor."""

import io
import tempfile
from contextlib import nullcontext, redirect_stdout
from functools import cached_property
from operator import eq
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from sklearn.base import BaseEstimator
from sklearn.metrics import r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.validation import check_is_fitted

from stitchwork.errors import abridge, require, suggest
from stitchwork.files import atomic_write
from stitchwork.models.dense_backbone import NAME as DENSE
from stitchwork.serving.predictor import Predictor
from stitchwork.studies.estimator_inputs import (
    Target,
    input_columns,
    read_inputs,
    read_labels,
    task_class,
    with_feature_names,
)
from stitchwork.tasks import Multiclass
from stitchwork.training.config import Config
from stitchwork.training.fit import fit
from stitchwork.training.run_folder import BEST


class MultiTaskEstimator(BaseEstimator):
    """One network for one or several columns of labels, which may have gaps. A setting of None keeps `fit`'s default.

    Args:
        tasks: The kind of every column of `y`, or of each by its name or position, as in a config's `data.tasks`.
        model: SharedTrunk or CrossStitch.
        backbone: For rows of numbers the default is `dense`.
        config: Any other settings, laid out as in a config file. They win over the arguments here.
    """

    def __init__(
        self,
        tasks: str | dict[Any, str | Config] = "Multiclass",
        *,
        model: str = "SharedTrunk",
        backbone: str | None = None,
        backbone_args: Config | None = None,
        unfreeze: float | str | None = None,
        dropout: float | None = None,
        lr: float | str | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        size: int | tuple[int, int] | None = None,
        config: Config | None = None,
        random_state: int = 0,
        verbose: bool = False,
    ) -> None:
        self.tasks, self.model, self.backbone, self.backbone_args = tasks, model, backbone, backbone_args
        self.unfreeze, self.dropout, self.lr, self.epochs = unfreeze, dropout, lr, epochs
        self.batch_size, self.size, self.config = batch_size, size, config
        self.random_state, self.verbose = random_state, verbose

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """`X` holds paths, uint8 photos or rows of numbers. Some rows, in whole `groups`, pick the best epoch."""
        inputs = read_inputs(X)
        labels = read_labels(y, len(inputs))
        kinds = dict.fromkeys(labels, self.tasks) if isinstance(self.tasks, str) else self.tasks
        for column in kinds:
            require(column in labels, f"tasks: y has no column {column!r}. {suggest(str(column), map(str, labels))}")
        targets = {column: Target.of(labels[column], kinds.get(column, "Multiclass")) for column in labels}
        with tempfile.TemporaryDirectory() as name, nullcontext() if self.verbose else redirect_stdout(io.StringIO()):
            table, data = input_columns(inputs, folder := Path(name))
            added = {_task_name(column): target.encode(labels[column]) for column, target in targets.items()}
            if groups is not None:
                added["group"], data["group"] = pd.factorize(read_labels(groups, len(inputs)).iloc[:, 0])[0], "group"
            pd.concat([table, pd.DataFrame(added)], axis=1).to_parquet(folder / "X.parquet", index=False)
            data |= {"table": str(folder / "X.parquet"), "test_share": 0.0}
            data["tasks"] = {_task_name(column): target.description for column, target in targets.items()}
            with isolate_rng():  # or the caller's next random split would always be the same
                self.checkpoint_ = (fit(self._config(data, folder), self.config or {}) / BEST).read_bytes()
        self.targets_, self.one_column_, self.gives_frames_ = targets, np.ndim(y) == 1, isinstance(y, pd.DataFrame)
        self.columns_: Any = list(inputs.columns) if isinstance(inputs, pd.DataFrame) else None
        classes = [target.classes for target in targets.values()]
        self.classes_ = classes[0] if self.one_column_ else classes
        self.__dict__.pop("_predictor", None)
        return self

    def _config(self, data: Config, folder: Path) -> Config:
        def given(**settings: Any) -> Config:
            # A search hands over NumPy's numbers.
            return {k: v.item() if isinstance(v, np.generic) else v for k, v in settings.items() if v is not None}

        backbone = self.backbone or (DENSE if "features" in data else None)
        network = given(backbone=backbone, backbone_args=self.backbone_args, unfreeze=self.unfreeze)
        return {
            **given(seed_everything=self.random_state),
            "data": data | given(batch_size=self.batch_size, size=self.size),
            "model": {"class_path": self.model, "init_args": network | given(dropout=self.dropout, lr=self.lr)},
            # With several devices, Lightning would run the user's whole script again.
            "trainer": given(max_epochs=self.epochs, devices=1, default_root_dir=str(folder / "runs")),
            "wandb": {"mode": "disabled"},
            "report": False,
        }

    def predict(self, X: Any) -> Any:
        """Shaped as `y` was, and a DataFrame if that was one."""
        predicted = self._predictions(X)
        return predicted if self.gives_frames_ else predicted.to_numpy()[:, 0 if self.one_column_ else slice(None)]

    def predict_proba(self, X: Any) -> Any:
        """Calibrated, in the order of `classes_`. For several columns a list, with None for each regression."""
        found, by_column = self._run(X, probabilities=True), []
        for column, target in self.targets_.items():
            codes = None if target.classes is None else range(len(target.classes))
            by_column.append(codes and found[[f"{_task_name(column)}_{code}" for code in codes]].to_numpy(np.float64))
        return by_column[0] if self.one_column_ else by_column

    def score(self, X: Any, y: Any) -> float:
        """The mean over the columns of accuracy or, for a regression, R². Each counts only its labelled rows."""
        predicted = self._predictions(X)
        labels, scores = read_labels(y, len(predicted)), []
        require(labels.shape == predicted.shape, f"y has {labels.shape[1]} columns, but had {predicted.shape[1]}.")
        labels = labels if set(labels) == set(predicted) else labels.set_axis(predicted.columns, axis=1)
        for column, target in self.targets_.items():
            if (known := labels[column].notna()).any():
                truth, ours = labels[column][known].tolist(), predicted[column][known].tolist()
                scores.append(r2_score(truth, ours) if target.classes is None else np.mean(list(map(eq, truth, ours))))
        require(scores, "y holds no labels to score.")
        return float(np.mean(scores))

    def _predictions(self, X: Any) -> pd.DataFrame:
        found, columns = self._run(X, probabilities=False), {}
        for column, target in self.targets_.items():
            own = found[_task_name(column)].to_numpy()
            columns[column] = own if target.classes is None else target.classes[own.astype(int)]
        return pd.DataFrame(columns)

    def _run(self, X: Any, probabilities: bool) -> pd.DataFrame:
        check_is_fitted(self)
        inputs = read_inputs(X)
        kind = "paths or photos" if self.columns_ is None else "rows of numbers"
        require(isinstance(inputs, list) == (self.columns_ is None), f"X must hold {kind}, as it did in fit.")
        if isinstance(inputs, pd.DataFrame):
            if isinstance(X, pd.DataFrame) and any(isinstance(name, str) for name in self.columns_):
                absent = [repr(name) for name in self.columns_ if name not in inputs]
                require(not absent, f"X lacks the columns {abridge(absent, ', ')}, which it had in fit.")
                inputs = inputs[self.columns_]
            count = len(self.columns_)
            require(inputs.shape[1] == count, f"X has {inputs.shape[1]} columns, but had {count} in fit.")
            inputs = with_feature_names(inputs)
        return self._predictor.predict(inputs, probabilities)

    def save(self, path: str | Path) -> None:
        """Write the checkpoint, for `export`. Its classes are positions in `classes_`."""
        check_is_fitted(self)
        with atomic_write(Path(path)) as file:
            file.write(self.checkpoint_)

    @cached_property
    def _predictor(self) -> Predictor:
        with tempfile.TemporaryDirectory() as folder, isolate_rng():
            self.save(Path(folder) / BEST)
            return Predictor(Path(folder) / BEST, "cuda" if torch.cuda.is_available() else "cpu")

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "_predictor"}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        kinds = [self.tasks] if isinstance(self.tasks, str) else self.tasks.values()
        if all(issubclass(task_class(kind), Multiclass) for kind in kinds):
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        tags.target_tags.required = tags.target_tags.multi_output = tags.input_tags.allow_nan = True
        return tags


def _task_name(column: Any) -> str:
    return f"y[{column}]"
