"""FCOS (Tian et al., 2019) on torchvision's head, with a loss that is a number for each photo."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torchvision.models.detection.fcos import FCOSHead
from torchvision.ops import batched_nms, generalized_box_iou_loss, sigmoid_focal_loss

from stitchwork.tasks.dense.decoder import GROUPS, STRIDES, Pyramid, level_sizes

# The columns of the outputs, which have a row for each point of the pyramid. Places are in pixels of the input.
POINT, STRIDE, BOX, CENTREDNESS, LOGITS = slice(0, 2), 2, slice(3, 7), 7, slice(8, None)
CENTRE_RADIUS = 1.5  # in strides; so a box has up to nine points
POINTS_PER_BOX = 9
LARGEST_BOX = 8  # in strides, at every level but the coarsest
LEAST_SCORE, MOST_CANDIDATES, MOST_BOXES, SAME_BOX = 0.05, 1000, 100, 0.5


class BoxDecoder(nn.Module):
    points: Tensor

    def __init__(self, channels: Sequence[int], size: tuple[int, int], width: int, classes: int) -> None:
        super().__init__()
        self.pyramid = Pyramid(channels, size, width)
        self.head = FCOSHead(width, num_anchors=1, num_classes=classes, num_convs=0)
        for branch in (self.head.classification_head, self.head.regression_head):
            # The head's own layers have 32 groups, which would be too narrow here.
            branch.conv = type(self.head.regression_head)(width, 1, 1, partial(nn.GroupNorm, GROUPS)).conv
        nn.init.ones_(self.head.regression_head.bbox_reg.bias)  # at zero, half of its ReLUs would start dead
        levels = []
        for (rows, columns), stride in zip(level_sizes(size), STRIDES, strict=True):
            y, x = (
                (torch.arange(count) + 0.5) * side / count for count, side in zip((rows, columns), size, strict=True)
            )
            levels.append(torch.cartesian_prod(y, x, torch.tensor([float(stride)]))[:, [1, 0, 2]])
        self.register_buffer("points", torch.cat(levels), persistent=False)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        found = {name: own.to(self.points.dtype) for name, own in self.head(self.pyramid(maps)).items()}
        reach, centres = found["bbox_regression"] * 2 * self.points[:, STRIDE, None], self.points[:, POINT]
        boxes = [centres - reach[..., :2], centres + reach[..., 2:]]
        return torch.cat(
            [self.points.expand(reach.shape[0], -1, -1), *boxes, found["bbox_ctrness"], found["cls_logits"]], 2
        )


def input_size(outputs: Tensor) -> Tensor:
    """The input's width and height, from one row of outputs: its first points lie half a cell from the edges."""
    finest = outputs[outputs[:, STRIDE] == STRIDES[0], POINT]
    return finest.amin(dim=0) + finest.amax(dim=0)


@torch.no_grad()
def _owners(points: Tensor, boxes: Tensor) -> Tensor:
    """The box that each point learns, or -1: it lies near the centre, at the level for the box's size."""
    places, strides = points[:, None, POINT], points[:, None, STRIDE]
    sides, offsets = boxes[:, 2:] - boxes[:, :2], (places - (boxes[:, :2] + boxes[:, 2:]) / 2).abs()
    levels = (sides.amax(dim=1) / LARGEST_BOX).log2().ceil().exp2().clamp(STRIDES[0], STRIDES[-1])
    # Half a stride at the least, so that a box that is thinner than a cell has a point too.
    reach = (sides / 2).clamp(levels[:, None] / 2, CENTRE_RADIUS * levels[:, None])
    fits = (offsets <= reach).all(dim=2) & (strides == levels)
    smallest = sides.prod(dim=1).where(fits, torch.inf).min(dim=1)
    return smallest.indices.where(smallest.values.isfinite(), -1)


def summed_loss(outputs: Tensor, boxes: Tensor, classes: Tensor, crowds: Tensor) -> Tensor:
    """For one photo, the sum over its points of the focal, GIoU and centredness losses. Crowds are left out."""
    logits, places = outputs[:, LOGITS], outputs[:, POINT].detach()
    owners = _owners(outputs.detach(), boxes) if len(boxes) else places.new_full([len(places)], -1, dtype=torch.long)
    chosen = (owners >= 0).nonzero()[:, 0]
    wanted, truth = torch.zeros_like(logits), boxes[owners[chosen]]
    wanted[chosen, classes[owners[chosen]]] = 1
    in_crowd = ((places[:, None] >= crowds[:, :2]) & (places[:, None] <= crowds[:, 2:])).all(dim=2).any(dim=1)
    loss = sigmoid_focal_loss(logits, wanted).sum(dim=1) @ (~in_crowd | (owners >= 0)).to(logits.dtype)
    before, after = (places[chosen] - truth[:, :2]).clamp_min(0.5), (truth[:, 2:] - places[chosen]).clamp_min(0.5)
    centredness = (before.minimum(after) / before.maximum(after)).prod(dim=1).sqrt()
    own = outputs[chosen]
    loss = loss + generalized_box_iou_loss(own[:, BOX], truth, reduction="sum")
    return loss + binary_cross_entropy_with_logits(own[:, CENTREDNESS], centredness, reduction="sum")


def class_scores(outputs: Tensor) -> Tensor:
    return (outputs[..., LOGITS].sigmoid() * outputs[..., CENTREDNESS, None].sigmoid()).sqrt()


def detections(outputs: Tensor) -> Tensor:
    """One photo's boxes, best first, shaped (boxes, [left, top, right, bottom, class, score])."""
    by_class = class_scores(outputs)
    scores, places = by_class.flatten().topk(min(MOST_CANDIDATES, by_class.numel()))
    scores, places = scores[scores > LEAST_SCORE], places[scores > LEAST_SCORE]
    points, classes = places // by_class.shape[1], places % by_class.shape[1]
    boxes = outputs[points, BOX].clamp_min(0).minimum(input_size(outputs).repeat(2))
    kept = batched_nms(boxes, scores, classes, SAME_BOX)[:MOST_BOXES]
    return torch.column_stack([boxes, classes, scores])[kept]
