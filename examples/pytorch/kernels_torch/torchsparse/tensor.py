"""Features on voxels, and features on points."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._properties import Property, WithProperties
from .._versions import may_leave_a_checkpoint
from ..sparse.lattice import plain
from ._sizes import make_ntuple
from ._voxels import CoordinateMaps, Voxels

__all__ = ["PointTensor", "SparseTensor"]


class SparseTensor(WithProperties):
    """Features at rows of (x, y, z, batch). Layers leave what later ones need in the shared `cmaps` and `kmaps`."""

    def __init__(self, feats: Any, coords: Any, stride: Any = 1) -> None:
        if is_dynamo_compiling():
            may_leave_a_checkpoint()
        self.feats, self._voxels, self.stride = feats, Voxels(coords), make_ntuple(stride, 3)
        self.cmaps: Any = CoordinateMaps()
        self.kmaps: dict[Any, Any] = {}

    def _with(self, feats: Tensor) -> "SparseTensor":
        if is_dynamo_compiling():
            may_leave_a_checkpoint()
        new = object.__new__(SparseTensor)
        new.feats, new._voxels, new.stride = feats, self._voxels, self.stride
        new.cmaps, new.kmaps = self.cmaps, self.kmaps
        return new

    def _known_voxels(self) -> Voxels:
        """A tensor that was made from another's `C` and `kmaps` gets that one's maps."""
        own = self._voxels
        if own.built is None:
            stride = plain(self.stride)
            if (known := self.kmaps.get(stride)) is not None and known.shown is own.shown:
                self._voxels = known
            else:
                self.kmaps[stride] = own
        return self._voxels

    @Property
    def coords(self) -> Any:
        return self._voxels.coords()

    @coords.setter
    def coords(self, coords: Any) -> None:
        if coords is not self._voxels.shown:
            self._voxels = Voxels(coords)

    C = coords

    @Property
    def F(self) -> Any:
        return self.feats

    @F.setter
    def F(self, feats: Any) -> None:
        self.feats = feats

    @Property
    def s(self) -> tuple[int, ...]:
        return self.stride

    @s.setter
    def s(self, stride: Any) -> None:
        self.stride = make_ntuple(stride, 3)

    def to(self, device: Any, non_blocking: bool = True) -> "SparseTensor":
        """As in TorchSparse, this and the next two change the object itself."""
        self.feats, self.coords = (_moved(each, device, non_blocking) for each in (self.feats, self.coords))
        return self

    def cuda(self) -> "SparseTensor":
        return self.to("cuda", False)

    def detach(self) -> "SparseTensor":
        self.feats = self.feats.detach()
        return self

    def __add__(self, other: "SparseTensor") -> "SparseTensor":
        return self._with(self.feats + other.feats)


def _moved(tensor: Tensor, device: Any, non_blocking: bool) -> Tensor:
    """A copy to the CPU that did not block could be read before it has arrived."""
    to_cpu = not isinstance(device, torch.dtype) and torch.device(device).type == "cpu"
    return tensor.to(device, non_blocking=non_blocking and not to_cpu)


class PointTensor:
    """Features `F` at rows `C` of (x, y, z, batch), with dicts in which a model keeps its maps to voxels."""

    def __init__(self, feats: Tensor, coords: Tensor, idx_query: Any = None, weights: Any = None) -> None:
        self.F, self.C = feats, coords
        self.idx_query: Any = {} if idx_query is None else idx_query
        self.weights: Any = {} if weights is None else weights
        self.additional_features: dict[str, Any] = {"idx_query": {}, "counts": {}}

    def to(self, device: Any, non_blocking: bool = True) -> "PointTensor":
        self.F, self.C = (_moved(each, device, non_blocking) for each in (self.F, self.C))
        return self

    def cuda(self) -> "PointTensor":
        return self.to("cuda", False)

    def detach(self) -> "PointTensor":
        self.F, self.C = self.F.detach(), self.C.detach()
        return self

    def __add__(self, other: "PointTensor") -> "PointTensor":
        total = PointTensor(self.F + other.F, self.C, self.idx_query, self.weights)
        total.additional_features = self.additional_features
        return total


def cat(inputs: Sequence[SparseTensor]) -> SparseTensor:
    """Joins the channels of tensors with the same rows."""
    return inputs[0]._with(torch.cat([each.feats for each in inputs], 1))
