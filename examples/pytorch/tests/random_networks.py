"""Seeded networks of every kind of layer, built from any module that has spconv's interface."""

import random

import torch
from dense_layers import random_cells, random_window

BATCHES = 2


def random_layers(sp, seed, device="cpu", dtype=torch.float32, pools=("Max", "Avg")):
    """A list of layers, and an input for it. One seed gives every library the same."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    axes = 1 + seed % 3
    grid = [draw.randint(*{1: (90, 120), 2: (26, 32), 3: (17, 19)}[axes]) for _ in range(axes)]
    coords = random_cells(torch.Size(grid).numel() // 3, BATCHES, grid, device)
    widths = [draw.randint(1, 6)]
    feats = torch.randn(len(coords), widths[0]).to(device, dtype)

    def conv(kind, *window, **options):
        widths.append(draw.choice([1, 3, 4, 8]))
        return getattr(sp, f"{kind}{axes}d")(*widths[-2:], *window, bias=draw.random() < 0.5, **options)

    def submanifold():
        kernel, dilation = ([draw.choice(sizes) for _ in grid] for sizes in ([1, 3, 3, 5], [1, 1, 2]))
        return conv("SubMConv", kernel, dilation=dilation, indice_key=draw.choice([None, f"{len(widths)}"]))

    def window():
        kernel, stride, padding, dilation = random_window(draw.random(), axes)
        return kernel, [2, *stride[1:]], padding, dilation

    down = window()
    layers = [submanifold(), conv("SparseConv", *down, indice_key="down"), submanifold(), conv("SubMConv", 1)]
    layers += [conv("SparseInverseConv", down[0], "down"), submanifold()]
    last = draw.choice(["SparseConv", "SparseConvTranspose", *pools])
    layers.append(getattr(sp, f"Sparse{last}Pool{axes}d")(*window()) if last in pools else conv(last, *window()))
    layers.append(submanifold())
    return [layer.to(device, dtype) for layer in layers], sp.SparseConvTensor(feats, coords, grid, BATCHES)


def small_unet(sp, device="cpu"):
    torch.manual_seed(1)
    return sp.SparseSequential(
        sp.SubMConv3d(4, 16, 3, indice_key="fine"),
        torch.nn.BatchNorm1d(16),
        torch.nn.ReLU(),
        sp.SparseConv3d(16, 16, 3, 2, 1, bias=False, indice_key="down"),
        torch.nn.LeakyReLU(0.2),
        sp.SubMConv3d(16, 16, 3),
        sp.SubMConv3d(16, 16, 3),
        torch.nn.BatchNorm1d(16),
        sp.SparseInverseConv3d(16, 8, 3, "down"),
        sp.SubMConv3d(8, 8, 3, indice_key="fine"),
        sp.SubMConv3d(8, 5, 1),
    ).to(device)


def small_scene(sp, device="cpu", rows=300, seed=0):
    torch.manual_seed(seed)
    return sp.SparseConvTensor(
        torch.randn(rows, 4).to(device), random_cells(rows, BATCHES, (8, 9, 10), device), (8, 9, 10), BATCHES
    )
