"""A tensor's coordinates, as a user sees them and as the layers do. Each form is made when it is first needed."""

from collections.abc import Iterator, MutableMapping
from typing import Any

from torch import Tensor

from ..sparse.grouping import Segments, segments_of
from ..sparse.lattice import Lattice
from ..sparse.level import Level, stamp


class Voxels:
    def __init__(self, coords: Any = None, lattice: Lattice | None = None) -> None:
        self.shown, self.built = coords, lattice
        self._stamp: object = None  # of `shown`, when it was last known to be `built`

    def coords(self) -> Any:
        """With the batch last."""
        if self.shown is None:
            assert self.built is not None
            self.shown = self.built.coords().roll(-1, 1)
            self._stamp = stamp(self.shown)
        return self.shown

    def lattice(self) -> Lattice:
        coords = self.shown
        if self.built is None or (coords is not None and stamp(coords) not in (None, self._stamp)):
            if not isinstance(coords, Tensor) or coords.dim() != 2 or coords.shape[1] != 4:
                raise ValueError(f"coords must be a tensor of [rows, 4], but has the shape {list(coords.shape)}")
            self.built, self._stamp = Lattice(Level(coords.roll(1, 1)), (1, 1, 1)), stamp(coords)
        return self.built

    def samples(self) -> Segments:
        """A segment for each batch up to the largest."""
        own = self.lattice()

        def build() -> Segments:
            batches = own.cells[:, 0].contiguous()
            lowest, highest = [int(bound) for bound in batches.aminmax()] if len(batches) else (0, -1)
            if lowest < 0:
                raise ValueError(f"the batches must be numbers from 0, but one is {lowest}")
            return segments_of(batches, highest + 1)

        return own.keep("samples", build)


class CoordinateMaps(MutableMapping[Any, Any]):
    """The `cmaps`: coordinates by stride."""

    def __init__(self) -> None:
        self.voxels: dict[Any, Voxels] = {}

    def __getitem__(self, stride: Any) -> Any:
        return self.voxels[stride].coords()

    def __setitem__(self, stride: Any, coords: Any) -> None:
        self.voxels[stride] = Voxels(coords)

    def __delitem__(self, stride: Any) -> None:
        del self.voxels[stride]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.voxels)

    def __len__(self) -> int:
        return len(self.voxels)

    def copy(self) -> "CoordinateMaps":
        other = CoordinateMaps()
        other.voxels = dict(self.voxels)
        return other
