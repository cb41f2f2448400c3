"""Layers on voxels without a grid, by definition, and a small U-Net for MinkowskiEngine's and TorchSparse's classes."""

import torch
from dense_layers import convolve, gather, random_cells, scatter
from torch import nn

from kernels_torch import minkowski, torchsparse

MARGIN = 24  # a multiple of every stride, beyond every window


def signed_cells(rows, axes, device="cpu", batches=2):
    """Distinct, in random order, and around 0."""
    cells = random_cells(rows, batches, [(60, 14, 8)[axes - 1]] * axes, device)
    cells[:, 1:] -= (30, 7, 4)[axes - 1]
    return cells


def dense_layer(feats, coords, weight, before, dilation, out_coords, transposed=False):
    """Tap k of `weight`, which is [out, *kernel, in], lies (k - before) * dilation from the output, or the input."""
    coords, out_coords = coords.cpu(), out_coords.cpu()
    both = torch.cat([coords, out_coords])
    corner = torch.cat([both.new_zeros(1), both[:, 1:].amin(0) - MARGIN // 2])
    sizes = (both - corner).amax(0) + 1
    dense = scatter(feats, coords - corner, sizes[0], (sizes[1:] + MARGIN // 2).tolist())
    padding = [steps * size for steps, size in zip(before, dilation, strict=True)]
    return gather(convolve(dense, weight, 1, padding, dilation, transposed), out_coords - corner)


def floors(coords, stride):
    """Sorted."""
    steps = coords.new_tensor([1, *stride])
    return (coords // steps * steps).unique(dim=0)


def by_coordinates(x):
    return {tuple(cell): row for cell, row in zip(x.C.tolist(), x.F.tolist(), strict=True)}


class Minkowski:
    norm, relu, cat = minkowski.MinkowskiBatchNorm, minkowski.MinkowskiReLU, minkowski.cat
    tensor = minkowski.SparseTensor

    @staticmethod
    def conv(*layer, up=False, bias=False):
        kind = minkowski.MinkowskiConvolutionTranspose if up else minkowski.MinkowskiConvolution
        return kind(*layer, bias=bias, dimension=3)


class TorchSparse:
    norm, relu = torchsparse.nn.BatchNorm, torchsparse.nn.ReLU

    @staticmethod
    def conv(*layer, up=False, bias=False):
        return torchsparse.nn.Conv3d(*layer, bias=bias, transposed=up)

    @staticmethod
    def cat(*parts):
        return torchsparse.cat(parts)

    @staticmethod
    def tensor(feats, coords):
        return torchsparse.SparseTensor(feats, coords.roll(-1, 1))


class UNet(nn.Module):
    """Three levels, whose strided layers have this kernel. It returns the finest level and the coarsest."""

    def __init__(self, face, kernel=2):
        super().__init__()

        def unit(*layer, **options):
            return nn.Sequential(face.conv(*layer, **options), face.norm(layer[1]), face.relu(True))

        self.face, self.stem = face, unit(3, 8, 5)
        self.down = nn.ModuleList(unit(8, 8, kernel, 2) for _ in range(2))
        self.block = nn.ModuleList(nn.Sequential(unit(8, 8, 3), face.conv(8, 8, 3, bias=True)) for _ in range(2))
        self.up = nn.ModuleList(unit(8, 8, kernel, 2, up=True) for _ in range(2))
        self.merge = nn.ModuleList([unit(16, 8, 3), face.conv(16, 4, 1, bias=True)])

    def forward(self, x):
        levels = [self.stem(x)]
        for down, block in zip(self.down, self.block, strict=True):
            x = down(levels[-1])
            levels.append(block(x) + x)
        x = coarsest = levels.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(self.face.cat(up(x), levels.pop()))
        return x, coarsest
