"""What the faces over lattices share in a frozen network."""

from math import prod
from typing import Any

from ..sparse.lattice import Axes, LaterLattice, Lattice
from ._windows import map_along


def sizes_in(form: dict[str, Any], face: str, name: str) -> Axes:
    """A field of an output's form, which that face has written."""
    match form.get("face"), form.get(name):
        case written, [*sizes] if written == face and all(isinstance(size, int) for size in sizes):
            return tuple(sizes)
    raise ValueError(f"the input is a tensor of {face}, but the network returns those of {form.get('face', 'spconv')}")


def lattice_along(root: Lattice, windows: list[dict[str, Any]]) -> Lattice:
    """Where a chain of strided windows leads."""
    if not windows:
        return root

    def product(axis: int, transposed: bool) -> int:
        return int(prod(each["stride"][axis] for each in windows if each.get("transposed", False) == transposed))

    unit = tuple(product(axis, False) // product(axis, True) for axis in range(len(root.unit)))
    level = root.level
    return LaterLattice(lambda: map_along(level, windows).out_level, unit)
