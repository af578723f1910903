"""Decoders on any backbone and any way of sharing."""

import pytest
import timm
import torch
from tests.dense.labels import task
from tests.models.build import disturb, photos

from stitchwork import StitchworkError
from stitchwork.data.spec import Spec, build_tasks
from stitchwork.images.preprocessing import Preprocessing
from stitchwork.models import CrossStitch, SharedTrunk

SIZE = (64, 96)
TASKS = {"mask": task("Segmentation", classes=["a", "b"], width=8), "boxes": task("Detection", classes=["a"], width=8)}
SWIN = {"embed_dim": 12, "depths": [1] * 4, "num_heads": [1] * 4, "window_size": 2}
DENSENET = {"block_config": [2] * 4, "growth_rate": 8}


def built(cls, backbone="test_resnet", tasks=TASKS, **settings):
    torch.manual_seed(0)
    model = cls(backbone=backbone, pretrained=False, **settings)
    model.build(Spec(build_tasks(tasks), Preprocessing(SIZE, "stretch", "bicubic", (0.5,) * 3, (0.25,) * 3)))
    return model


@pytest.mark.parametrize(
    ("backbone", "arguments", "strides"),
    [
        ("test_resnet", {}, [4, 8, 16, 32]),
        ("test_efficientnet", {}, [4, 8, 16, 32]),
        ("densenet121", DENSENET, [4, 8, 16, 32]),
        ("swin_tiny_patch4_window7_224", SWIN, [4, 8, 16, 32]),
        ("test_vit", {}, [16] * 4),
    ],
)
def test_decoders_get_a_map_for_each_scale_and_every_parameter_is_in_the_graph(backbone, arguments, strides):
    model = built(CrossStitch, backbone, backbone_args=arguments)
    assert [tap.grid for tap in model.taps] == [(64 // own, 96 // own) for own in strides]
    assert len({tap.slot for tap in model.taps}) == 4
    outputs = model(photos(2, SIZE))
    assert outputs["mask"].shape == (2, 2, 16, 24)
    sum(own.sum() for own in outputs.values()).backward()
    assert [name for name, own in model.named_parameters() if own.grad is None] == []


@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
def test_the_last_map_is_the_backbones_own_and_pooled_heads_are_undisturbed(backbone):
    label = {"label": task("Multiclass", classes=["a", "b"])}
    model, alone = (built(SharedTrunk, backbone, tasks).eval() for tasks in (label | TASKS, label))
    images = photos(2, SIZE)
    torch.testing.assert_close(model(images)["label"], alone(images)["label"])
    reference = timm.create_model(backbone, num_classes=0, **{"img_size": SIZE} if "vit" in backbone else {}).eval()
    reference.load_state_dict(model.trunk.timm.state_dict())
    expected = reference.forward_intermediates(model.normalise(images), indices=1, norm=True)[1][0]
    torch.testing.assert_close(model.taps[-1].read(model.trunk((model.normalise(images),))), expected)


def test_skipping_unlabelled_rows_changes_no_gradient():
    model, images = disturb(built(SharedTrunk, shared_layers=[8])).double(), photos(3, SIZE)
    labelled = torch.tensor([[True, False], [False, False], [True, False]])

    def gradients(outputs):
        total = sum(own[rows].square().sum() for own, rows in zip(outputs.values(), labelled.T, strict=True))
        return torch.autograd.grad(total, list(model.parameters()))

    torch.testing.assert_close(gradients(model(images, labelled)), gradients(model(images)))


def test_a_model_that_gives_only_pooled_features_says_so():
    class Pooling(SharedTrunk):
        def task_features(self, state):
            return [tower(state)[0] for tower in self.towers]

    with pytest.raises(StitchworkError, match="task_states"):
        built(Pooling)
