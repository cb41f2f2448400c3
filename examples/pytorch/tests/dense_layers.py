"""Sparse layers of one to three axes, by definition: PyTorch's dense operators, and a mask of the active cells."""

import random

import torch
from torch.nn import functional


def random_cells(rows, batches, grid, device="cpu"):
    """Distinct, and in random order."""
    cells = torch.randperm(batches * torch.Size(grid).numel())[:rows]
    return torch.stack(torch.unravel_index(cells, (batches, *grid)), 1).to(device, torch.int32)


def random_window(seed, axes):
    """A kernel, a stride, a padding and a dilation."""
    draw = random.Random(seed).randint
    kernel = [draw(1, 3) for _ in range(axes)]
    return kernel, [draw(1, 3) for _ in kernel], [draw(0, size // 2) for size in kernel], [draw(1, 2) for _ in kernel]


def scatter(feats, coords, batches, grid):
    dense = feats.new_zeros(batches, *grid, feats.shape[1])
    return dense.index_put(tuple(coords.cpu().long().T), feats).movedim(-1, 1)


def gather(dense, coords):
    return dense.movedim(1, -1)[tuple(coords.cpu().long().T)]


def convolve(dense, weight, stride, padding, dilation, transposed=False, output_padding=0):
    """`weight` is [out, *kernel, in]."""
    axes = dense.dim() - 2
    if transposed:
        call = getattr(functional, f"conv_transpose{axes}d")
        return call(dense, weight.movedim(-1, 0), None, stride, padding, output_padding, 1, dilation)
    return getattr(functional, f"conv{axes}d")(dense, weight.movedim(-1, 1), None, stride, padding, dilation)


def taps_of(dense, kernel, *window):
    """What each output cell's taps see, as [batches, taps, channels, *grid]."""
    picks = torch.eye(torch.Size(kernel).numel(), dtype=dense.dtype).view(-1, *kernel, 1)
    return torch.stack([convolve(channel, picks, *window) for channel in dense.split(1, 1)], 2)


def dense_map(coords, batches, grid, kernel, *window):
    """The row that each tap of each output cell reads, or -1, as [batches, taps, *grid]."""
    numbers = torch.arange(1, len(coords) + 1, dtype=torch.float64)[:, None]
    return taps_of(scatter(numbers, coords, batches, grid), kernel, *window)[:, :, 0].round().int() - 1


def forward(layer, dense, mask, pairs):
    """A layer with spconv's attributes. `pairs` keeps what inverse layers need. Returns the values and their mask."""
    kernel, window = layer.kernel_size, (layer.stride, layer.padding, layer.dilation)
    if not hasattr(layer, "weight"):
        counts = taps_of(mask, kernel, *window).sum(1)
        seen = taps_of(dense, kernel, *window)
        if "Max" not in type(layer).__name__:
            return seen.sum(1) / counts.clamp_min(1), counts.gt(0).double()
        largest = seen.detach().amax(1, keepdim=True).relu()
        to_every_tie = ((seen - seen.detach()) * (seen == largest)).sum(1)
        return largest[:, 0] + to_every_tie, counts.gt(0).double()
    weight = layer.weight
    if set(kernel) == {1} and (layer.subm or set(layer.stride) == {1}):
        out = (dense.movedim(1, -1) @ weight.view(layer.in_channels, -1)).movedim(-1, 1)
    elif layer.subm:
        padding = [size // 2 * step for size, step in zip(kernel, layer.dilation, strict=True)]
        out = convolve(dense, weight, 1, padding, layer.dilation)
    elif layer.inverse:
        mask, window = pairs[layer.indice_key]
        least = convolve(dense, weight, *window, True).shape[2:]
        out = convolve(dense, weight, *window, True, [a - b for a, b in zip(mask.shape[2:], least, strict=True)])
    else:
        pairs[layer.indice_key] = mask, window
        out = convolve(dense, weight, *window, layer.transposed)
        mask = taps_of(mask, kernel, *window, layer.transposed).sum(1).gt(0).double()
        if layer.transposed:
            cut = [
                side for size, step in zip(kernel, layer.dilation, strict=True) for side in ((1 - step) * (size - 1), 0)
            ]
            out, mask = functional.pad(out, cut[::-1]), functional.pad(mask, cut[::-1])
    return (out if layer.bias is None else out + layer.bias.view(-1, *[1] * len(kernel))) * mask, mask
