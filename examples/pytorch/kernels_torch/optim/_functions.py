"""The functions of DirectVoxGO's `adam_upd_cuda` module. They update `param` and both moments in place."""

from torch import Tensor

from .._ops.library import ops, register_in_place


def adam_upd(
    param: Tensor,
    grad: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    step: int,
    beta1: float,
    beta2: float,
    lr: float,
    eps: float,
) -> None:
    """Adam with the bias corrections folded into the step size, so that `eps` is added to the raw `sqrt(v)`."""
    ops.adam_upd(param, grad, exp_avg, exp_avg_sq, None, step, beta1, beta2, lr, eps, False)


def masked_adam_upd(
    param: Tensor,
    grad: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    step: int,
    beta1: float,
    beta2: float,
    lr: float,
    eps: float,
) -> None:
    """`adam_upd`, but an element whose gradient is zero stays as it is, and so do its moments."""
    ops.adam_upd(param, grad, exp_avg, exp_avg_sq, None, step, beta1, beta2, lr, eps, True)


def adam_upd_with_perlr(
    param: Tensor,
    grad: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    perlr: Tensor,
    step: int,
    beta1: float,
    beta2: float,
    lr: float,
    eps: float,
) -> None:
    """`adam_upd`, with `lr` multiplied by `perlr` element by element. It does not skip zero gradients."""
    ops.adam_upd(param, grad, exp_avg, exp_avg_sq, perlr, step, beta1, beta2, lr, eps, False)


register_in_place("adam_upd")
