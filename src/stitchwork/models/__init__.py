"""Backbones as stages, and the ways in which tasks share them."""

from stitchwork.models.base import MultiTaskModel
from stitchwork.models.cross_stitch import CrossStitch
from stitchwork.models.shared_trunk import SharedTrunk

__all__ = ["CrossStitch", "MultiTaskModel", "SharedTrunk"]
