"""Any number of labels out of several."""

from itertools import compress
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import logsigmoid
from torchmetrics.functional import classification as scoring

from stitchwork.errors import require
from stitchwork.tasks.base import Rescore
from stitchwork.tasks.calibration import calibration_error, fit_temperature, fit_threshold
from stitchwork.tasks.cells import as_flags, as_names, sorted_names
from stitchwork.tasks.classification import (
    CERTAIN,
    Classification,
    Name,
    check_thresholds,
    class_indices,
    class_names,
    macro_f1,
    per_class_figures,
)
from stitchwork.tasks.exhibits import Chart, Exhibit, Table

IGNORED = -1


class Multilabel(Classification):
    """Each photo has any number of labels, given as one yes/no column each or as one cell such as `rust;miner`."""

    headline = ("accuracy", "f1", "exact_match")
    shows: ClassVar[dict[str, type[Exhibit]]] = {"classes": Table, "confusion": Table, "calibration": Chart}

    def __init__(
        self,
        columns: list[Name] | None = None,
        classes: list[Name] | None = None,
        separator: str = ";",
        none: str = "none",
        thresholds: list[float] | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            columns: One yes/no column per label. Each cell may be empty on its own.
            classes: The labels' names. Default: the columns' names, or the labels in the training rows.
            separator: What parts the labels within one cell.
            none: The cell that means "no label applies"; an empty cell means "not labelled".
            thresholds: For each label, the probability above which it applies. Default: chosen on validation rows.
        """
        super().__init__(**kwargs)
        self.columns = [str(column) for column in columns or []]
        self.classes = class_names(classes) if classes else list(self.columns)
        self.separator = separator
        self.none = none
        self.thresholds = thresholds
        check_thresholds(thresholds or [], "thresholds")
        require(len(set(self.columns)) == len(self.columns), f"columns repeats a name: {self.columns}.")
        require(separator, "separator cannot be empty.")
        require(not columns or len(self.classes) == len(columns), "classes needs one name for each of the columns.")

    def source_columns(self) -> list[str]:
        return self.columns or super().source_columns()

    def _listed(self, cells: pd.DataFrame) -> tuple[np.ndarray, pd.Series]:
        """Every label in the delimited cells, and the position of its row."""
        parts = cells.iloc[:, 0].str.split(self.separator, regex=False)
        rows = np.repeat(np.arange(len(parts)), parts.map(len).to_numpy(dtype=int))
        names = as_names(parts.explode().astype("str").str.strip())
        real = ((names != "") & (names.str.casefold() != self.none.casefold())).to_numpy()
        return rows[real], names[real]

    def _flags(self, cells: pd.DataFrame, classes: list[str]) -> np.ndarray:
        if self.columns:
            return np.stack([as_flags(column) for _, column in cells.items()], axis=1)
        rows, names = self._listed(cells)
        flags = np.zeros((len(cells), len(classes)), dtype=np.float32)
        flags[rows, class_indices(names, classes)] = 1
        flags[(cells.iloc[:, 0] == "").to_numpy()] = np.nan
        return flags

    def fit(self, cells: pd.DataFrame) -> None:
        self.classes = self.classes or sorted_names(self._listed(cells)[1].unique())
        require(len(self.classes) > 1, f"Multilabel takes two or more labels, but has {self.classes}. Use Binary.")
        self.check_class_weights(self.classes)
        require(
            self.thresholds is None or len(self.thresholds) == len(self.classes),
            f"thresholds needs one number for each of {self.classes}.",
        )

    def encode(self, cells: pd.DataFrame) -> np.ndarray:
        return self._flags(cells, self.classes)

    def strata(self, cells: pd.DataFrame) -> np.ndarray:
        """Each row's rarest label. Rows to which none applies are a stratum too."""
        flags = self._flags(cells, self.classes or sorted_names(self._listed(cells)[1].unique()))
        present = np.column_stack([flags == 1, np.ones(len(flags), dtype=bool)])
        rarest = np.where(present, present.sum(axis=0), np.inf).argmin(axis=1)
        return np.where(np.isnan(flags).all(axis=1), -1, rarest)

    def prepare_loss(self, targets: np.ndarray, draws: np.ndarray) -> None:
        if self.class_weights == "balanced":
            positives, negatives = draws @ (targets == 1), draws @ (targets == 0)
            both = (positives > 0) & (negatives > 0)
            self.class_weights = np.divide(negatives, positives, out=np.ones(len(both)), where=both).tolist()

    @property
    def outputs(self) -> list[str]:
        return self.classes

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The mean over a row's filled cells. A class weight counts where that label applies."""
        known, positive = ~targets.isnan(), targets == 1
        margin = outputs.where(positive, -outputs)
        right = logsigmoid(margin)
        loss = -torch.lerp(right, logsigmoid(-margin), self.label_smoothing / 2) * self.focus(right)
        if self.class_weights:
            loss = loss * outputs.new_tensor(self.class_weights).where(positive, 1.0)
        return (loss * known).sum(dim=1) / known.sum(dim=1)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    @property
    def cuts(self) -> list[float]:
        return self.thresholds or [0.5] * len(self.classes)

    def choose(self, probabilities: Tensor) -> Tensor:
        """Whether each label applies."""
        return probabilities > probabilities.new_tensor(self.cuts)

    def _confidence(self, probabilities: Tensor) -> Tensor:
        return probabilities.where(self.choose(probabilities), 1 - probabilities)

    def _wrong(self, probabilities: Tensor, targets: Tensor) -> Tensor:
        return (self.choose(probabilities) != targets) & ~targets.isnan()

    def decisions(self, probabilities: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        known = ~targets.isnan()
        return self._confidence(probabilities)[known], ~self._wrong(probabilities, targets)[known]

    def calibrate(self, outputs: Tensor, targets: Tensor) -> None:
        known = ~targets.isnan()
        no_and_yes = torch.stack([torch.zeros_like(outputs), outputs], dim=2)[known]
        self.temperature = self.temperature or fit_temperature(no_and_yes, targets[known].long(), len(targets))
        self.thresholds = self.thresholds or [
            fit_threshold(probabilities[rows].numpy(), (truth[rows] == 1).numpy(), both_classes=False)
            for probabilities, truth, rows in zip(self.exported(outputs).T, targets.T, known.T, strict=True)
        ]

    def export_metadata(self) -> dict[str, Any]:
        return {**super().export_metadata(), "thresholds": self.cuts}

    def metrics(self, outputs: Tensor, targets: Tensor) -> dict[str, float]:
        probabilities = self.exported(outputs)
        truth, predicted = targets.nan_to_num(IGNORED).long(), self.choose(probabilities).long()
        counts = scoring.multilabel_stat_scores(
            predicted, truth, len(self.classes), average="none", ignore_index=IGNORED
        )
        figures = per_class_figures(self.classes, counts)
        known, right = truth != IGNORED, predicted == truth
        rankable = [(p, t) for p, t in zip(probabilities.T, truth.T, strict=True) if (t == 0).any() and 1 in t]
        areas = {
            name: float(np.mean([area(p, t, ignore_index=IGNORED).item() for p, t in rankable])) if rankable else np.nan
            for name, area in (("auroc", scoring.binary_auroc), ("average_precision", scoring.binary_average_precision))
        }
        accuracy = right[known].double().mean().item()
        return {
            "score": figures["f1"] if (truth == 1).any() else accuracy,
            "accuracy": accuracy,
            "exact_match": (right | ~known).all(dim=1).double().mean().item(),
            "ece": calibration_error(*self.decisions(probabilities, targets)),
            **areas,
            **figures,
        }

    def _joined(self, flags: Tensor) -> list[str]:
        return [self.separator.join(compress(self.classes, row)) or self.none for row in flags.tolist()]

    def decode(self, outputs: Tensor) -> dict[str, Any]:
        """The labels that apply, and the confidence of the least certain decision."""
        probabilities = self.exported(outputs)
        return {
            self.name: self._joined(self.choose(probabilities)),
            f"{self.name}_confidence": self._confidence(probabilities).amin(dim=1).numpy(),
        }

    def rescorers(self, outputs: Tensor, targets: Tensor) -> dict[str, Rescore]:
        probabilities, known, positive = self.exported(outputs), ~targets.isnan(), targets == 1
        guessed = self.choose(probabilities) & known
        tallies = csr_array(torch.cat([guessed & positive, guessed, positive], dim=1).T.numpy())
        wrong, filled = self._wrong(probabilities, targets).sum(dim=1).numpy(), known.sum(dim=1).numpy()
        return {
            "accuracy": lambda rows: 1 - wrong[rows].sum() / filled[rows].sum(),
            "f1": lambda rows: macro_f1(*np.split(tallies @ np.bincount(rows, minlength=len(targets)), 3)),
        }

    def constant_guesses(self, targets: Tensor) -> dict[str, Tensor]:
        usual = targets.nanmean(dim=0) > 0.5
        return {f"“{self._joined(usual[None])[0]}”": torch.where(usual, CERTAIN, -CERTAIN)}

    def exhibits(self, outputs: Tensor, targets: Tensor) -> dict[str, Exhibit]:
        predicted = self.choose(self.exported(outputs))
        counts = [((predicted == guess) & (targets == truth)).sum(dim=0) for guess in (1, 0) for truth in (1, 0)]
        rows = [list(row) for row in zip(self.classes, *(own.tolist() for own in counts), strict=True)]
        return {
            "classes": self.class_table(self.metrics(outputs, targets), threshold=self.cuts),
            "confusion": Table("Confusion", ["label", "found", "false alarms", "missed", "rightly absent"], rows),
            "calibration": self.calibration_chart(outputs, targets),
        }

    def _by_label_mistakes(self, outputs: Tensor, targets: Tensor) -> Tensor:
        probabilities = self.exported(outputs)
        return self._confidence(probabilities) * self._wrong(probabilities, targets)

    def mistakes(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self._by_label_mistakes(outputs, targets).amax(dim=1)

    def captions(self, outputs: Tensor, targets: Tensor) -> list[tuple[str, str]]:
        """Labels whose cell is empty are left out of both sides. The confidence is that of the worst decision."""
        predicted = self._joined(self.choose(self.exported(outputs)) & ~targets.isnan())
        rows = zip(self._joined(targets == 1), predicted, self.mistakes(outputs, targets).tolist(), strict=True)
        return [(truth, f"{labels} ({confidence:.0%})") for truth, labels, confidence in rows]

    def evidence(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """What speaks for the label that is most wrong, be it missed or falsely found."""
        return outputs.gather(1, self._by_label_mistakes(outputs, targets).argmax(dim=1, keepdim=True))[:, 0]
