"""Quicker routes to the same results, for operations whose usual CPU kernels are slow."""

import math
import platform
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight
from torch.overrides import TorchFunctionMode

SMALL_MAP = 256  # places, up to which a matrix product beats a pointwise convolution
LONGEST_SEQUENCE = 1024  # beyond it, a whole attention matrix costs too much memory


def quick_kernels(device: torch.device) -> AbstractContextManager[Any]:
    return _QuickKernels() if _is_measured(device) else nullcontext()


def _is_measured(device: torch.device) -> bool:
    on_x86 = device.type == "cpu" and platform.machine().lower() in ("x86_64", "amd64")
    return on_x86 and torch.backends.mkldnn.is_available()


class _QuickKernels(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, route = kwargs or {}, ROUTES.get(func)
        result = route(*args, **kwargs) if route else None
        return func(*args, **kwargs) if result is None else result


def _working_type(values: Tensor) -> torch.dtype:
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else values.dtype


def _is_float32_inference(values: Tensor) -> bool:
    return _working_type(values) == torch.float32 and not torch.is_grad_enabled() and values.numel() > 0


class _IntegerRelu(torch.autograd.Function):
    """A bf16 is negative exactly when its bits are as an integer, and integers need no conversion to float32."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, inplace: bool) -> Tensor:
        if inplace:
            ctx.mark_dirty(values)
        result = values if inplace else torch.empty_like(values)
        torch.clamp_min(values.view(torch.int16), 0, out=result.view(torch.int16))
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        bits = ctx.saved_tensors[0].view(torch.int16)
        return torch.ops.aten.threshold_backward(gradient.view(torch.int16), bits, 0).view(torch.bfloat16), None


def _relu(input: Tensor, inplace: bool = False) -> Tensor | None:
    return _IntegerRelu.apply(input, inplace) if input.dtype == torch.bfloat16 else None


class _Depthwise(torch.autograd.Function):
    """With a stride or a kernel above 3×3, oneDNN's gradients cost some twenty forward passes."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor | None, stride: tuple[int, int]) -> Tensor:
        ctx.save_for_backward(maps, weight)
        ctx.stride = stride
        return torch.conv2d(maps, weight, bias, stride, weight.shape[-1] // 2, 1, len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight = ctx.saved_tensors
        side, spread = weight.shape[-1], gradient
        if ctx.stride != (1, 1):  # as if every place had been computed, and the skipped ones had no effect
            spread = torch.zeros_like(maps)
            spread[:, :, :: ctx.stride[0], :: ctx.stride[1]] = gradient
        of_maps = torch.conv2d(spread, weight.flip(2, 3), None, 1, side // 2, 1, len(weight))
        if side > 3:
            of_weight = _depthwise_weight_gradient(maps, spread, side)
        else:
            of_weight = conv2d_weight(maps, weight.shape, gradient, ctx.stride, side // 2, 1, len(weight))
        return of_maps, of_weight, gradient.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None, None


def _depthwise_weight_gradient(maps: Tensor, gradient: Tensor, side: int) -> Tensor:
    """A matrix product pairs every column of a channel with every other; a weight's gradient is one diagonal's sum."""
    (rows, channels, height, width), margin = maps.shape, side // 2

    def by_channel(values: Tensor) -> Tensor:  # lines of all photos end to end, with blank ones between and around
        lines = values.new_zeros(margin + channels * rows * (height + margin) + margin, width)
        lines[margin:-margin].view(channels, rows, -1, width)[:, :, :height] = values.contiguous().transpose(0, 1)
        return lines

    inputs, outputs = by_channel(maps), by_channel(gradient)[margin:-margin]
    shape = (channels, -1, width)
    pairs = [outputs.view(shape).mT @ inputs[shift : shift + len(outputs)].view(shape) for shift in range(side)]
    stacked = torch.stack(pairs, dim=1)
    diagonals = [stacked.diagonal(shift - margin, 2, 3).sum(-1) for shift in range(side)]
    return torch.stack(diagonals, dim=-1)[:, None]


def _pair(value: Any) -> tuple[Any, ...]:
    return tuple(value) * (2 // len(value)) if isinstance(value, tuple | list) else (value, value)


def _conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor | None:
    if isinstance(padding, str) or input.ndim != 4 or not input.is_contiguous(memory_format=torch.channels_last):
        return None
    stride, padding, dilation, side = _pair(stride), _pair(padding), _pair(dilation), weight.shape[-1]
    if _is_float32_inference(input):
        return torch.ops.mkldnn._convolution_pointwise(
            input, weight, bias, padding, stride, dilation, groups, "none", [], ""
        )
    centred = dilation == (1, 1) and padding == _pair(side // 2) and weight.shape[2] == side and side % 2
    if not (centred and _working_type(input) == torch.bfloat16 and weight.requires_grad and torch.is_grad_enabled()):
        return None
    if side == groups == max(stride) == 1 and input.shape[2] * input.shape[3] <= SMALL_MAP:
        return F.linear(input.movedim(1, -1), weight.flatten(1), bias).movedim(-1, 1)
    if (side > 3 or max(stride) > 1) and side > 1 and groups == len(weight) == input.shape[1]:
        return _Depthwise.apply(input.bfloat16(), weight.bfloat16(), None if bias is None else bias.bfloat16(), stride)
    return None


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    """MKL, which torch would use, runs at half speed on AMD's processors."""
    if input.ndim > 2 and weight.ndim == 2 and _is_float32_inference(input):
        return torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")
    return None


def linear_gelu(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """In inference, oneDNN applies the GELU while the product is still in registers."""
    inference = not (torch.is_grad_enabled() or torch.compiler.is_compiling())  # other runtimes lack oneDNN
    if inference and _is_measured(input.device) and input.numel():
        kinds = {torch.float32: True, torch.bfloat16: torch.ops.mkldnn._is_mkldnn_bf16_supported()}
        if weight.dtype == _working_type(input) and kinds.get(weight.dtype):
            return torch.ops.mkldnn._linear_pointwise(input.to(weight.dtype), weight, bias, "gelu", [], "none")
    return F.gelu(F.linear(input, weight, bias))


def _attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, *rest: Any, **options: Any
) -> Tensor | None:
    plain = attn_mask is None and not rest and not any(options.values())
    if not (plain and _working_type(query) == torch.bfloat16 and key.shape[-2] <= LONGEST_SEQUENCE):
        return None
    return (query / math.sqrt(query.shape[-1]) @ key.mT).softmax(-1) @ value


ROUTES: dict[Any, Callable[..., Tensor | None]] = {
    F.relu: _relu,
    torch.conv2d: _conv2d,
    F.linear: _linear,
    F.scaled_dot_product_attention: _attention,
}
"""Each takes the function's arguments, and returns None where it has nothing quicker."""
