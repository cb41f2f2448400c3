from . import grid_sample, spconv
from .neighbor_cache import NeighborCache

NeighborCacheT = NeighborCache

__all__ = ["NeighborCache", "NeighborCacheT", "grid_sample", "spconv"]
