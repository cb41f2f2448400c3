"""How `freeze` and `export_network` record the layers that have a window."""

from dataclasses import replace
from typing import Any

from .._ops.library import Network
from ..capture._face import FACES, Face
from ..capture._graph import Rows, Sites
from ..capture._operators import require
from ..capture._watch import Watcher
from . import constants
from ._window import WindowLayer
from .conv import SparseConvolution
from .core import SparseConvTensor
from .pool import SparseMaxPool


def _translate(watcher: Watcher, layer: WindowLayer, input: SparseConvTensor, out: SparseConvTensor) -> Rows:
    pair = input.find_indice_pair(layer.indice_key)
    paired = None if pair is None else watcher.operand(pair.out_indices)
    require(paired is None or isinstance(paired, Sites), "its indice_key was left before the model ran")
    graph, x = watcher.graph, watcher.rows_of(input)
    if isinstance(layer, SparseConvolution) and layer.conv1x1:
        if layer.groups != 1:
            return graph.multiply("linear", x, layer.weight.flatten(1), layer.bias)
        return graph.multiply("linear", x, layer.weight.reshape(layer.in_channels, layer.out_channels).T, layer.bias)
    require(paired in (None, x.level), "its indice_key was made for other voxels")
    if isinstance(layer, SparseConvolution) and layer.inverse:
        assert x.level.parent is not None
        return replace(graph.multiply("inverse_conv", x, layer.weight, layer.bias), level=x.level.parent)

    window: dict[str, Any] = {"kernel": layer.kernel_size, "dilation": layer.dilation}
    level = x.level
    if not layer.subm:
        window |= {"stride": layer.stride, "padding": layer.padding}
        if layer.transposed:  # spconv's output shape leaves the dilation out
            sizes = zip(layer.output_padding, layer.kernel_size, layer.dilation, strict=True)
            window |= {"transposed": True, "output_padding": [extra - (k - 1) * (d - 1) for extra, k, d in sizes]}
        level = Sites(tuple(out.spatial_shape), x.level, repr(window))
        window["capacity"] = Network.capacity_for(len(out.indices))
    if isinstance(layer, SparseConvolution):
        made = graph.multiply("conv", x, layer.weight, layer.bias, **window)
    elif isinstance(layer, SparseMaxPool):
        made = graph.add("activation", graph.add("max_pool", x, name=graph.module, **window), function="relu")
    else:
        made = graph.add("average_pool", x, name=graph.module, **window)
    return replace(made, level=level)


FACES.append(Face(SparseConvTensor, WindowLayer, _translate, lambda: constants.SPCONV_ALLOW_TF32))
