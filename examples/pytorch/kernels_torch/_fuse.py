"""Swaps a model's norms for ours, and marks those that a sum or an activation follows.

A trace of each `forward` only finds the marks. The model keeps running its own code: see nn/_deferred.py.
"""

import copy
import itertools
import operator
import random
import secrets
import warnings
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import fx, nn

from .nn import LayerNorm, RMSNorm
from .nn._deferred import ACTIVATION_NAMES, Fusion, enter_owner, leave_owner
from .nn._modules import Norm
from .spconv._wrappers import ACTIVATIONS, OWN_BATCH_NORMS

Model = TypeVar("Model", bound=nn.Module)

_OWN_NORMS = OWN_BATCH_NORMS | {nn.LayerNorm: LayerNorm, nn.RMSNorm: RMSNorm}


def fuse(model: Model) -> Model:
    """Changes `model` in place, and returns it. Its parameters, their names and its state dict stay the same.

    Each BatchNorm1d, SyncBatchNorm, LayerNorm and RMSNorm becomes that of `kernels_torch.nn`; subclasses are left
    alone. Where the module that calls one then adds a residual or applies an activation, the norm's kernel does both.
    """
    for module in model.modules():
        if type(module) in _OWN_NORMS:
            module.__class__ = _OWN_NORMS[type(module)]
    for module in model.modules():
        if not any(isinstance(child, Norm) for child in _callable_children(module)):
            continue
        for path, (adds, activates) in _followers(module).items():
            if "_fusion_owner" not in vars(module):
                vars(module)["_fusion_owner"] = secrets.randbits(62)  # copies keep it, and no other model has it
                module.register_forward_pre_hook(enter_owner)
                module.register_forward_hook(leave_owner, prepend=True, always_call=True)
            vars(module.get_submodule(path))["_fusion"] = Fusion(vars(module)["_fusion_owner"], adds, activates)
    return model


def _callable_children(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        yield from _callable_children(child) if isinstance(child, nn.ModuleList | nn.ModuleDict) else [child]


def _followers(module: nn.Module) -> dict[str, tuple[bool, bool]]:
    """Whether a sum and an activation follow each norm, where all the traces that succeed agree."""
    found: dict[str, set[tuple[bool, bool]]] = {}
    for training, guess in itertools.product((True, False), repeat=2):
        for node in _trace(module, training, guess):
            if node.op == "call_module" and isinstance(module.get_submodule(str(node.target)), Norm):
                found.setdefault(str(node.target), set()).add(_following(module, node))
    return {path: kind for path, (kind, *others) in found.items() if any(kind) and not others}


class _Value(fx.Proxy):
    def __dir__(self) -> list[str]:
        """Detection frameworks tell spconv's versions apart by this."""
        return ["replace_feature"]


class _Tracer(fx.Tracer):
    """It looks into no other module, and answers every question about a value with `guess`."""

    def __init__(self, guess: bool) -> None:
        super().__init__()
        self.guess = guess

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return True

    def to_bool(self, obj: fx.Proxy) -> bool:
        return self.guess

    def proxy(self, node: fx.Node) -> fx.Proxy:
        node.meta["tracks_gradients"] = torch.is_grad_enabled()  # which a custom autograd function does not
        return _Value(node, self)


def _trace(module: nn.Module, training: bool, guess: bool) -> list[fx.Node]:
    """On a copy that shares only submodules and parameters, so that the side effects of `forward` are lost."""
    shared = {id(each): each for each in (*list(module.modules())[1:], *module.parameters())}
    state = random.getstate()
    try:
        with torch.random.fork_rng([]), torch.enable_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            stand_in = copy.deepcopy(module, shared)
            stand_in.training = training
            return list(_Tracer(guess).trace(stand_in).nodes)
    except Exception:  # code that was not written for tracing may fail in any way
        return []
    finally:
        random.setstate(state)


def _is_method(node: fx.Node, *names: str) -> bool:
    return node.op == "call_method" and node.target in names


def _uses(node: fx.Node) -> set[fx.Node]:
    """What reads a value, which may be put into a sparse tensor and taken out again on the way."""
    uses = set()
    for user in node.users:
        if user.target is getattr:
            if user.args[1] not in ("indices", "spatial_shape", "batch_size", "indice_dict"):
                uses |= _uses(user) if user.args[1] == "features" else {user}
        elif _is_method(user, "replace_feature"):
            uses |= _uses(user) if node in user.args[1:] or node in user.kwargs.values() else set()
        else:
            uses.add(user)
    return uses


def _is_untouched(operand: Any, start: fx.Node, end: fx.Node) -> bool:
    """Whether nothing between two nodes could edit an operand in place."""
    while isinstance(operand, fx.Node) and operand.target is getattr:
        operand = operand.args[0]
    return not isinstance(operand, fx.Node) or not any(start < use < end for use in _uses(operand))


def _only_use(norm: fx.Node, node: fx.Node) -> fx.Node | None:
    """The one use of `node`, if the norm can wait until then."""
    use, *others = _uses(node) or [None]
    if use is None or others or use.meta.get("tracks_gradients") != norm.meta["tracks_gradients"]:
        return None
    operands = {*norm.all_input_nodes, *node.all_input_nodes}
    return use if all(_is_untouched(operand, node, use) for operand in operands) else None


def _following(module: nn.Module, norm: fx.Node) -> tuple[bool, bool]:
    use = _only_use(norm, norm)
    is_sum = use is not None and (use.target in (operator.add, torch.add) or _is_method(use, "add", "add_"))
    adds = is_sum and isinstance(module.get_submodule(str(norm.target)), nn.modules.batchnorm._BatchNorm)
    if use is not None and adds:
        use = _only_use(norm, use)
    if use is None:
        return adds, False
    if use.op == "call_module":
        return adds, type(module.get_submodule(str(use.target))) in ACTIVATIONS
    return adds, getattr(use.target, "__name__", str(use.target)).removesuffix("_") in ACTIVATION_NAMES
