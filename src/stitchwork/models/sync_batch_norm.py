"""Batch normalisation over all ranks' rows, on any device.

Torch's converter replaces modules, which drops the activation inside timm's `BatchNormAct2d`, and its
`SyncBatchNorm` runs only on GPUs. This leaves the modules alone and changes the one function that they all call.
"""

from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        distributed.all_reduce(total := values.clone(memory_format=torch.contiguous_format))
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _SumOverRanks.forward(ctx, gradient)


class SharedBatchNorm(TorchFunctionMode):
    def __init__(self, counts: Tensor) -> None:
        """`counts` is false on a rank that only runs stand-ins, which stay out of the statistics."""
        super().__init__()
        self.counts = counts

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.batch_norm and kwargs["training"]:
            return self._normalise(*args, kwargs["weight"], kwargs["bias"], kwargs["momentum"], kwargs["eps"])
        return func(*args, **(kwargs or {}))

    def _normalise(self, *arguments: Any) -> Tensor:
        inputs, running_mean, running_var, weight, bias, momentum, eps = arguments
        exact = inputs.to(torch.promote_types(inputs.dtype, torch.float32))
        variance, mean = (v.double() for v in torch.var_mean(exact, [0, *range(2, inputs.ndim)], correction=0))
        moments = torch.stack([torch.ones_like(mean), mean, variance + mean.square()])
        count, total, squares = _SumOverRanks.apply(moments * self.counts * (inputs.numel() // len(mean)))
        mean = total / count
        variance = (squares / count - mean.square()).clamp_min(0)
        if running_mean is not None:
            with torch.no_grad():
                running_mean.lerp_(mean.to(running_mean), momentum)
                running_var.lerp_((variance * count / (count - 1).clamp_min(1)).to(running_var), momentum)
        scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
        shift = (0 if bias is None else bias) - mean * scale
        shape = (-1, *[1] * (inputs.ndim - 2))
        return torch.addcmul(shift.to(exact).view(shape), exact, scale.to(exact).view(shape)).to(inputs.dtype)
