from . import grid_sample, spconv

__all__ = ["grid_sample", "spconv"]
