"""kernels_torch.spconv beside spconv's own CPU package."""

import inspect

import pytest
import torch
from random_networks import random_layers, small_scene, small_unet

import kernels_torch.spconv as ours

theirs = pytest.importorskip("spconv.pytorch")
their_utils = pytest.importorskip("spconv.pytorch.utils")
pytestmark = pytest.mark.usefixtures("spconv_on_the_cpu")


def in_order(x):
    cells, order = x.indices.cpu().unique(dim=0, return_inverse=True)
    assert len(cells) == len(order)
    return list(x.spatial_shape), cells, x.features.cpu()[order.argsort()]


@pytest.mark.parametrize("seed", range(36))
def test_random_networks_agree_after_every_layer(device, seed):
    """spconv has no average pooling on the CPU."""
    layers, x = random_layers(ours, seed, device, pools=["Max"])
    their_layers, y = random_layers(theirs, seed, pools=["Max"])
    for layer, their_layer in zip(layers, their_layers, strict=True):
        torch.testing.assert_close(layer.state_dict(), their_layer.state_dict(), check_device=False, rtol=1e-6, atol=0)
        with torch.no_grad():
            x, y = layer(x), their_layer(y)
        torch.testing.assert_close(in_order(x), in_order(y))
        if layer.inverse and not their_layer.conv1x1:
            assert torch.equal(x.indices.cpu(), y.indices)
    torch.testing.assert_close(x.dense().cpu(), y.dense())
    torch.testing.assert_close(x.dense(False).cpu(), y.dense(False))


@pytest.mark.parametrize(("source", "target"), [(ours, theirs), (theirs, ours)])
def test_checkpoints_load_in_both_directions(tmp_path, source, target):
    saved, loaded = small_unet(source), small_unet(target)
    with torch.no_grad():
        for param in saved.parameters():
            param.normal_(std=0.1)
        torch.save(saved.state_dict(), tmp_path / "model.pt")
        loaded.load_state_dict(torch.load(tmp_path / "model.pt"))
        results = [model(small_scene(sp)).features for model, sp in [(saved, source), (loaded, target)]]
    torch.testing.assert_close(*results)


def test_every_public_class_takes_the_same_arguments():
    classes = [name for name, value in vars(theirs).items() if getattr(value, "__module__", "").startswith("spconv")]
    assert len(classes) > 35
    for name in set(classes) - {"ConvAlgo"}:
        calls = (getattr(sp, name) for sp in (ours, theirs))
        mine, expected = (inspect.signature(c.__init__ if inspect.isclass(c) else c).parameters.values() for c in calls)
        for one, other in zip(mine, expected, strict=False):
            if one.kind == one.POSITIONAL_OR_KEYWORD:
                assert (name, one.name, one.default) == (name, other.name, other.default)


def test_tables_and_dense_tensors(device):
    def run(sp, device):
        torch.manual_seed(0)
        branches = sp.ConcatTable().add(sp.SubMConv2d(3, 3, 3)).add(sp.SubMConv2d(3, 3, 1))
        model = sp.SparseSequential(branches, sp.AddTable(), branches, sp.JoinTable(), sp.SparseReLU(), sp.ToDense())
        dense = torch.randn(2, 7, 9, 3) * (torch.rand(2, 7, 9, 1) < 0.4)
        with torch.no_grad():
            return model.to(device)(sp.SparseConvTensor.from_dense(dense.to(device))).cpu()

    torch.testing.assert_close(run(ours, device), run(theirs, "cpu"))


@pytest.mark.parametrize(("most_voxels", "most_points"), [(5000, 5), (40, 2)])
@pytest.mark.parametrize("axes", [2, 3])
def test_point_to_voxel(device, axes, most_voxels, most_points):
    low, high = [-1, 0, -0.5][:axes], [2.05, 1.9, 1][:axes]
    arguments = ([0.3, 0.25, 0.5][:axes], low + high, 4, most_voxels, most_points)
    points = torch.randn(3000, 4)
    actual = ours.PointToVoxel(*arguments, device).generate_voxel_with_id(points.to(device))
    expected = their_utils.PointToVoxel(*arguments).generate_voxel_with_id(points)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_device=False)
