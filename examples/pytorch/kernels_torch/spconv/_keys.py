"""What a layer's output carries in its `indice_dict`. The caller's own input carries nothing."""

from typing import Any, NamedTuple

from torch import Tensor

from ..sparse.level import Level, Map


class IndiceDict(dict[Any, Any]):
    """Models hand this on to the tensors that they build themselves, so the level travels with it."""

    level: Level | None = None


class IndiceData(NamedTuple):
    """What an `indice_key` names, under spconv's names."""

    map: Map
    is_subm: bool
    ksize: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    spatial_shape: list[int]
    out_spatial_shape: list[int]

    @property
    def indices(self) -> Tensor:
        return self.map.in_level.coords

    @property
    def out_indices(self) -> Tensor:
        return self.map.out_level.coords
