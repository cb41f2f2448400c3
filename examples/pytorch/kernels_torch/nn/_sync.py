"""BatchNorm over the rows of every rank. Each pass gathers the ranks' sums, and the kernels combine them in order."""

from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.autograd.function import once_differentiable

from .._ops.library import ops


def _gathered(sums: Tensor, group: Any) -> Tensor:
    """A sum with the other ranks' zeros, which is exact. A compiled all-gather is a coalesced one, with which gloo
    crashes on CUDA tensors."""
    everyones = sums.new_zeros(distributed.get_world_size(group), len(sums))
    everyones[distributed.get_rank(group)] = sums
    distributed.all_reduce(everyones, group=group)
    return everyones


class AcrossRanks(torch.autograd.Function):
    """After `group`, it takes the arguments of the operator batch_norm."""

    @staticmethod
    def forward(ctx: Any, group: Any, x: Tensor, *arguments: Any) -> Any:
        y, saved = ops.batch_norm(x, *arguments, _gathered(ops.batch_norm_sums(x), group))
        weight, bias, residual, *_, activation, leaky_slope = arguments
        ctx.save_for_backward(x, weight, bias, None if activation == "none" else residual, saved)
        ctx.group, ctx.options = group, (False, activation, leaky_slope)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> Any:
        _, of_x, of_weight, of_bias, of_residual, *others = ctx.needs_input_grad
        layer = (dy, *ctx.saved_tensors, *ctx.options)
        *parameters, sums = ops.batch_norm_backward(*layer, [False, of_weight, of_bias, False], True)
        rows = ops.batch_norm_backward(*layer, [of_x, False, False, of_residual], False, _gathered(sums, ctx.group))
        found = iter([*rows[:of_x], *parameters, *rows[of_x:]])
        return tuple(
            next(found) if wanted else None for wanted in (False, of_x, of_weight, of_bias, of_residual, *others)
        )


# What convert_sync_batchnorm makes of our BatchNorms and their subclasses.
SYNCHRONISED: dict[type, type] = {}


def synchronised_kind(norm: object) -> type:
    return next((SYNCHRONISED[kind] for kind in type(norm).__mro__ if kind in SYNCHRONISED), nn.SyncBatchNorm)


def _keep_arguments(parent: nn.Module, name: str, new: nn.Module) -> None:
    """PyTorch's conversion puts its own class in the place of every BatchNorm, which would then no longer take a
    sparse tensor or a residual. It has no hook of its own, so this one sees each module that is registered."""
    if type(new) is not nn.SyncBatchNorm or synchronised_kind(parent._modules.get(name)) is nn.SyncBatchNorm:
        return
    old: Any = parent._modules[name]
    if new.weight is old.weight and new.running_mean is old.running_mean:  # as only a conversion leaves them
        new.__class__ = synchronised_kind(old)


nn.modules.module.register_module_module_registration_hook(_keep_arguments)
