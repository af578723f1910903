"""One class per kind of label. Nothing outside this package asks which kind it has."""

from stitchwork.tasks.base import Task
from stitchwork.tasks.binary import Binary
from stitchwork.tasks.dense.depth import Depth
from stitchwork.tasks.dense.detection import Detection
from stitchwork.tasks.dense.normals import Normals
from stitchwork.tasks.dense.segmentation import Segmentation
from stitchwork.tasks.multiclass import Multiclass
from stitchwork.tasks.multilabel import Multilabel
from stitchwork.tasks.ordinal import Ordinal
from stitchwork.tasks.regression import Regression

__all__ = [
    "Binary",
    "Depth",
    "Detection",
    "Multiclass",
    "Multilabel",
    "Normals",
    "Ordinal",
    "Regression",
    "Segmentation",
    "Task",
]
