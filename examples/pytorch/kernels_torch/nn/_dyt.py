"""Dynamic Tanh as a module, and putting it in the place of a model's norms."""

import re
from collections.abc import Sequence
from inspect import signature
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call

from ._dyt_functions import Function, dyt, dyt_residual, is_erf
from ._modules import LayerNorm, RMSNorm

_NORM_WORD = re.compile(r"(layer|rms)_?norm", re.IGNORECASE)
_NORM_NAME = re.compile(r"(layer|rms)_?norm(2d)?(fp32)?$", re.IGNORECASE)


class DyT(nn.Module):
    """`weight * tanh(alpha * x) + bias`, or Derf: `weight * erf(alpha * x + shift) + bias`.

    Args:
        normalized_shape: That of the last dimensions, or without `channels_last` the size of dimension 1.
        channels_last: Whether the channels are the last dimensions.
        alpha_init_value: Where `alpha` starts.
        function: "tanh", or for Derf "erf".
        elementwise_affine: Whether there are a `weight` and a `bias`.
        bias: Whether there is a `bias`.
        device, dtype: Of the parameters.

    Raises:
        ValueError: The function is unknown, or several sizes are given without `channels_last`.
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        channels_last: bool = True,
        alpha_init_value: float = 0.5,
        *,
        function: Function = "tanh",
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = (normalized_shape,) if isinstance(normalized_shape, int) else tuple(normalized_shape)
        if not channels_last and len(self.normalized_shape) != 1:
            raise ValueError(f"DyT: with channels first, normalized_shape must be one size, but is {normalized_shape}")
        self.channels_last, self.alpha_init_value, self.function = channels_last, alpha_init_value, function

        def parameter(shape: Sequence[int], exists: bool) -> Any:
            return nn.Parameter(torch.empty(shape, device=device, dtype=dtype)) if exists else None

        self.alpha: nn.Parameter = parameter([1], True)
        self.weight: nn.Parameter | None = parameter(self.normalized_shape, elementwise_affine)
        self.bias: nn.Parameter | None = parameter(self.normalized_shape, elementwise_affine and bias)
        self.shift: nn.Parameter | None = parameter([1], is_erf(function))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Sets `alpha` to its first value, the weight to 1, and the bias and the shift to 0."""
        for parameter, value in (
            (self.alpha, self.alpha_init_value),
            (self.weight, 1),
            (self.bias, 0),
            (self.shift, 0),
        ):
            if parameter is not None:
                nn.init.constant_(parameter, value)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Any:
        """Returns the layer's result; with a residual, `h = x + residual` and the result for `h`.

        Args:
            x, residual: Of one shape, which has the `normalized_shape`.

        Raises:
            ValueError: A shape does not fit.
        """
        terms, weight, bias = [x] if residual is None else [x, residual], self.weight, self.bias
        flattens = (dims := len(self.normalized_shape)) > 1
        if flattens:
            if any(term.shape[-dims:] != self.normalized_shape for term in terms):
                raise ValueError(
                    f"DyT: the input's shape must end in {list(self.normalized_shape)}, but is {list(x.shape)}"
                )
            terms = [term.flatten(-dims) for term in terms]
        affine = [each.flatten() if flattens and each is not None else each for each in (weight, bias)]
        rest = (self.alpha, affine[0], affine[1], -1 if self.channels_last else 1)
        if residual is None:
            y = dyt(terms[0], *rest, function=self.function, shift=self.shift)
            return y.view(x.shape) if flattens else y
        both = dyt_residual(terms[0], terms[1], *rest, function=self.function, shift=self.shift)
        return tuple(each.view(x.shape) for each in both) if flattens else both

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, channels_last={self.channels_last}, function={self.function!r}"


class _Form(NamedTuple):
    shape: tuple[int, ...]
    channels_last: bool
    weight_offset: int  # some norms multiply by 1 + weight


