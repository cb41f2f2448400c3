"""The layer for each of our sparse modules that has a window."""

from dataclasses import replace
from typing import Any

from ..spconv import SparseConvTensor
from ..spconv._window import WindowLayer
from ..spconv.conv import SparseConvolution
from ..spconv.pool import SparseAvgPool, SparseMaxPool
from ._graph import Graph, Level, Rows, with_margin
from ._operators import require


def translate_layer(graph: Graph, layer: WindowLayer, x: Rows, out: SparseConvTensor, paired: Level | None) -> Rows:
    """`paired` is the voxels that the layer's indice_key was left for, if that was in use."""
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
        level = Level(tuple(out.spatial_shape), x.level, repr(window))
        window["capacity"] = with_margin(len(out.indices))
    if isinstance(layer, SparseConvolution):
        made = graph.multiply("conv", x, layer.weight, layer.bias, **window)
    elif type(layer)._pool is SparseMaxPool._pool:  # type: ignore[attr-defined]
        made = graph.add("activation", graph.add("max_pool", x, name=graph.module, **window), function="relu")
    else:
        require(type(layer)._pool is SparseAvgPool._pool, "its kind of pooling is unknown")  # type: ignore[attr-defined]
        made = graph.add("average_pool", x, name=graph.module, **window)
    return replace(made, level=level)
