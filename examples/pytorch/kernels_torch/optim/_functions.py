"""The functions of DirectVoxGO's `adam_upd_cuda` module. They update `param` and both moments in place."""

from torch import Tensor

from .._ops.library import ops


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
    """One step of DirectVoxGO's Adam, whose bias corrections are folded into the step size.

    Args:
        param: Updated in place. It may have any shape and layout.
        grad: Of the same shape.
        exp_avg, exp_avg_sq: The two moments, of the same shape, updated in place. Beside float16 they must be float32.
        step: This step's number, from 1. It is a plain number, so a CUDA graph replays the one that it captured.
        beta1, beta2: The moments' rates of decay, in [0, 1).
        lr: The learning rate.
        eps: Added to `sqrt(v)` before the bias correction.

    Raises:
        ValueError: A shape or a device differs from that of `param`, or a number is out of range.
    """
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
    """`adam_upd`, but an element whose gradient is zero stays as it is, and so do its moments.

    Args:
        param: Updated in place. It may have any shape and layout.
        grad: Of the same shape.
        exp_avg, exp_avg_sq: The two moments, of the same shape, updated in place. Beside float16 they must be float32.
        step: This step's number, from 1. It is a plain number, so a CUDA graph replays the one that it captured.
        beta1, beta2: The moments' rates of decay, in [0, 1).
        lr: The learning rate.
        eps: Added to `sqrt(v)` before the bias correction.

    Raises:
        ValueError: A shape or a device differs from that of `param`, or a number is out of range.
    """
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
    """`adam_upd` with a learning rate for each element. It does not skip zero gradients.

    Args:
        param: Updated in place. It may have any shape and layout.
        grad: Of the same shape.
        exp_avg, exp_avg_sq: The two moments, of the same shape, updated in place. Beside float16 they must be float32.
        perlr: Of the same shape. It multiplies `lr`.
        step: This step's number, from 1. It is a plain number, so a CUDA graph replays the one that it captured.
        beta1, beta2: The moments' rates of decay, in [0, 1).
        lr: The learning rate.
        eps: Added to `sqrt(v)` before the bias correction.

    Raises:
        ValueError: A shape or a device differs from that of `param`, or a number is out of range.
    """
    ops.adam_upd(param, grad, exp_avg, exp_avg_sq, perlr, step, beta1, beta2, lr, eps, False)