def _is_norm(module: nn.Module) -> bool:
    """A block or a model may be named after the norms inside it, so there the name must end in the word."""
    pattern = _NORM_NAME if module._modules else _NORM_WORD
    return isinstance(module, nn.LayerNorm | nn.RMSNorm) or bool(pattern.search(type(module).__name__))


@torch.no_grad()
def _form_of(name: str, norm: nn.Module) -> _Form:
    """Libraries have norms of their own, so it is found by trying the module on a small input."""
    own = dict(norm.named_parameters())
    shape = tuple(own["weight"].shape if "weight" in own else getattr(norm, "normalized_shape", (4,)))
    if type(norm) in (nn.LayerNorm, nn.RMSNorm, LayerNorm, RMSNorm):
        return _Form(shape, True, 0)
    subject = f"convert_to_dyt: {name or 'the model'} is a {type(norm).__name__}"
    if others := list(signature(norm.forward).parameters)[1:]:
        raise ValueError(f"{subject}, but no plain LayerNorm or RMSNorm: it also takes {', '.join(others)}")
    generator = torch.Generator().manual_seed(0)
    values = {key: torch.randn(shape, generator=generator, device="cpu") for key in own}
    for channels_last in (True, False) if own.keys() <= {"weight", "bias"} else ():
        x = 10 * torch.randn(2, *([2 if 3 in shape else 3] * 2), *shape, generator=generator, device="cpu") + 3
        try:
            y = functional_call(norm, values, x if channels_last else x.movedim(-1, 1))
            y = (y if channels_last else y.movedim(1, -1)).float()
        except (RuntimeError, ValueError, TypeError, AttributeError):
            continue
        for plain, offset in product((nn.functional.layer_norm(x, shape), nn.functional.rms_norm(x, shape)), (0, 1)):
            expected = plain * (values.get("weight", 1) + offset) + values.get("bias", 0)
            if y.shape == x.shape and torch.allclose(y, expected, 1e-2, 1e-2):
                return _Form(shape, channels_last, offset)
    raise ValueError(f"{subject}, but no plain LayerNorm or RMSNorm")


def convert_to_dyt(model: nn.Module, alpha_init_value: float = 0.5, *, function: Function = "tanh") -> nn.Module:
    """Replaces every LayerNorm and RMSNorm by a `DyT` with its weight and bias, and returns the model.

    Call it before you make the optimiser. The model computes something else afterwards, and needs training. It also
    takes other libraries' classes with such names, like timm's `LayerNorm2d` and `LlamaRMSNorm`, and tries each on a
    small input to learn its form.

    Args:
        model: Changed in place.
        alpha_init_value, function: As in `DyT`.

    Raises:
        ValueError: A norm computes something else, or also takes a gate or a residual. Nothing is replaced then.
    """
    forms = {norm: _form_of(name, norm) for name, norm in model.named_modules() if _is_norm(norm)}
    layers = {}
    for norm, form in forms.items():
        weight, bias = (getattr(norm, name, None) for name in ("weight", "bias"))
        like = next(model.parameters(), torch.empty(0)) if weight is None else weight
        dtype = like.dtype if like.is_floating_point() else None
        layer = DyT(
            form.shape, form.channels_last, alpha_init_value, function=function, device=like.device, dtype=dtype
        )
        layer.weight, layer.bias = (each if isinstance(each, nn.Parameter) else None for each in (weight, bias))
        if layer.weight is not None and form.weight_offset:
            layer.weight = nn.Parameter(layer.weight.detach() + 1, layer.weight.requires_grad)
        layers[norm] = layer.train(norm.training)
    for parent in list(model.modules()):
        parent._modules.update({name: layers[child] for name, child in parent._modules.items() if child in layers})
        # In evaluation, PyTorch's encoder has a fused path that applies LayerNorm whatever the modules are.
        if isinstance(parent, nn.TransformerEncoderLayer):
            parent.activation_relu_or_gelu = 0
        if isinstance(parent, nn.TransformerEncoder):
            parent.use_nested_tensor = False
    return layers.get(model, model)
