"""The eager maps for a network's windows, which are as in a network file."""

from typing import Any

from ..sparse.level import Level, Map, Window


def map_along(level: Level, windows: list[dict[str, Any]]) -> Map:
    """The map of the last window. Each starts from the voxels that the one before it has made."""
    for fields in windows:
        if "stride" not in fields:
            made = level.submanifold(fields["kernel"], fields["dilation"])
            continue
        window = Window(*(fields.get(name, False) for name in Window._fields))
        grid = None if level.grid is None else window.out_grid(level.grid)
        if grid is not None:
            grid = [
                size + extra for size, extra in zip(grid, fields.get("output_padding", [0] * len(grid)), strict=True)
            ]
        made = level.strided(*window[:4], transposed=window.transposed, out_grid=grid)
        level = made.out_level
    return made
