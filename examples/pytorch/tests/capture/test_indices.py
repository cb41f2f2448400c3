"""Models that compute with their indices: they read their sizes, join and merge rows, or pool each batch."""

import random
from contextlib import suppress

import pytest
import torch
from compiled_models import Pair, Wrapped
from frozen_networks import assert_agree, scene
from torch import nn

import kernels_torch as kt
import kernels_torch.spconv as sp


def layers():
    def stage(stride):
        return sp.SparseSequential(sp.SparseConv3d(4, 4, 3, stride, 1), nn.BatchNorm1d(4), sp.SubMConv3d(4, 4, 3))

    return nn.ModuleDict(
        {
            "fine": stage(1),
            "coarse": stage(2),
            "halving": sp.SparseConv3d(4, 4, 2, 2, indice_key="down"),
            "back": sp.SparseInverseConv3d(4, 4, 2, "down"),
            "flat": sp.SparseSequential(sp.SparseConv2d(4, 4, 3, 1, 1), sp.SubMConv2d(4, 4, 3)),
            "gate": nn.Sequential(nn.Linear(4, 4), nn.Sigmoid()),
            "max": sp.SparseGlobalMaxPool(),
            "mean": sp.SparseGlobalAvgPool(),
        }
    )


def merged(features, indices, grid, batches):
    cells, inverse = torch.unique(indices, dim=0, return_inverse=True)
    sums = features.new_zeros((cells.shape[0], features.shape[1]))
    sums.index_add_(0, inverse, features)
    return sp.SparseConvTensor(sums, cells.int(), grid, batches)


def birds_eye(m, x):
    fine = m.fine(x)
    coarse = m.coarse(fine)
    coarse.indices[:, 1:] *= 2
    joined = fine.replace_feature(torch.cat([fine.features, coarse.features]))
    joined.indices = torch.cat([fine.indices, coarse.indices])
    return m.flat(merged(joined.features, joined.indices[:, [0, 2, 3]], x.spatial_shape[1:], x.batch_size)), joined


def scaled_and_turned(m, x):
    y = m.coarse(m.fine(x))
    indices = torch.stack([y.indices[:, 0], y.indices[:, 3] * 3, y.indices[:, 1]], 1)
    return m.flat(merged(y.features, indices, [3 * y.spatial_shape[2], y.spatial_shape[0]], y.batch_size)).dense()


def excited(m, x):
    fine = m.fine(x)
    y = m.coarse(fine)
    gates = m.gate(m.max(fine) + m.mean(y))
    return y.features * gates[y.indices[:, 0].long()] + gates.index_select(0, y.indices[:, 0]), gates


@pytest.mark.parametrize("forward", [birds_eye, scaled_and_turned, excited])
def test_rows_are_regrouped_natively(device, forward, capsys):
    model = Wrapped(layers(), forward).to(device, torch.float64)
    pair, x = Pair(model), scene(120, (8, 9, 10), 2, 4, device, torch.float64)
    other = scene(90, (11, 7, 12), 3, 4, device, torch.float64)
    pair.agree(x)
    pair.agree(other)
    assert pair.parts_run == 2
    kt.explain(pair.eager, x)
    assert "PyTorch" not in capsys.readouterr().out
    assert_agree(kt.freeze(model.eval(), x), model, other)


def shifted(m, x):
    y = m.coarse(m.fine(x))
    view = y.indices.T  # an edit through it is not followed
    view[1] //= 2
    return m.flat(merged(y.features, y.indices[:, [0, 1, 2]], y.spatial_shape[:2], y.batch_size))


def with_its_edit(m, x):
    y = m.coarse(m.fine(x))
    y.indices[:, 1:] *= 2
    return m.flat(merged(y.features, y.indices[:, :3], [2 * size for size in y.spatial_shape[:2]], y.batch_size)), y


def on_another_grid(m, x):
    y = m.coarse(m.fine(x))
    return m.flat(merged(y.features, y.indices[:, :3], [size + 2 for size in y.spatial_shape[:2]], y.batch_size))


def by_another_column(m, x):
    y = m.coarse(m.fine(x))
    return y.features * m.mean(y)[y.indices[:, 1].long() % 2] + m.max(y)[y.indices[:, 0].flip(0)]


@pytest.mark.parametrize("forward", [shifted, with_its_edit, on_another_grid, by_another_column])
def test_other_arithmetic_compiles_to_the_same_and_is_not_exported(device, forward):
    model, x = Wrapped(layers(), forward).to(device, torch.float64), scene(120, (8, 9, 10), 2, 4, device, torch.float64)
    Pair(model).agree(x)
    with pytest.raises(kt.ExportError):
        kt.freeze(model.eval(), x)


def assigned(at):
    at[:, 1] = at[:, 2]
    return at


def doubled_through(view_of):
    def edit(at):
        view_of(at).mul_(2)
        return at

    return edit


