"""What the layers of `flex_gemm.nn` return for later ones."""

import kernels_torch as kt


class NeighborCache:
    """A map. A layer uses it if it was built for that layer's window and coordinates."""

    def __init__(self, over: kt.Map) -> None:
        self.map = over

    @property
    def T(self) -> "NeighborCache":
        """The map back from the outputs to the inputs, for the layer that undoes this one."""
        return self if self.map.in_level is self.map.out_level else NeighborCache(self.map.inverse())
