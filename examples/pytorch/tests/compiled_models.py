"""Compares a compiled model with the same model run eagerly."""

import copy
from unittest.mock import patch

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map

import kernels_torch as kt
import kernels_torch.spconv as sp
from kernels_torch.capture._backend._native import NativePart


def tensors_in(result):
    parts = tree_map(lambda x: (x.features, x.indices) if isinstance(x, sp.SparseConvTensor) else x, result)
    return [leaf for leaf in tree_leaves(parts) if isinstance(leaf, torch.Tensor)]


def step(call, model, x, skipped=None):
    """The results, and then every gradient and buffer."""
    torch.manual_seed(0)
    features = x.features.clone().requires_grad_(torch.is_grad_enabled())
    results = tensors_in(call(sp.SparseConvTensor(features, x.indices.clone(), x.spatial_shape, x.batch_size)))
    trained = [result for index, result in enumerate(results) if result.requires_grad and index != skipped]
    model.zero_grad()
    if trained:
        sum((result * torch.randn(result.shape).to(result)).sum() for result in trained).backward()
    flags = [result.requires_grad for result in results]
    return results, flags, features.grad, {name: p.grad for name, p in model.named_parameters()}, model.state_dict()


class Pair:
    def __init__(self, model):
        self.eager, self.fast = copy.deepcopy(model), kt.compile(model)
        self.parts_run = 0  # natively, to their end

    def __iter__(self):
        return iter((self.eager, self.fast))

    def agree(self, x, skipped=None, tolerance=1e-8):
        frames = torch._dynamo.utils.counters["frames"]
        frames.clear()
        with patch.object(NativePart, "apply", wraps=NativePart.apply) as native:
            found, expected = (step(model, model, x, skipped) for model in (self.fast, self.eager))
        self.parts_run += native.call_count
        assert frames["ok"] == frames["total"], "tracing or the back end has failed"
        torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


class Wrapped(nn.Module):
    def __init__(self, inner, function):
        super().__init__()
        self.inner, self.function = inner, function

    def forward(self, x):
        return self.function(self.inner, x)
