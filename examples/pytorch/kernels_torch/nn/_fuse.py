"""Swaps a model's norms for ours, and its Sequentials for one that joins a norm with the activation after it."""

import warnings
from itertools import pairwise
from typing import TypeVar

from torch import nn

from ._modules import OWN_NORMS, Norm
from ._sequence import Sequential, is_known, leading_activation

Model = TypeVar("Model", bound=nn.Module)


def fuse(model: Model) -> Model:
    """Swaps a model's norms for ours, and returns the model. Its parameters, their names and its state dict stay the
    same.

    Each BatchNorm1d, SyncBatchNorm, LayerNorm and RMSNorm becomes that of `kernels_torch.nn`; subclasses are left
    alone. Where an activation follows one in a Sequential or a SparseSequential, the norm's kernel applies it. None of
    the model's code is run. It gives a UserWarning if it changes nothing.

    Args:
        model: Changed in place.
    """
    norms = [module for module in model.modules() if type(module) in OWN_NORMS and is_known(module)]
    for norm in norms:
        norm.__class__ = OWN_NORMS[type(norm)]
    sequences = [module for module in model.modules() if _gains_by_joining(module)]
    for sequence in sequences:
        sequence.__class__ = Sequential
    if not norms and not sequences:
        warnings.warn(
            "fuse changed nothing: the model has no BatchNorm1d, SyncBatchNorm, LayerNorm or RMSNorm of PyTorch's own "
            "classes. Subclasses are left alone, and so is a model that was fused before",
            stacklevel=2,
        )
    return model


def _gains_by_joining(module: nn.Module) -> bool:
    if type(module) is not nn.Sequential or not is_known(module):
        return False
    return any(isinstance(first, Norm) and leading_activation([second]) for first, second in pairwise(module))
