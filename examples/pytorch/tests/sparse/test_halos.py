"""Levels that are large enough for plans with halos, through each interface."""

import pytest
import torch
from support import GRID, since, voxels
from torch import nn
from torch.profiler import ProfilerActivity, profile
from torch.utils._python_dispatch import TorchDispatchMode

import kernels_torch as kt
from kernels_torch import minkowski, spconv, torchsparse
from kernels_torch.torchsparse import nn as spnn

SIDE, CHANNELS = 800, 32


@pytest.fixture
def coords(cuda):
    """A rippled sheet of 640,000 voxels, shuffled."""
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("other GPUs build halos at other sizes")
    x, y = torch.cartesian_prod(*[torch.arange(SIDE, device=cuda)] * 2)[torch.randperm(SIDE**2, device=cuda)].T
    return torch.stack([0 * x, x, y, (x + 2 * y) // 9 % 4], 1).int()


def through_spconv(layers, feats, coords):
    return layers(spconv.SparseConvTensor(feats, coords, [SIDE, SIDE, 4], 1)).features


def spconv_layers(count):
    return spconv.SparseSequential(*(spconv.SubMConv3d(CHANNELS, CHANNELS, 3, indice_key="a") for _ in range(count)))


def step(run, model, feats, autocast):
    """The output and the gradients, and the names of the kernels."""
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        with torch.autocast("cuda", torch.float16, enabled=autocast):
            out = run(feats)
        gradients = torch.autograd.grad(out, [feats, *model.parameters()], feats.detach().to(out.dtype) / 64)
        torch.cuda.synchronize()
    return [out, *gradients], " ".join(event.name for event in trace.events())


def assert_runs_over_halos(run, model, coords):
    feats = torch.randn(len(coords), CHANNELS, device=coords.device, requires_grad=True)
    (expected, in_float), (found, in_half) = (step(run, model, feats, autocast) for autocast in (False, True))
    assert "fill_patches" not in in_float
    assert "conv_halo" in in_half
    assert "weight_grad_halo" in in_half
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.float() - theirs).norm() < 3e-3 * theirs.norm()


@pytest.mark.parametrize(
    ("dtype", "groups", "trains", "expected"),
    [
        (torch.half, 1, True, [4, 8, 1]),
        (torch.bfloat16, 1, False, [4, 8, 0]),
        (torch.float, 1, True, []),
        (torch.half, 2, True, []),
    ],
)
def test_a_layer_describes_itself_to_the_map_that_it_builds(dtype, groups, trains, expected):
    told = []

    class Listening(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator is torch.ops.kernels_torch.submanifold_map.default:
                told.append(args[5] if len(args) > 5 else [])
            return operator(*args, **kwargs or {})

    layer, cells = spconv.SubMConv3d(4, 8, 3, groups=groups).to(dtype), voxels(20, "cpu")
    with Listening(), torch.set_grad_enabled(trains):
        layer(spconv.SparseConvTensor(torch.ones(20, 4, dtype=dtype), cells, GRID[-3:], 2))
    assert told == [expected]


@pytest.mark.parametrize("repeats", [0, 100])
def test_spconv(coords, repeats):
    model, coords = spconv_layers(2).cuda(), torch.cat([coords, coords[:repeats]])
    assert_runs_over_halos(lambda feats: through_spconv(model, feats, coords), model, coords)


def test_depthwise_layers(coords):
    model = spconv.SparseSequential(
        *(spconv.SubMConv3d(192, 192, 3, groups=192, indice_key="a") for _ in range(2))
    ).cuda()
    feats = torch.randn(len(coords), 192, device=coords.device, requires_grad=True)
    (expected, _), (found, in_half) = (
        step(lambda x: through_spconv(model, x, coords), model, feats, autocast) for autocast in (False, True)
    )
    assert "depthwise_halo" in in_half
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.float() - theirs).norm() < 3e-3 * theirs.norm()


def test_minkowski(coords):
    model = nn.Sequential(
        *(minkowski.MinkowskiConvolution(CHANNELS, CHANNELS, 3, dimension=3) for _ in range(2))
    ).cuda()
    assert_runs_over_halos(lambda feats: model(minkowski.SparseTensor(feats, coords)).F, model, coords)


def test_torchsparse(coords):
    model = nn.Sequential(*(spnn.Conv3d(CHANNELS, CHANNELS, 3) for _ in range(2))).cuda()
    assert_runs_over_halos(lambda feats: model(torchsparse.SparseTensor(feats, coords.roll(-1, 1))).F, model, coords)


@since(11, "the tracer that our back end needs")
@pytest.mark.parametrize("compiled", [0, 1])
def test_compiled_and_eager_layers_share_a_plan(coords, compiled):
    model = nn.ModuleList([spconv_layers(2), spconv_layers(2)]).cuda()
    first, second = (kt.compile(part) if i == compiled else part for i, part in enumerate(model))
    assert_runs_over_halos(lambda feats: through_spconv(lambda x: second(first(x)), feats, coords), model, coords)
