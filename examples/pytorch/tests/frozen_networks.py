"""Models, inputs and comparisons for the tests of freeze and export_network."""

import torch
from dense_layers import random_cells
from torch import nn

import kernels_torch as kt
import kernels_torch.spconv as sp


def trained(model):
    """In eval(), with statistics and parameters that are not the identity."""
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm1d) and norm.track_running_stats:
            for values in (norm.running_mean, norm.running_var, *norm.parameters()):
                nn.init.uniform_(values, 0.5, 1.5)
            norm.running_mean -= 1
    return model.eval()


def scene(rows, grid, batches, channels, device, dtype=torch.float32):
    feats = torch.randn(rows, channels).to(device, dtype)
    return sp.SparseConvTensor(feats, random_cells(rows, batches, grid, device), grid, batches)


def assert_same(found, expected, tolerance=1e-5):
    assert type(found).__name__ in (type(expected).__name__, "Result")
    if isinstance(expected, sp.SparseConvTensor):
        assert (found.spatial_shape, found.batch_size) == (expected.spatial_shape, expected.batch_size)
        torch.testing.assert_close(found.indices, expected.indices)
        assert_same(found.features, expected.features, tolerance)
    elif isinstance(expected, torch.Tensor):
        largest = float(expected.abs().max()) if expected.numel() else 0
        torch.testing.assert_close(found, expected, rtol=0, atol=tolerance * largest)
    elif isinstance(expected, dict):
        assert list(found) == list(expected)
        assert_same(list(found.values()), list(expected.values()), tolerance)
    elif isinstance(expected, tuple | list):
        assert getattr(found, "_fields", None) == getattr(expected, "_fields", None)
        for one, other in zip(found, expected, strict=True):
            assert_same(one, other, tolerance)
    else:
        assert found == expected


@torch.no_grad()
def assert_agree(frozen, model, x, tolerance=1e-5):
    found = frozen(x)
    assert_same(found, model(x.replace_feature(x.features.clone())), tolerance)


class Custom(nn.Module):
    """A convolution, and then a function of this module and of the result."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.conv = sp.SubMConv3d(4, 4, 3)
        self.down = sp.SparseConv3d(4, 4, 2, 2, indice_key="down")
        self.norm = nn.BatchNorm1d(4, affine=False)
        self.linear = nn.Linear(4, 4)
        self.gain = nn.Parameter(torch.randn(4))
        self.inner = nn.Sequential(nn.Dropout(), nn.LayerNorm(4))
        nn.init.normal_(self.inner[1].bias)
        self.own = kt.nn.RMSNorm(4)
        self.grouped = sp.SparseSequential(
            sp.SubMConv3d(4, 4, 3, groups=4),
            nn.ReLU(),
            sp.SubMConv3d(4, 8, 1, groups=2),
            sp.SparseConv3d(8, 8, 2, 2, groups=8),
        )

    def forward(self, x):
        return self.function(self, self.conv(x))
