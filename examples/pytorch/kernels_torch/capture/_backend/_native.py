"""Runs a part of a graph as one call and one autograd node."""

from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from ..._ops.library import Part


class Signature(NamedTuple):
    """Where the arguments of model_part::forward are among the module's, and what is known of its outputs."""

    roots: list[int]
    sizes: list[tuple[int | None, int]]  # a place, or else a value
    given: list[int]
    handles: list[int]
    tensors: list[int]  # the inputs, and then the parameters
    inputs: int
    counters: list[int]  # BatchNorms' counts of batches
    shared: list[int]
    reached: list[list[bool]]  # by output: the tensors that it depends on
    saved: list[int]  # outputs that must not be edited before the backward pass, as in the eager model
    copied: list[int]  # others that it may read, of which the model gets a copy
    channels_last: list[int]


class NativePart(torch.autograd.Function):
    """Gives its node to a forward pass that has run."""

    @staticmethod
    def forward(ctx: Any, part: "PartModule", made: list[Tensor], wanted: list[bool], *_: Tensor) -> Any:
        *outputs, token = made
        ctx.part, ctx.wanted = part, wanted
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(token, *(outputs[index] for index in part.signature.saved))
        trained = (any(compress(wanted, reached)) for reached in part.signature.reached)
        ctx.mark_non_differentiable(*(output for output, trains in zip(outputs, trained, strict=True) if not trains))
        return tuple(outputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *d_outputs: Tensor | None) -> Any:
        """As in PyTorch, a tensor that reaches no output with a gradient gets None."""
        reached = [each for each, given in zip(ctx.part.signature.reached, d_outputs, strict=True) if given is not None]
        wanted = [wants and any(by_output) for wants, *by_output in zip(ctx.wanted, *reached, strict=True)]
        found = ctx.part.network.backward(ctx.saved_tensors[0], d_outputs, wanted)
        return None, None, None, *compress(found, ctx.wanted)


calls = [0]  # of all parts


class PartModule(nn.Module):
    """`plain` has the nodes that it replaces. They run instead where the network leaves a pass to them."""

    def __init__(self, description: tuple[Any, ...], signature: Signature, plain: nn.Module) -> None:
        super().__init__()
        self.network, self.signature, self.plain = Part(*description), signature, plain

    def forward(self, *arguments: Any) -> Any:
        own = self.signature
        calls[0] += 1
        tensors = [arguments[place] for place in own.tensors]
        wanted = [each.requires_grad for each in tensors] if torch.is_grad_enabled() else [False] * len(tensors)
        made = self.network.forward(
            [arguments[place] for place in own.roots],
            [value if place is None else arguments[place] for place, value in own.sizes],
            own.given,
            [arguments[place] for place in own.handles],
            tensors[: own.inputs],
            tensors[own.inputs :],
            wanted,
            own.shared,
        )
        if not made:
            return self.plain(*arguments)
        if own.counters:
            torch._foreach_add_([arguments[place] for place in own.counters], 1)
        count = len(own.reached)
        if any(wanted):
            made[:count] = NativePart.apply(self, [*made[:count], made[-1]], wanted, *compress(tensors, wanted))  # type: ignore[no-untyped-call]
            for index in own.copied:
                made[index] = made[index].clone()
        for index in own.channels_last:
            made[index] = made[index].movedim(-1, 1)
        return made[:-1]
