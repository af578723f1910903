"""Each exact speed-up against the plain computation."""

import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from tests.helpers import model_settings
from tests.models.build import disturb
from timm.layers import GELU

import stitchwork
from stitchwork.models.backbone import Backbone, create_model
from stitchwork.models.cpu_kernels import quick_kernels
from stitchwork.models.fusing import LinearGelu, fuse
from stitchwork.models.slices import SLICE_PIXELS, infer_in_slices, slice_count

CPU = torch.device("cpu")


def values_and_gradients(function, inputs):
    inputs = [own.detach().clone().requires_grad_() for own in inputs]
    result = function(*inputs)
    direction = torch.randn(result.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
    return [result.detach(), *torch.autograd.grad(result, inputs, direction.to(result.dtype))]


def assert_right_to_rounding(function, *inputs):
    expected = values_and_gradients(function, [own.bfloat16().double() for own in inputs])
    with torch.autocast("cpu"), quick_kernels(CPU):
        found = values_and_gradients(function, inputs)
    for ours, exact in zip(found, expected, strict=True):
        assert (ours - exact).norm() <= 0.02 * exact.norm() + 0.02


@given(
    side=st.sampled_from([1, 3, 5, 7]),
    stride=st.sampled_from([1, 1, 2]),
    shape=st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(1, 9), st.integers(1, 9)),
    depthwise=st.booleans(),
)
def test_convolutions_keep_their_values_and_gradients(side, stride, shape, depthwise):
    torch.manual_seed(0)
    maps, channels = torch.randn(shape).contiguous(memory_format=torch.channels_last), shape[1]
    weight, bias = torch.randn(channels, 1 if depthwise else channels, side, side), torch.randn(channels)

    def convolve(*inputs):
        return F.conv2d(*inputs, stride, side // 2, 1, channels if depthwise else 1)

    assert_right_to_rounding(convolve, maps, weight, bias)
    with torch.no_grad(), quick_kernels(CPU):
        quick = convolve(maps, weight, bias)
    torch.testing.assert_close(quick, convolve(maps, weight, bias), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("options", [{}, {"scale": 0.1}, {"is_causal": True}, {"attn_mask": torch.eye(9).bool()}])
def test_attention_keeps_its_values_and_gradients(options):
    torch.manual_seed(0)
    assert_right_to_rounding(lambda *qkv: F.scaled_dot_product_attention(*qkv, **options), *torch.randn(3, 2, 3, 9, 8))


@pytest.mark.parametrize("inplace", [False, True])
def test_relu_is_the_same_for_every_number(inplace):
    numbers = torch.arange(-(2**15), 2**15).to(torch.int16).view(torch.bfloat16)
    numbers = numbers[numbers.isfinite() & ((numbers == 0) | (numbers.abs() > 1e-37))]
    expected = values_and_gradients(lambda own: F.relu(own.clone(), inplace), [numbers])
    with quick_kernels(CPU):
        found = values_and_gradients(lambda own: F.relu(own.clone(), inplace), [numbers])
    assert all(map(torch.equal, found, expected))


@pytest.mark.parametrize(
    ("name", "folds"),
    [
        *((name, True) for name in ("test_resnet", "test_efficientnet", "densenet121", "test_byobnet", "regnety_002")),
        *((name, True) for name in ("convnext_tiny", "test_vit")),
        *((name, False) for name in ("test_convnext", "test_nfnet")),
    ],
)
def test_fused_layers_in_threaded_slices_give_the_plain_result(name, folds, monkeypatch):
    monkeypatch.setattr("stitchwork.models.slices.SLICE_PIXELS", 2 * 64 * 64)
    model, images = disturb(create_model(name, (64, 64), weights=False)).eval(), torch.randn(5, 3, 64, 64)
    with torch.no_grad():
        expected = copy.deepcopy(model)(images)
    tower = Backbone(name, model, (64, 64)).tower().to(memory_format=torch.channels_last)
    foldable = torch.nn.BatchNorm2d | torch.nn.GELU | GELU
    before = sum(isinstance(layer, foldable) for layer in tower.modules())
    fuse(tower)
    assert (sum(isinstance(layer, foldable) for layer in tower.modules()) < before) == folds
    try:
        torch.set_num_threads(2)
        (found,) = infer_in_slices(lambda part: tower((part,)), images.contiguous(memory_format=torch.channels_last))
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    assert (found - expected).norm() < 1e-4 * expected.norm()


@given(
    shape=st.lists(st.integers(0, 5), min_size=1, max_size=3),
    bias=st.booleans(),
    kind=st.sampled_from([torch.float32, torch.bfloat16]),
    gradients=st.booleans(),
)
def test_a_linear_layer_with_its_gelu_gives_the_plain_result(shape, bias, kind, gradients):
    torch.manual_seed(0)
    linear, values = torch.nn.Linear(7, 9, bias), 3 * torch.randn(7, *shape).movedim(0, -1)
    expected = F.gelu(linear(values))
    with torch.set_grad_enabled(gradients), torch.autocast("cpu", enabled=kind == torch.bfloat16):
        found = LinearGelu(linear).to(kind)(values)
    assert (found.dtype, found.requires_grad) == (kind, gradients)
    torch.testing.assert_close(found.float(), expected, rtol=0, atol=1e-5 if kind == torch.float32 else 0.06)


@given(st.integers(1, 300), st.integers(1, 40), st.integers(1, 4))
def test_slices_fit_the_cache_and_leave_no_thread_idle(rows, fitting, cores):
    count = slice_count(rows, pixels := SLICE_PIXELS // fitting, cores)
    assert count <= rows and -(-rows // count) * pixels <= SLICE_PIXELS
    assert count in (1, rows) or count % cores == 0


@pytest.mark.parametrize("changes", [{}, {"balancing": "pcgrad"}])
def test_the_fused_optimiser_takes_the_plain_ones_steps(config, changes):
    short = {"trainer": {"max_steps": 2, "precision": "32-true", "gradient_clip_val": 1.0}}
    fused, plain = (
        torch.load(stitchwork.fit(config, short, model_settings(optimizer_args=own, **changes)) / "last.ckpt")
        for own in ({"eps": 1e-3}, {"eps": 1e-3, "fused": False})
    )
    assert [run["optimizer_states"][0]["param_groups"][0]["fused"] for run in (fused, plain)] == [True, False]
    torch.testing.assert_close(fused["state_dict"], plain["state_dict"], rtol=1e-3, atol=1e-5)
