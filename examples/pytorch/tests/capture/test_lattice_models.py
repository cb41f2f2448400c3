"""fuse, compile, freeze and export_network on models of MinkowskiEngine's and TorchSparse's classes."""

import copy
from unittest.mock import patch

import pytest
import torch
from compiled_models import Wrapped
from frozen_networks import trained
from lattices import Minkowski, TorchSparse, UNet, signed_cells
from support import operators_of
from torch import nn

import kernels_torch as kt
import kernels_torch.minkowski as me
from kernels_torch.capture._backend._native import NativePart

FACES = pytest.mark.parametrize("face", [Minkowski, TorchSparse], ids=lambda face: face.__name__)


def step(model, face, coords):
    """The results, and then every gradient and buffer."""
    torch.manual_seed(0)
    feats = torch.randn(len(coords), 3).to(coords.device, torch.float64).requires_grad_(torch.is_grad_enabled())
    results = model(face.tensor(feats, coords))
    found = [(x.F, x.C, x.tensor_stride if face is Minkowski else x.s) for x in results]
    if not torch.is_grad_enabled():
        return found
    model.zero_grad()
    sum((x.F * torch.randn(x.F.shape).to(x.F)).sum() for x in results).backward()
    return found, feats.grad, [p.grad for p in model.parameters()], model.state_dict()


def parts_of_agreeing(fast, model, face, coords):
    with patch.object(NativePart, "apply", wraps=NativePart.apply) as native:
        torch.testing.assert_close(step(fast, face, coords), step(model, face, coords), rtol=1e-8, atol=1e-8)
    return native.call_count


def layers(*functions):
    """A model of MinkowskiEngine's layers in turn, which returns its one result in a tuple."""
    return Wrapped(nn.Sequential(*functions), lambda inner, x: (inner(x),))


def with_every_window():
    return layers(
        me.MinkowskiConvolution(3, 4, (2, 3, 1), dimension=3),
        me.MinkowskiMaxPooling(2, 2, dimension=3),
        me.MinkowskiConvolution(4, 4, 1, 2, bias=True, dimension=3),
        me.MinkowskiAvgPooling(3, dimension=3),
        me.MinkowskiChannelwiseConvolution(4, 3, dilation=2, dimension=3),
        me.MinkowskiGenerativeConvolutionTranspose(4, 4, 2, 2, dimension=3),
        me.MinkowskiLinear(4, 2),
    )


@FACES
def test_fuse_joins_norms_and_activations(device, face):
    model, coords = UNet(face).to(device, torch.float64), signed_cells(300, 3, device)
    fused = kt.fuse(copy.deepcopy(model))
    parts_of_agreeing(fused, model, face, coords)
    with patch("torch.nn.functional.relu") as relu:
        assert operators_of(lambda: step(fused, face, coords))["batch_norm"] == 8
    relu.assert_not_called()


@pytest.mark.parametrize(("face", "kernel"), [(Minkowski, 2), (Minkowski, 3), (TorchSparse, 2)])
def test_a_u_net_compiles_once_into_one_part(device, face, kernel):
    model = UNet(face, kernel).to(device, torch.float64)
    fast = kt.compile(copy.deepcopy(model))
    assert parts_of_agreeing(fast, model, face, signed_cells(300, 3, device)) == 1
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert parts_of_agreeing(fast, model, face, signed_cells(421, 3, device, batches=3)) == 1


def test_every_window_compiles(device):
    model = with_every_window().to(device, torch.float64)
    assert parts_of_agreeing(kt.compile(copy.deepcopy(model)), model, Minkowski, signed_cells(300, 3, device)) == 1


def test_what_the_network_lacks_runs_between_its_parts(device):
    def forward(inner, x):
        fine, coarse = inner[0](x)
        kept = me.MinkowskiPruning()(inner[1](coarse), coarse.F[:, 0] > 0)
        return inner[2](kept), inner[2](coarse) + inner[2](kept), me.MinkowskiGlobalAvgPooling()(fine)

    inner = [UNet(Minkowski), me.MinkowskiInstanceNorm(8), me.MinkowskiConvolutionTranspose(8, 4, 2, 2, dimension=3)]
    model = Wrapped(nn.ModuleList(inner), forward).to(device, torch.float64)
    fast = kt.compile(copy.deepcopy(model))
    for rows in (300, 350):
        assert parts_of_agreeing(fast, model, Minkowski, signed_cells(rows, 3, device)) >= 1


def test_rows_by_batch_do_not_make_tracing_fail(device):
    def forward(inner, x):
        fine, coarse = inner(x)
        return (fine * torch.cat(coarse.decomposed_features)[0, :4],)

    model, frames = Wrapped(UNet(Minkowski), forward).to(device, torch.float64), torch._dynamo.utils.counters["frames"]
    frames.clear()
    assert parts_of_agreeing(kt.compile(copy.deepcopy(model)), model, Minkowski, signed_cells(300, 3, device)) == 1
    assert frames["ok"] == frames["total"]


def test_torchsparses_wide_strided_layers_compile(device):
    model = UNet(TorchSparse, 3).to(device, torch.float64)
    fast = kt.compile(copy.deepcopy(model))
    for rows in (300, 350):
        parts_of_agreeing(fast, model, TorchSparse, signed_cells(rows, 3, device))


@pytest.mark.parametrize(
    ("face", "make"),
    [
        (Minkowski, lambda: UNet(Minkowski, 2)),
        (Minkowski, lambda: UNet(Minkowski, 3)),
        (Minkowski, with_every_window),
        (TorchSparse, lambda: UNet(TorchSparse, 2)),
    ],
)
@torch.no_grad()
def test_a_model_freezes_and_exports(device, tmp_path, face, make):
    model = trained(make().to(device, torch.float64))
    example = face.tensor(torch.randn(50, 3).to(device, torch.float64), signed_cells(50, 3, device))
    kt.export_network(model, example, tmp_path / "model.safetensors")
    far = signed_cells(600, 3, device, batches=3) - torch.tensor([0, 10**6, -77, 3], device=device).int()
    for frozen in (kt.freeze(model, example), kt.load_network(tmp_path / "model.safetensors", device)):
        for coords in (signed_cells(200, 3, device), far):
            parts_of_agreeing(frozen, model, face, coords)


@FACES
@torch.no_grad()
def test_eager_layers_can_follow_a_frozen_network(device, face):
    model = trained(UNet(face).to(device))
    up = nn.Sequential(*model.up)
    feats, coords = torch.randn(200, 3, device=device), signed_cells(200, 3, device)
    frozen = kt.freeze(Wrapped(model, lambda inner, x: inner(x)[1]).eval(), face.tensor(feats, coords))
    found, expected = up(frozen(face.tensor(feats, coords))), up(model(face.tensor(feats, coords))[1])
    torch.testing.assert_close((found.F, found.C), (expected.F, expected.C))


def test_freezing_names_what_the_network_lacks():
    x = me.SparseTensor(torch.randn(50, 3), signed_cells(50, 3))
    with pytest.raises(kt.ExportError):
        kt.freeze(layers(me.MinkowskiConvolution(3, 4, 3, dimension=3), me.MinkowskiInstanceNorm(4)).eval(), x)
    frozen = kt.freeze(layers(me.MinkowskiConvolution(3, 4, 3, dimension=3)).eval(), x)
    with pytest.raises(ValueError, match="tensor stride 1"):
        frozen(me.SparseTensor(x.F, x.C * 2, 2))
