"""MinkowskiEngine's layers, against dense convolutions and PyTorch's plain operators."""

import random
from itertools import product

import pytest
import torch
from lattices import Minkowski, UNet, by_coordinates, dense_layer, floors, signed_cells
from support import FLOATS, assert_parity, leaf, operators_of
from torch.func import functional_call
from torch.nn import functional

import kernels_torch.minkowski as me


def ours_first(kernel, sizes):
    """[out, *sizes, in] of [taps, in, out], whose first axis runs fastest."""
    axes = len(sizes)
    return kernel.view(*sizes[::-1], *kernel.shape[-2:]).permute(axes + 1, *range(axes - 1, -1, -1), axes)


def before_of(sizes):
    return [size // 2 if size % 2 else 0 for size in sizes]


def line(cells, values, device="cpu", **options):
    feats = torch.tensor(values, dtype=torch.float64, device=device)[:, None]
    return me.SparseTensor(feats, torch.tensor([[0, cell] for cell in cells], device=device), **options)


@pytest.mark.parametrize("kind", ["strided", "expanding", "transposed", "generative"])
@pytest.mark.parametrize("seed", range(6))
def test_a_convolution_is_the_dense_one_on_its_voxels(device, kind, seed):
    draw, axes, own = random.Random(seed).randint, seed % 3 + 1, seed // 3 + 1
    sizes, stride, dilation = ([draw(low, high) for _ in range(axes)] for low, high in ((2, 4), (1, 3), (1, 2)))
    cells = signed_cells(50, axes, device) * torch.tensor([1, *[own] * axes], device=device)
    coarse, steps = [own * size for size in stride], [own * size for size in dilation]
    transposed, before = kind in ("transposed", "generative"), before_of(sizes)
    coords = floors(cells, coarse) if transposed else cells
    taps = [[(k - b) * step for k in range(size)] for size, b, step in zip(sizes, before, steps, strict=True)]
    offsets = cells.new_tensor([(0, *tap) for tap in product(*taps)])
    reached = (coords[:, None] + offsets).flatten(0, 1).unique(dim=0)
    expected = {
        "strided": floors(cells, coarse) if max(stride) > 1 else cells,
        "expanding": reached[(reached[:, 1:] % cells.new_tensor(coarse)).eq(0).all(1)],
        "transposed": cells,
        "generative": reached,
    }[kind]
    if kind == "transposed" and max(stride) == 1:
        coords = cells
    kinds = {"transposed": me.MinkowskiConvolutionTranspose, "generative": me.MinkowskiGenerativeConvolutionTranspose}
    options = {"expand_coordinates": True} if kind == "expanding" else {}
    layer = kinds.get(kind, me.MinkowskiConvolution)(3, 5, sizes, stride, dilation, True, dimension=axes, **options)

    def ours(feats, kernel, bias):
        if kind == "transposed":
            manager = me.CoordinateManager(axes)
            x = me.SparseTensor(feats, None, 1, manager.stride(manager.insert_and_map(cells, own)[0], stride), manager)
        else:
            x = me.SparseTensor(feats, coords, coarse if transposed else own)
        out = functional_call(layer, {"kernel": kernel, "bias": bias}, x)
        assert (out.C.tolist(), out.tensor_stride) == (expected.tolist(), [own] * axes if transposed else coarse)
        return out.F

    def theirs(feats, kernel, bias):
        return dense_layer(feats, coords, ours_first(kernel, sizes), before, steps, expected, transposed) + bias

    shapes = ((len(coords), 3), layer.kernel.shape, (1, 5))
    assert_parity(ours, theirs, [leaf(*shape, device=device) for shape in shapes])


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_channelwise_convolution_in_every_type(device, dtype):
    coords, layer = signed_cells(200, 3, device), me.MinkowskiChannelwiseConvolution(8, 3, dimension=3)
    assert_parity(
        lambda feats, kernel: functional_call(layer, {"kernel": kernel}, me.SparseTensor(feats, coords)).F,
        lambda feats, kernel: dense_layer(
            feats, coords, ours_first(kernel.diag_embed(), [3] * 3), [1] * 3, [1] * 3, coords
        ),
        [leaf(rows, 8, device=device, dtype=dtype) for rows in (200, 27)],
    )


def test_a_cross_has_its_centre_and_then_each_arm(device):
    window = me.KernelGenerator(3, region_type=me.RegionType.HYPER_CROSS, dimension=2)
    layer = me.MinkowskiConvolution(1, 5, kernel_generator=window, dimension=2).to(device)
    layer.kernel.data = torch.eye(5, device=device)[:, None]
    coords = torch.tensor([(0, x, y) for x, y in product((-1, 0, 1), repeat=2)], device=device)
    out = layer(me.SparseTensor((10.0 * coords[:, 1:2] + coords[:, 2:] + 100), coords))
    assert by_coordinates(out)[0, 0, 0] == [100, 110, 90, 101, 99]


def test_one_tap_at_a_stride_reads_only_the_corner(device):
    layer = me.MinkowskiConvolution(1, 1, 1, 2, dimension=2).to(device)
    layer.kernel.data.fill_(2)
    x = me.SparseTensor(
        torch.tensor([[1.0], [2], [3]]), torch.tensor([[0, -3, 0], [0, 2, 2], [0, 3, 2]]), device=device
    )
    assert layer.kernel.shape == (1, 1, 1)
    assert by_coordinates(layer(x)) == {(0, -4, 0): [0], (0, 2, 2): [4]}


def test_a_convolution_onto_given_coordinates(device):
    layer = me.MinkowskiConvolution(1, 1, 3, dimension=1).to(device, torch.float64)
    layer.kernel.data = torch.tensor([1.0, 10, 100], dtype=torch.float64, device=device).view(3, 1, 1)
    out = layer(line([0, 1], [1, 2], device), torch.tensor([[0, 7], [0, 2], [0, 0]], device=device))
    assert by_coordinates(out) == {(0, 7): [0], (0, 2): [2], (0, 0): [210]}


@pytest.mark.parametrize(
    ("kind", "window", "expected"),
    [
        (me.MinkowskiMaxPooling, (2, 2), {-4: -1, -2: -2, 0: 8}),
        (me.MinkowskiAvgPooling, (2, 2), {-4: -1, -2: -2, 0: 6}),
        (me.MinkowskiSumPooling, (3, 3), {-3: -3, 0: 12}),
        (me.MinkowskiSumPooling, (3, 2), {-4: -1, -2: -3, 0: 10}),
        (me.MinkowskiAvgPooling, (3, 1), {-3: -1, -1: 1, 0: 10 / 3, 1: 6}),
        (
            me.MinkowskiMaxPooling,
            (1, 2),
            {-4: torch.finfo(torch.float64).min, -2: torch.finfo(torch.float64).min, 0: 4},
        ),
    ],
)
def test_pooling(device, kind, window, expected):
    out = kind(*window, dimension=1)(line([-3, -1, 0, 1], [-1, -2, 4, 8], device))
    assert by_coordinates(out) == {(0, cell): [pytest.approx(value)] for cell, value in expected.items()}


def test_transposed_layers_return_to_the_finer_rows_even_after_pruning(device):
    x = line([1, -3, 0, -1], [1, 2, 4, 8], device)
    coarse = me.MinkowskiSumPooling(2, 2, dimension=1)(x)
    out = me.MinkowskiPoolingTranspose(2, 2, dimension=1)(me.MinkowskiPruning()(coarse, coarse.C[:, 1] != -2))
    assert out.coordinate_map_key == x.coordinate_map_key
    assert out.F[:, 0].tolist() == [5, 2, 5, 0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_layers_over_samples_with_a_gap_in_their_numbers(device, dtype):
    coords = signed_cells(150, 3, device, batches=3) * torch.tensor([2, 1, 1, 1], device=device)
    samples = [coords[:, 0].cpu() == batch for batch in (0, 2, 4)]
    pools = [
        kind() for kind in (me.MinkowskiGlobalSumPooling, me.MinkowskiGlobalAvgPooling, me.MinkowskiGlobalMaxPooling)
    ]

    def ours(feats, weight, bias):
        x = me.SparseTensor(feats, coords)
        pooled = [pool(x) for pool in pools]
        assert pooled[0].C.tolist() == [[batch, 0, 0, 0] for batch in (0, 2, 4)]
        assert pooled[0].tensor_stride == [0] * 3
        normalised = functional_call(me.MinkowskiInstanceNorm(4), {"weight": weight, "bias": bias}, x)
        return [each.F for each in (*pooled, me.MinkowskiBroadcastMultiplication()(x, pooled[2]), normalised)]

    def theirs(feats, weight, bias):
        kinds = (torch.sum, torch.mean, torch.amax, lambda rows, _: rows.var(0, correction=0))
        *pooled, variance = (torch.stack([kind(feats[rows], 0) for rows in samples]) for kind in kinds)
        own = coords[:, 0].cpu() // 2
        return [
            *pooled,
            feats * pooled[2][own],
            (feats - pooled[1][own]) / (variance[own] + 1e-8).sqrt() * weight + bias,
        ]

    assert_parity(ours, theirs, [leaf(rows, 4, device=device, dtype=dtype) for rows in (150, 1, 1)])


def test_interpolation_counts_absent_corners_as_zero(device):
    cells = signed_cells(300, 3, device)
    coords = cells * torch.tensor([1, 2, 2, 2], device=device)
    points = torch.cat([torch.arange(80)[:, None] % 2, torch.rand(80, 3) * 20 - 10], 1).double()

    def theirs(feats):
        distances = (points[:, None] - coords.cpu()).abs() / torch.tensor([1, 2, 2, 2])
        return functional.relu(1 - distances).prod(2) @ feats

    assert_parity(
        lambda feats: me.SparseTensor(feats, coords, 2).features_at_coordinates(points.to(device)),
        theirs,
        [leaf(300, 5, device=device)],
    )


def test_pruning_passes_gradients_to_the_rows_that_it_keeps(device):
    coords, keep = signed_cells(90, 2, device), torch.rand(90) < 0.5
    assert_parity(
        lambda feats: me.MinkowskiPruning()(me.SparseTensor(feats, coords), keep).F,
        lambda feats: feats[keep],
        [leaf(90, 3, device=device)],
    )
    x = me.SparseTensor(torch.ones(90, 3, device=device), coords)
    assert me.MinkowskiPruning()(x, keep).C.tolist() == coords[keep].tolist()
    nothing = me.MinkowskiPruning()(x, keep & False)
    assert me.MinkowskiGenerativeConvolutionTranspose(3, 2, 2, dimension=2).to(device)(nothing).F.shape == (0, 2)


def test_a_seed_gives_minkowski_engines_weights_under_its_names():
    torch.manual_seed(1)
    layers = [
        me.MinkowskiConvolution(1, 1, 2, bias=True, dimension=1),
        me.MinkowskiConvolutionTranspose(1, 2, 1, dimension=1),
    ]
    state = torch.nn.Sequential(
        *layers, me.MinkowskiBatchNorm(2), me.MinkowskiLinear(2, 2), me.MinkowskiPReLU()
    ).state_dict()
    values = torch.cat([state[name].flatten() for name in ("0.kernel", "0.bias", "1.kernel")])
    assert values.tolist() == pytest.approx([0.3643, -0.3121, -0.1371, 0.3319, -0.6657], abs=1e-4)
    assert {"2.bn.running_mean", "3.linear.weight", "4.module.weight"} < set(state)


def test_a_network_builds_each_map_once_and_repeats_its_bits(device):
    model, coords, feats = UNet(Minkowski).to(device), signed_cells(400, 3, device), torch.randn(400, 3, device=device)

    def step():
        model.zero_grad()
        with torch.autocast(device.type, torch.bfloat16):
            out = model(me.SparseTensor(feats, coords))[0].F
        out.float().square().sum().backward()
        return out, model.stem[0].kernel.grad

    calls = operators_of(step)
    assert (calls["strided_map"], calls["map_onto"], step()[0].dtype) == (2, 0, torch.bfloat16)
    torch.testing.assert_close(step(), step(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (NotImplementedError, "4 dimensions", lambda: me.MinkowskiConvolution(1, 1, 3, dimension=4)),
        (NotImplementedError, "4 dimensions", lambda: me.SparseTensor(torch.ones(1, 1), torch.ones(1, 5))),
        (NotImplementedError, "CUSTOM", lambda: me.KernelGenerator(3, region_type=me.RegionType.CUSTOM, dimension=2)),
        (AttributeError, "does not provide spmm", lambda: me.spmm),
        (ValueError, "must divide", lambda: me.MinkowskiConvolutionTranspose(1, 1, 2, 2, dimension=1)(line([0], [1]))),
        (ValueError, "must have 2 channels", lambda: me.MinkowskiConvolution(2, 1, 3, dimension=1)(line([0], [1]))),
        (ValueError, "must have 2 axes", lambda: me.MinkowskiMaxPooling(3, dimension=2)(line([0], [1]))),
        (ValueError, "multiples", lambda: me.MinkowskiSumPooling(2, 2, dimension=1)(line([1], [1], tensor_stride=2))),
        (NotImplementedError, "finest", lambda: me.MinkowskiSumPooling(2, 2, dimension=1)(x := line([0], [1])) + x),
        (ValueError, "one coordinate manager", lambda: line([0], [1]) + line([0], [1])),
        (ValueError, "int32", lambda: me.SparseTensor(torch.ones(1, 1), torch.tensor([[0, float("nan")]]))),
        (ValueError, "int32", lambda: line([2**31], [1])),
    ],
)
def test_bad_input_is_named(error, message, call):
    with pytest.raises(error, match=message):
        call()
