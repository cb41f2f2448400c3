"""AdamW, and Adam that skips zero gradients. The rate is large, so that the update shows in the parameters."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module

import torch
from torch import Tensor

import kernels_torch

from .case import OURS, TYPES, Case, Contenders, Work, normal

LR, BETA1, BETA2, EPS, DECAY = 0.1, 0.9, 0.999, 1e-8, 0.01
WIDTH = 768
GPT2_BLOCK = [3 * WIDTH**2, 3 * WIDTH, WIDTH**2, 4 * WIDTH**2, 4 * WIDTH, 4 * WIDTH**2] + [WIDTH] * 6
SIZES = {
    "dense": [2**26],
    "list_gpt2": [50257 * WIDTH, 1024 * WIDTH, WIDTH, WIDTH, *GPT2_BLOCK * 12],
    "list_1000x4096": [4096] * 1000,
}


def _adamw(param: Tensor, grad: Tensor, exp_avg: Tensor, exp_avg_sq: Tensor, step: Tensor) -> None:
    step += 1
    m = BETA1 * exp_avg.float() + (1 - BETA1) * grad.float()
    v = BETA2 * exp_avg_sq.float() + (1 - BETA2) * grad.float().square()
    update = m / (1 - BETA1**step) / ((v / (1 - BETA2**step)).sqrt() + EPS)
    param.copy_(param * (1 - LR * DECAY) - LR * update)
    exp_avg.copy_(m)
    exp_avg_sq.copy_(v)


def _masked(param: Tensor, grad: Tensor, exp_avg: Tensor, exp_avg_sq: Tensor, step: Tensor) -> None:
    m = BETA1 * exp_avg + (1 - BETA1) * grad
    v = BETA2 * exp_avg_sq + (1 - BETA2) * grad.square()
    new = param - LR * (1 - BETA2**step).sqrt() / (1 - BETA1**step) * m / (v.sqrt() + EPS)
    for target, value in ((param, new), (exp_avg, m), (exp_avg_sq, v)):
        target.copy_(torch.where(grad == 0, target, value))


def _by_function(step: Callable[..., None], param: Tensor, grad: Tensor, *scalars: object) -> Work:
    state = [param.clone(), torch.zeros_like(param), torch.zeros_like(param)]

    def work() -> Sequence[Tensor]:
        step(state[0], grad, *state[1:], *scalars)
        return state

    return work


def _by_optimizer(
    kind: Callable[..., torch.optim.Optimizer],
    values: list[Tensor],
    grads: list[Tensor],
    moments: Sequence[str] = ("exp_avg", "exp_avg_sq"),
) -> Work:
    params = [value.clone().requires_grad_() for value in values]
    for param, grad in zip(params, grads, strict=True):
        param.grad = grad
    optimizer = kind(params, LR, (BETA1, BETA2), EPS, DECAY)

    def work() -> Sequence[Tensor]:
        optimizer.step()
        return params + [optimizer.state[param][name] for name in moments for param in params]

    return work


def _dense(dtype: torch.dtype, sizes: Sequence[int]) -> Contenders:
    params = [normal(size, dtype=dtype, deviation=LR) for size in sizes]
    grads = [normal(size, dtype=dtype) for size in sizes]
    contenders: Contenders = {
        OURS: lambda: _by_optimizer(kernels_torch.AdamW, params, grads),
        "PyTorch fused": lambda: _by_optimizer(partial(torch.optim.AdamW, fused=True, capturable=True), params, grads),
    }
    if len(sizes) == 1:
        step = torch.zeros(())
        contenders["torch.compile"] = lambda: _by_function(torch.compile(_adamw), params[0], grads[0], step)
    return contenders


def _compact(dtype: torch.dtype, sizes: Sequence[int]) -> Contenders:
    """8-bit moments, whose formats differ, so only the parameters are compared. bitsandbytes has no master for bf16."""
    values = [normal(size, dtype=dtype, deviation=LR) for size in sizes]
    grads = [normal(size, dtype=dtype) for size in sizes]

    def through(module: str, name: str, **options: int | None) -> Work:
        return _by_optimizer(partial(getattr(import_module(module), name), **options), values, grads, moments=())

    bits = 24 if dtype == torch.bfloat16 else None
    return {
        OURS: partial(through, "kernels_torch", "AdamW", moment_bits=8, master_bits=bits),
        "FlashOptim": partial(through, "flashoptim", "FlashAdamW", master_weight_bits=bits),
        "bitsandbytes": partial(through, "bitsandbytes.optim", "AdamW8bit"),
    }


def _sparse(run: int, size: int = 2**26) -> Contenders:
    """One gradient in a hundred is not zero, in aligned runs."""
    param = normal(size, dtype=torch.float32, deviation=LR)
    grad = torch.randn_like(param) * (torch.rand(size // run) < 0.01).repeat_interleave(run)
    step = torch.ones(())
    return {
        OURS: lambda: _by_function(kernels_torch.masked_adam_upd, param, grad, 1, BETA1, BETA2, LR, EPS),
        "torch.compile": lambda: _by_function(torch.compile(_masked), param, grad, step),
    }


def cases() -> Iterator[Case]:
    for name, sizes in SIZES.items():
        for type_name in ("f32", "bf16"):
            yield Case(f"adam/{type_name}/{name}", partial(_dense, TYPES[type_name], sizes))
    for type_name, name, shape in (("bf16", "", "dense"), ("f32", "", "dense"), ("bf16", "_list_gpt2", "list_gpt2")):
        yield Case(
            f"adam/{type_name}/compact{name}", partial(_compact, TYPES[type_name], SIZES[shape]), capturable=False
        )
    yield Case("adam/f32/masked_1pct_runs", partial(_sparse, 64))
    yield Case("adam/f32/masked_1pct_scattered", partial(_sparse, 1))
