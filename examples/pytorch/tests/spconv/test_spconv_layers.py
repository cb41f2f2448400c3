"""What the layers of kernels_torch.spconv compute, and what they refuse."""

import re
from enum import Enum

import dense_layers
import pytest
import torch
from random_networks import BATCHES, random_layers, small_scene, small_unet
from support import assert_near, operators_of

import kernels_torch as kt
import kernels_torch.spconv as sp


@pytest.mark.parametrize("seed", range(24))
def test_random_networks_have_the_gradients_of_dense_ones(device, seed):
    (layers, x), (exact_layers, exact) = (random_layers(sp, seed, where, torch.float64) for where in (device, "cpu"))
    model, exact_model = sp.SparseSequential(*layers), torch.nn.ModuleList(exact_layers)
    feats, exact_feats = x.features.requires_grad_(), exact.features.requires_grad_()
    dense, mask = (
        dense_layers.scatter(values, x.indices, BATCHES, x.spatial_shape)
        for values in (exact_feats, torch.ones_like(exact_feats[:, :1]))
    )
    pairs = {}
    for layer in exact_layers:
        dense, mask = dense_layers.forward(layer, dense, mask, pairs)
    out = model(x)
    slopes = torch.randn_like(dense)
    actual = torch.autograd.grad(out.dense(), [feats, *model.parameters()], slopes.to(device))
    expected = torch.autograd.grad(dense, [exact_feats, *exact_model.parameters()], slopes)
    assert sorted(out.indices.tolist()) == mask[:, 0].nonzero().tolist()
    for one, other in zip([out.dense(), *actual], [dense, *expected], strict=True):
        assert_near(one, other)