EDITS = [
    assigned,
    *map(doubled_through, [lambda at: at[:, 2], lambda at: at.int()[..., 1:], lambda at: at.contiguous()[:, 3:]]),
    *map(
        doubled_through,
        [lambda at: at.T[1], lambda at: at[:, [1, 2]], lambda at: at.clone(), lambda at: at.narrow(1, 1, 1)],
    ),
    lambda at: at.long(),
    lambda at: at.flip(0),
    lambda at: at[:, [0, 3, 1, 2]],
    lambda at: torch.cat([at[:, :1], 3 * at[:, 1:]], 1),
    lambda at: torch.cat([at[:, :1], at[:, 1:] + 1], -1),
    lambda at: torch.stack([at[:, 0], at[:, 1] * at[:, 1], at[:, 2] + at[:, 3], at[:, 3]], 1),
]


@pytest.mark.parametrize("seed", range(6))
def test_random_arithmetic_on_indices_gives_the_eager_result(seed):
    draw = random.Random(seed)
    edits, columns = [draw.choices(EDITS, k=draw.randint(0, 2)) for _ in range(3)], [0, *draw.sample([1, 2, 3], 2)]

    def edited(at, which):
        for edit in edits[which]:
            at = edit(at)
        return at

    def forward(m, x):
        fine = m.fine(x)
        coarse = m.coarse(fine)
        indices = edited(torch.cat([edited(fine.indices, 0), edited(coarse.indices, 1)]), 2)[:, columns]
        grid = [x.spatial_shape[column - 1] for column in columns[1:]]
        return m.flat[1](merged(torch.cat([fine.features, coarse.features]), indices, grid, x.batch_size))

    model, x = Wrapped(layers(), forward).double(), scene(60, (3, 4, 3), 2, 4, "cpu", torch.float64)
    x.spatial_shape = [60, 70, 80]
    Pair(model).agree(x)
    with suppress(kt.ExportError):
        assert_agree(kt.freeze(model.eval(), x), model, x)


def sorted_scene(rows, extent, batches, device):
    x = scene(rows, extent, batches, 4, device)
    return sp.SparseConvTensor(x.features, x.indices[x.indices[:, 0].argsort()], [50] * 3, 9)


def from_the_largest(m, x):
    y = sp.SparseConvTensor(x.features, x.indices, x.indices.max(0)[0][1:] + 1, int(x.indices[-1, 0]) + 1)
    return m.back(m.halving(y)), m.coarse(y)


def from_offsets(m, x, offsets=None):
    offsets, cells = x.indices[:, 0].bincount().cumsum(0) if offsets is None else offsets, x.indices[:, 1:].long()
    counts = torch.diff(offsets, prepend=torch.tensor([0], device=cells.device))
    batch = torch.arange(len(counts), device=cells.device).repeat_interleave(counts)
    indices = torch.cat([batch.unsqueeze(-1), cells], dim=1).int()
    y = sp.SparseConvTensor(x.features, indices, (cells.amax(0) + 3).tolist(), batch[-1].tolist() + 1)
    return m.halving(y).dense(), m.mean(y)


@pytest.mark.parametrize("forward", [from_the_largest, from_offsets])
def test_sizes_that_are_read_from_the_indices(device, forward, tmp_path):
    model = Wrapped(layers(), forward).to(device).eval()
    kt.export_network(model, sorted_scene(100, (8, 9, 10), 2, device), tmp_path / "model.safetensors")
    frozen = kt.load_network(tmp_path / "model.safetensors", device)
    for extent, batches in [((7, 8, 5), 1), ((13, 6, 12), 3), ((5, 5, 6), 2)]:
        x = sorted_scene(100, extent, batches, device)
        assert_agree(frozen, model, x)
    with pytest.raises(ValueError, match="must be sorted by batch"):
        frozen(sp.SparseConvTensor(x.features, x.indices.flip(0), x.spatial_shape, x.batch_size))


def test_one_offset_is_one_batch():
    model = Wrapped(layers(), lambda m, x: from_offsets(m, x, torch.tensor([len(x.features)]))).eval()
    frozen = kt.freeze(model, scene(100, (8, 9, 10), 1, 4, "cpu"))
    assert_agree(frozen, model, scene(60, (5, 12, 7), 1, 4, "cpu"))
    with pytest.raises(kt.ExportError, match="all rows in one batch"):
        kt.freeze(model, scene(100, (8, 9, 10), 2, 4, "cpu"))


@pytest.mark.parametrize(
    "grid",
    [
        lambda at: at.amax(0)[1:] * 2,
        lambda at: at.amax(0)[[2, 1, 3]] + 1,
        lambda at: at[-1, 1:] + 9,
        lambda at: at.amax(0)[1:],
    ],
)
def test_other_sizes_from_the_indices_are_refused(grid):
    def forward(m, x):
        return m.halving(sp.SparseConvTensor(x.features, x.indices, grid(x.indices), x.batch_size))

    with pytest.raises(kt.ExportError, match="its grid"):
        kt.freeze(Wrapped(layers(), forward).eval(), sorted_scene(100, (8, 9, 10), 2, "cpu"))
