"""The convolution, and the voxels of a strided one."""

from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...sparse.lattice import Axes, Lattice, Taps, convolve_taps_first, over, plain, times
from .._sizes import make_ntuple
from .._voxels import CoordinateMaps, Voxels
from ..tensor import SparseTensor

_ONES = (1, 1, 1)


class Downsampling(NamedTuple):
    """What a strided layer leaves in `kmaps`, under its input's stride, its kernel, its stride and its dilation."""

    fine: Voxels
    made_from: Lattice | None  # which `fine` had then
    coarse: Voxels


def _taps(kernel: Axes, step: Axes) -> Taps:
    return Taps(kernel, tuple([(size - 1) // 2 for size in kernel]), step)


def downsampled(fine: Lattice, own_stride: Axes, kernel: Axes, stride: Axes) -> Lattice:
    if all(step in (1, size) for step, size in zip(stride, kernel, strict=True)):
        return fine.coarser(own_stride, stride)
    reached = fine.reached(_taps(kernel, own_stride), times(own_stride, stride))
    if len(fine.cells) == 0:
        return reached
    return reached.pruned(reached.coords()[:, 1:].ge(fine.coords()[:, 1:].amin(0)).all(1))[0]


def show_in_cmaps(cmaps: Any, stride: Axes, voxels: Voxels) -> None:
    if not isinstance(cmaps, CoordinateMaps):
        cmaps.setdefault(stride, voxels.coords())
    elif stride not in cmaps.voxels:
        cmaps.voxels[stride] = voxels


def _outputs(x: SparseTensor, window: tuple[Axes, Axes, Axes], transposed: bool) -> tuple[Voxels, Axes]:
    """Their voxels, and their stride."""
    (kernel, stride, _), own, own_stride = window, x._known_voxels(), plain(x.stride)
    if stride == _ONES:
        return own, own_stride
    if transposed:
        finer = over(own_stride, stride)
        if (known := x.kmaps.get((finer, *window))) is None:
            raise ValueError(
                f"a transposed convolution needs the kmaps of a strided one from the stride {finer}, with the "
                f"kernel_size, stride and dilation {window}"
            )
        return known.fine, finer
    known, fine = x.kmaps.get((own_stride, *window)), own.lattice()
    if known is None or known.made_from is not fine:
        coarse = Voxels(None, downsampled(fine, own_stride, kernel, stride))
        known = x.kmaps[own_stride, kernel, stride, window[2]] = Downsampling(own, fine, coarse)
        x.kmaps[times(own_stride, stride)] = coarse
    return known.coarse, times(own_stride, stride)


def conv3d(
    input: SparseTensor,
    weight: Tensor,
    kernel_size: Any,
    bias: Tensor | None = None,
    stride: Any = 1,
    dilation: Any = 1,
    transposed: bool = False,
) -> SparseTensor:
    """`weight` is [taps, in, out], or [in, out] for one tap. As in TorchSparse 1.4, the dilation moves no tap."""
    window = (make_ntuple(kernel_size, 3), make_ntuple(stride, 3), make_ntuple(dilation, 3))
    kernel = window[0]
    if (channels := input.feats.shape[1]) != weight.shape[-2]:
        raise ValueError(f"the features must have {weight.shape[-2]} channels, but have {channels}")
    if kernel == window[1] == _ONES:
        return input._with(input.feats.mm(weight) if bias is None else torch.addmm(bias, input.feats, weight))
    voxels, out_stride = _outputs(input, window, transposed)
    taps = _taps(kernel, out_stride if transposed else plain(input.stride))
    made = input._voxels.lattice().map_to(voxels.lattice(), taps, transposed, (input.feats, weight))
    out = input._with(convolve_taps_first(input.feats, weight, bias, made, prod(kernel) % 2 == 1))
    out._voxels, out.stride = voxels, out_stride
    show_in_cmaps(out.cmaps, out_stride, voxels)
    return out