def test_a_repeated_row_gets_its_first_rows_result_and_exact_gradients(device):
    x = small_scene(sp, device, rows=12)
    model = sp.SparseSequential(
        sp.SubMConv3d(4, 2, 5), sp.SparseConv3d(2, 2, 3, 2, indice_key="a"), sp.SparseInverseConv3d(2, 2, 3, "a")
    ).to(device, torch.float64)
    coords, feats = (tensor.repeat(2, 1) for tensor in (x.indices // 2, x.features.double()))

    def run(feats):
        x = sp.SparseConvTensor(feats, coords, (8, 9, 10), BATCHES)
        return model[0](x).features, model(x).features

    for out in run(feats):
        torch.testing.assert_close(out[:12], out[12:])
    assert torch.autograd.gradcheck(run, torch.randn_like(feats, requires_grad=True))


def grouped_layers(groups, channels):
    """A layer of every kind, and for each an ungrouped one whose weights are zero between the groups."""
    pairs = []
    for kind, kernel, options in [
        (sp.SubMConv3d, 3, {}),
        (sp.SparseConv3d, 3, {"stride": 2, "indice_key": "down"}),
        (sp.SubMConv3d, 1, {}),
        (sp.SparseInverseConv3d, 3, {"indice_key": "down"}),
        (sp.SparseConvTranspose3d, 2, {"stride": 2}),
    ]:
        grouped, full = (kind(channels, channels, kernel, groups=count, **options).double() for count in (groups, 1))
        pairs.append((grouped, full))
        assert grouped.weight.shape == (channels, kernel, kernel, kernel, channels // groups)
    return pairs


@pytest.mark.parametrize("groups", [2, 6])
@pytest.mark.parametrize("repeats", [False, True])
def test_groups_are_the_full_layer_with_zeros(device, groups, repeats):
    pairs = grouped_layers(groups, 6)
    grouped, full = (sp.SparseSequential(*layers).to(device) for layers in zip(*pairs, strict=True))
    inside = torch.eye(groups, device=device).repeat_interleave(6 // groups, 0).repeat_interleave(6 // groups, 1)
    parameters = {}
    for name, value in grouped.named_parameters():
        if name.endswith("weight"):
            value = value.repeat(1, 1, 1, 1, groups) * inside[:, None, None, None]
        parameters[name] = value.transpose(0, 4) if name == "2.weight" else value  # one tap is stored as [in, out]
    x = small_scene(sp, device, rows=80)
    feats = torch.randn(80, 6, device=device, dtype=torch.float64, requires_grad=True)
    x = sp.SparseConvTensor(feats, x.indices // 2 if repeats else x.indices, x.spatial_shape, BATCHES)
    found, expected = grouped(x).features, torch.func.functional_call(full, parameters, x).features
    slopes, inputs = torch.randn_like(found), [feats, *grouped.parameters()]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(out, inputs, slopes) for out in (found, expected)))


def test_a_submanifold_pool_reads_its_neighbours(device):
    feats, indices = torch.tensor([[1.0], [5.0], [3.0]]), torch.tensor([[0, 0], [0, 3], [0, 1]])
    x = sp.SparseConvTensor(feats.to(device), indices.to(device), [4], 1)
    assert sp.pool.SparseAvgPool(1, 3, subm=True)(x).features.flatten().tolist() == [2, 5, 2]


def test_no_rows_in_or_out(device):
    model = small_unet(sp, device)
    out = model(small_scene(sp, device, rows=0))
    assert out.features.shape == (0, 5)
    out.dense().sum().backward()
    assert model[0].weight.grad.eq(0).all()
    odd = sp.SparseConvTensor(torch.ones(1, 2, device=device), torch.tensor([[0, 2]], device=device), [5], 1)
    down, up = sp.SparseConv1d(2, 3, 2, 3, indice_key="a").to(device), sp.SparseInverseConv1d(3, 2, 2, "a").to(device)
    assert down(odd).features.shape == (0, 3)
    assert torch.equal(up(down(odd)).features[0], up.bias)
    nothing = sp.SparseConvTensor(odd.features[:0], odd.indices[:0], [5], 0)
    assert down(nothing).dense().shape == (0, 3, 2)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_layers_follow_autocast(device, dtype, training):
    model, x = small_unet(sp, device).train(training), small_scene(sp, device)
    expected = model(x).features
    with torch.autocast(device.type, dtype), torch.set_grad_enabled(training):
        assert model[0](x).features.dtype == dtype
        out = model(x).features
    assert out.dtype == dtype
    assert torch.dist(out, expected) < 3 * torch.finfo(dtype).eps * expected.norm()
    if training:
        actual, exact = (torch.autograd.grad(y.float().square().sum(), model[0].weight)[0] for y in (out, expected))
        assert torch.dist(actual, exact) < 0.2 * exact.norm()


def test_float_uses_tf32_only_if_the_constant_says(cuda, monkeypatch):
    layer = sp.SubMConv1d(32, 32, 3, bias=False).to(cuda).requires_grad_(False)
    layer.weight.fill_(1)
    x = sp.SparseConvTensor(torch.full((1, 32), 1 + 2**-14, device=cuda), torch.zeros(1, 2).int().to(cuda), [1], 1)
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    assert layer(x).features.eq(32 + 2**-9).all()
    monkeypatch.setattr(sp.constants, "SPCONV_ALLOW_TF32", True)
    assert layer(x).features.eq(32).all()


def test_pooling_of_negative_values(device):
    feats = torch.tensor([[-3.0], [5.0], [-1.0]], device=device, requires_grad=True)
    x = sp.SparseConvTensor(feats, torch.tensor([[0, 0], [2, 3], [0, 1]], device=device), [4], 3)
    pools = [sp.SparseMaxPool1d(2), sp.SparseAvgPool1d(2)]
    outs = [pool(x).features for pool in pools] + [sp.SparseGlobalMaxPool()(x), sp.SparseGlobalAvgPool()(x)]
    assert [out.flatten().tolist() for out in outs] == [[0, 5], [-2, 5], [-1, 0, 5], [-2, 0, 5]]
    slopes = [torch.autograd.grad(out.sum(), feats)[0].flatten().tolist() for out in outs]
    assert slopes == [[0, 1, 0], [0.5, 1, 0.5], [0, 1, 1], [0.5, 1, 0.5]]


@pytest.mark.parametrize("subm", [False, True])
def test_max_pooling_gives_every_tie_the_gradient_and_global_pooling_the_first(device, subm):
    feats = torch.tensor([[2.0, 0], [2, 0], [1, -1], [2, 0]], device=device, requires_grad=True)
    x = sp.SparseConvTensor(feats, torch.tensor([[0, 0], [0, 1], [0, 2], [0, 3]], device=device), [4], 1)
    pool = sp.pool.SparseMaxPool(1, 3, subm=True) if subm else sp.SparseMaxPool1d(2)
    slopes = [
        torch.autograd.grad(out.sum(), feats)[0].T.tolist() for out in (pool(x).features, sp.SparseGlobalMaxPool()(x))
    ]
    assert slopes == [[[2, 3, 0, 2] if subm else [1, 1, 0, 1]] * 2, [[1, 0, 0, 0]] * 2]


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("name", ["None_", "ReLU", "LeakyReLU", "Sigmoid"])
def test_act_type_is_applied_whenever_it_is_set(device, name, kernel):
    function = {"None_": torch.clone, "ReLU": torch.relu, "Sigmoid": torch.sigmoid}.get(name, torch.nn.LeakyReLU(0.3))
    model = sp.SparseSequential(sp.SubMConv3d(4, 4, kernel), torch.nn.BatchNorm1d(4, eps=3)).to(device).eval()
    x = small_scene(sp, device)
    with torch.no_grad():
        sums = model[0](x).features
        model[0].act_type, model[0].act_alpha = Enum("Activation", [name])[name], 0.3
        torch.testing.assert_close(model[0](x, x).features, function(sums + x.features))
        for run in [model] if name == "Sigmoid" else [model, kt.freeze(model, x)]:
            torch.testing.assert_close(run(x).features, function(sums) / 2)
    model[0].act_type = "relu"
    with pytest.raises(ValueError, match="act_type must be"):
        model(x)


def test_a_sum_over_different_cells(device):
    x, y = (small_scene(sp, device, rows, seed) for rows, seed in [(200, 1), (300, 2)])
    torch.testing.assert_close(sp.tables.AddTableMisaligned()([x, y]).dense(), x.dense() + y.dense())
    assert sp.functional.sparse_add(y.select_by_index(torch.arange(9)), y).indices is y.indices


def test_each_layer_is_one_call(device):
    model, x = small_unet(sp, device), small_scene(sp, device)
    expected = {
        "hold_level": 1,
        "submanifold_map": 2,
        "strided_map": 1,
        "inverse_map": 1,
        "sparse_conv": 6,
        "sparse_conv_backward": 6,
    }
    assert operators_of(lambda: model(x).features.sum().backward()) == expected | {"compare_coords": 1}


def test_indices_may_be_edited_before_the_backward_pass(device):
    def gradient(edits):
        model, x = small_unet(sp, device), small_scene(sp, device)
        coarse = model[3](model[0](x))
        loss = model(x).dense().square().sum() + coarse.dense().square().sum()
        if edits:
            x.indices[:, 1:] *= 2
            coarse.indices[:, 1:] *= 4
        return torch.autograd.grad(loss, model[0].weight)

    torch.testing.assert_close(gradient(True), gradient(False), rtol=0, atol=0)


def test_the_forms_that_a_tensor_takes(device):
    x, layer = small_scene(sp, device), sp.SparseConv3d(4, 4, 2, 2).to(device)
    shape = torch.tensor(x.spatial_shape)
    for given in (shape, shape.numpy(), list(shape.to(device)), torch.Size(x.spatial_shape)):
        y = sp.SparseConvTensor(x.features.T.contiguous().T, x.indices.long(), given, shape[0] // 4)
        assert torch.equal(layer(y).dense(), layer(x).dense())
    labels = x.replace_feature(torch.arange(300, device=device)[:, None] - 2**40)
    assert torch.equal(dense_layers.gather(labels.dense().cpu(), x.indices), labels.features.cpu())


KEYED = sp.SubMConv3d(4, 4, 3, indice_key="a")
STRIDED = sp.SparseConv3d(4, 4, 2, 2, indice_key="a")


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ([sp.SubMConv2d(4, 4, 3)], "must have 2 axes"),
        ([sp.SparseMaxPool1d(2)], "must have 1 axes"),
        ([sp.SubMConv3d(5, 4, 3)], "must have 5 channels, but has 4"),
        ([sp.SparseConv3d(5, 4, 1)], "must have 5 channels, but has 4"),
        ([sp.SparseConv3d(4, 4, 9)], "does not fit the spatial_shape [8, 9, 10]"),
        ([KEYED, sp.SubMConv3d(4, 4, 5, indice_key="a")], "in use for the kernel_size [3, 3, 3]"),
        ([KEYED, sp.SubMConv3d(4, 4, 3, dilation=2, indice_key="a")], "in use for the dilation"),
        ([KEYED, sp.SparseConv3d(4, 4, 2, 2), sp.SubMConv3d(4, 4, 3, indice_key="a")], "is for 300 rows"),
        ([KEYED, sp.SparseConv3d(4, 4, 3, indice_key="a")], "already in use"),
        ([KEYED, sp.SparseInverseConv3d(4, 4, 3, "a")], "has no inverse"),
        ([STRIDED, sp.SparseInverseConv3d(4, 4, 2, "b")], "no strided layer has left its indice_key"),
        ([STRIDED, sp.SparseInverseConv3d(4, 4, 3, "a")], "in use for the kernel_size [2, 2, 2]"),
        ([sp.ToDense(), sp.SubMConv3d(4, 4, 3)], "must be a SparseConvTensor, but is Tensor"),
    ],
)
def test_an_error_names_the_layer_and_the_cause(layers, cause):
    model = sp.SparseSequential(*layers)
    sp.assign_name_for_sparse_modules(torch.nn.ModuleDict({"encoder": model}))
    name = rf"encoder\.{len(layers) - 1} {type(layers[-1]).__name__}\(.*\): .*"
    with pytest.raises((ValueError, TypeError), match=name + re.escape(cause)):
        model(small_scene(sp))


def test_what_cannot_be_built_says_why():
    for build, message in [
        (lambda: sp.SubMConv4d(4, 4, 3), "SubMConv4d: 4 dimensions are not supported"),
        (lambda: sp.SparseMaxPool4d(2), "SparseMaxPool4d: 4 dimensions are not supported"),
        (lambda: sp.SubMConv3d(4, 4, 2), "must be odd"),
        (lambda: sp.SparseConv3d(4, 4, (3, 3)), "kernel_size must be 3 sizes"),
        (lambda: sp.SparseConv3d(4, 6, 3, groups=4), "groups must divide 4 and 6"),
        (lambda: sp.SparseConvTensor(torch.ones(2, 4), torch.ones(2, 3), [4, 4, 4], 1), r"indices must be \[rows, 4\]"),
    ]:
        with pytest.raises((ValueError, NotImplementedError), match=message):
            build()
