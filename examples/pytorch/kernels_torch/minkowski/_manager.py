"""The sets of voxels that tensors share, by key."""

from typing import Any

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.compiler import is_dynamo_compiling
from torch.nn import functional

from ..sparse.grouping import Segments, segments_of
from ..sparse.lattice import Axes, Lattice, Taps, common_unit, distinct, over, plain, times
from ..sparse.level import Level, Operands
from ..sparse.maps import lookup_coordinates
from ._enums import RegionType, SparseTensorOperationMode
from ._kernel import KernelGenerator, Sizes, per_axis, require_dimension

Key = tuple[Axes, str]


class CoordinateMapKey:
    """Names a set of voxels in a manager: a tensor stride and a string. Given only a number of columns, it is unset."""

    _key: Key | None

    def __init__(self, tensor_stride: Any, string_id: str = "") -> None:
        self._columns, self._key = 0, None
        if isinstance(tensor_stride, int):
            self._columns = tensor_stride
        else:
            self.set_key(tensor_stride, string_id)

    def set_key(self, tensor_stride: Any, string_id: str | None = None) -> None:
        tensor_stride, name = tensor_stride if string_id is None else (tensor_stride, string_id)
        self._columns, self._key = len(tensor_stride) + 1, (plain(tensor_stride), name)

    def _value(self) -> Key:
        if self._key is None:
            raise ValueError("the CoordinateMapKey is not set")
        return (plain(self._key[0]), self._key[1]) if is_dynamo_compiling() else self._key

    def is_key_set(self) -> bool:
        return self._key is not None

    def get_key(self) -> tuple[list[int], str]:
        return self.get_tensor_stride(), self._value()[1]

    def get_tensor_stride(self) -> list[int]:
        return list(self._value()[0])

    def get_coordinate_size(self) -> int:
        return self._columns

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CoordinateMapKey) and self._key is not None and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return (
            "unset key" if self._key is None else f"coordinate map key:{list(self._key[0])}:{self._key[1]}".rstrip(":")
        )


def whole_cells(coordinates: Tensor) -> Tensor:
    """Rounds down. What is not finite ends beyond int32, and so is refused."""
    if not coordinates.is_floating_point():
        return coordinates
    beyond = 2.0**40
    return coordinates.double().floor().nan_to_num(beyond).clamp(-beyond, beyond).long()


class CoordinateManager:
    """Holds sets of voxels and the maps between them. Tensors that are to be combined must share one."""

    def __init__(
        self,
        D: int = 0,
        num_threads: int = -1,
        coordinate_map_type: object = None,
        allocator_type: object = None,
        minkowski_algorithm: object = None,
    ) -> None:
        self.D, self.minkowski_algorithm = require_dimension(D), minkowski_algorithm
        self._sets: dict[Key, Lattice] = {}
        self._fields: dict[Key, Tensor] = {}
        self._given: list[Key] = []  # the sets that came from a user's coordinates
        self._field_rows: dict[tuple[Key, Key], Tensor] = {}  # the voxel of each point of a field, in a set

    def _key_of(self, key: Any) -> Key:
        """A tensor stride stands for the first set that has it."""
        if isinstance(key, CoordinateMapKey):
            return key._value()
        stride = per_axis("tensor_stride", key, self.D)
        return next((known for known in self._sets if known[0] == stride), (stride, ""))

    def _voxels(self, key: Any) -> Lattice:
        if (own := self._key_of(key)) not in self._sets:
            raise KeyError(f"the coordinate manager has no {CoordinateMapKey(*own)}")
        return self._sets[own]

    def _add(self, voxels: Lattice, stride: Axes, name: str = "", is_given: bool = False) -> CoordinateMapKey:
        """Under that name, if it is free."""
        key = (stride, f"{name}-{len(self._sets)}" if (stride, name) in self._sets else name)
        self._sets[key] = voxels
        if is_given:
            self._given.append(key)
            self._sets.pop(((0,) * self.D, ""), None)
        return CoordinateMapKey(*key)

    def _insert(self, coordinates: Tensor, stride: Axes, name: str = "") -> tuple[CoordinateMapKey, Tensor, Tensor]:
        self._require_columns(coordinates)
        ones = (1,) * self.D
        level, kept_rows, row_voxels = distinct(whole_cells(coordinates), ones)
        return self._add(Lattice(level, ones), stride, name, True), kept_rows, row_voxels

    def _require_columns(self, coordinates: Tensor) -> None:
        if coordinates.dim() != 2 or coordinates.shape[1] != self.D + 1:
            raise ValueError(f"coordinates must be [rows, {self.D + 1}], but is {list(coordinates.shape)}")

    def insert_and_map(
        self, coordinates: Tensor, tensor_stride: Sizes = 1, string_id: str = ""
    ) -> tuple[CoordinateMapKey, tuple[Tensor, Tensor]]:
        """The key of the distinct coordinates; the first row at each; and each row's place among them."""
        key, kept, voxels = self._insert(coordinates, per_axis("tensor_stride", tensor_stride, self.D), string_id)
        return key, (kept[:, 0].long(), voxels[:, 0].long())

    def insert_field(self, coordinates: Tensor, tensor_stride: Sizes, string_id: str = "") -> CoordinateMapKey:
        self._require_columns(coordinates)
        stride = per_axis("tensor_stride", tensor_stride, self.D)
        key = (stride, f"{string_id}-{len(self._fields)}" if (stride, string_id) in self._fields else string_id)
        self._fields[key] = coordinates.detach().to(torch.float32, copy=True)
        self._sets.pop(((0,) * self.D, ""), None)
        return CoordinateMapKey(*key)

    def size(self, coordinate_map_key: CoordinateMapKey) -> int:
        return self._voxels(coordinate_map_key).cells.shape[0]

    def get_coordinates(self, coords_key_or_tensor_strides: Any) -> Tensor:
        return self._voxels(coords_key_or_tensor_strides).coords()

    def get_coordinate_field(self, coords_key_or_tensor_strides: Any) -> Tensor:
        return self._fields[self._key_of(coords_key_or_tensor_strides)].clone()

    def stride(self, coordinate_map_key: CoordinateMapKey, stride: Sizes, string_id: str = "") -> CoordinateMapKey:
        """The coarser set. It is made only if the manager has none of that tensor stride and name."""
        own, name = coordinate_map_key._value()
        by = per_axis("stride", stride, self.D)
        key = (times(own, by), string_id or name)
        if key not in self._sets:
            self._sets[key] = self._voxels(coordinate_map_key).coarser(own, by)
        return CoordinateMapKey(*key)

    def _outputs(self, key: CoordinateMapKey, window: KernelGenerator, transposed: bool, expands: bool) -> Any:
        """The key of the voxels on which a layer puts its result."""
        own, by = key._value()[0], window.kernel_stride
        if not transposed and not expands:
            return key if max(by) == 1 else self.stride(key, by)
        stride = over(own, by) if transposed else times(own, by)
        if transposed and times(stride, by) != own:
            raise ValueError(f"a transposed layer's stride {by} must divide the tensor stride {list(own)}")
        if not expands and (stride, "") in self._sets:
            return CoordinateMapKey(stride, "")
        source, taps = self._voxels(key), window._taps(stride if transposed else own)
        made = source.reached(taps, None if transposed else stride)
        if window._is_cross:
            made = made.pruned(source.map_to(made, taps, transposed).neighbors[:, window._columns()].ge(0).any(1))[0]
        return self._add(made, stride)

    def _map(
        self,
        in_key: Any,
        out_key: Any,
        window: KernelGenerator,
        transposed: bool,
        pools: bool = False,
        reader: Operands | None = None,
    ) -> Any:
        """A Map; or for a cross, a tensor of neighbours in the order of its taps."""
        (in_stride, _), (out_stride, _) = self._key_of(in_key), self._key_of(out_key)
        source, target, step = self._voxels(in_key), self._voxels(out_key), out_stride if transposed else in_stride
        if pools and window.kernel_size == window.kernel_stride:  # each voxel then goes with the one that holds it
            (target if transposed else source).require_multiples(step)
            return source.map_to(target, Taps(tuple(window.kernel_size), (0,) * self.D, step), transposed)
        taps = window._taps(step)
        made = source.map_to(target, taps, transposed, reader)
        if not window._is_cross:
            return made
        return source.keep(("cross", target.level, taps, transposed), lambda: made.neighbors[:, window._columns()])

    def kernel_map(
        self,
        in_key: Any,
        out_key: Any,
        stride: Sizes = 1,
        kernel_size: Sizes = 3,
        dilation: Sizes = 1,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offset: Tensor | None = None,
        is_transpose: bool = False,
        is_pool: bool = False,
    ) -> dict[int, Tensor]:
        """For each tap that joins any rows, int32 of [2, pairs]: the input rows, and the output rows."""
        window = KernelGenerator(kernel_size, stride, dilation, False, region_type, region_offset, dimension=self.D)
        made = self._map(in_key, out_key, window, is_transpose, is_pool)
        is_one_list = is_pool and window.kernel_size == window.kernel_stride
        neighbors = made if isinstance(made, Tensor) else made.neighbors
        neighbors = neighbors if isinstance(made, Tensor) or is_one_list else neighbors[:, window._columns()]
        taps, outputs = neighbors.T.ge(0).nonzero().unbind(1)
        pairs = torch.stack([neighbors[outputs, taps], outputs.int()])
        counts = [pairs.shape[1]] if is_one_list else taps.bincount().tolist()
        return {tap: part.contiguous() for tap, part in enumerate(torch.split(pairs, counts, 1)) if part.shape[1]}

    get_kernel_map = kernel_map

    def _rows_at(self, key: CoordinateMapKey, cells: Tensor) -> Tensor:
        """The row of the voxel of that set in which each of these whole coordinates lies."""
        voxels, stride = self._voxels(key), cells.new_tensor((1, *key._value()[0]))
        held_by = cells // stride.clamp(min=1) * (stride // cells.new_tensor((1, *voxels.unit)))
        rows = lookup_coordinates(voxels.cells, held_by)
        if rows.lt(0).any():
            raise ValueError(f"{int(rows.lt(0).sum())} of {len(rows)} rows lie in no voxel of the {key}")
        return rows

    def stride_map(self, in_key: CoordinateMapKey, stride_key: CoordinateMapKey) -> tuple[Tensor, Tensor]:
        """Each row of the finer set, and the row of the coarser one in which it lies."""
        rows = self._rows_at(stride_key, self.get_coordinates(in_key)).long()
        return torch.arange(len(rows), device=rows.device), rows

    def _union(self, keys: list[CoordinateMapKey]) -> tuple[CoordinateMapKey, Tensor]:
        """Also the voxel of each row of those sets in turn. The first set's rows keep their numbers."""
        parts = [self._voxels(key) for key in keys]
        stride = tuple([min(sizes) for sizes in zip(*[key._value()[0] for key in keys], strict=True)])
        if stride != keys[0]._value()[0]:  # MinkowskiEngine's later layers would use either stride
            raise NotImplementedError(
                f"in a union, the first tensor must have the finest stride, but has the {keys[0]}"
            )
        unit = common_unit(stride, *[part.unit for part in parts])
        level, _, row_voxels = distinct(torch.cat([part.in_unit(unit)._held for part in parts]), (1,) * self.D)
        return self._add(Lattice(level, unit), stride, f"merge-{len(self._sets)}"), row_voxels[:, 0]

    def union_map(self, in_keys: list[CoordinateMapKey], out_key: CoordinateMapKey) -> list[Tensor]:
        """Sets `out_key` to the union. For each set, [2, rows]: its rows, and theirs in the union."""
        made, row_voxels = self._union(in_keys)
        out_key.set_key(made.get_key())
        parts = torch.split(row_voxels.long(), [self.size(key) for key in in_keys])
        return [torch.stack([torch.arange(len(part), device=part.device), part]) for part in parts]

    def origin(self) -> CoordinateMapKey:
        """The set with a voxel (batch, 0, ...) for each batch that has been given, in ascending order."""
        key = ((0,) * self.D, "")
        if key not in self._sets:
            given = [self._sets[each].cells[:, 0] for each in self._given]
            batches = torch.unique(torch.cat([*given, *[batches_of(field) for field in self._fields.values()]]))
            self._sets[key] = Lattice(Level(functional.pad(batches[:, None], (0, self.D))), (1,) * self.D)
        return CoordinateMapKey(*key)

    origin_field = origin

    def number_of_unique_batch_indices(self) -> int:
        return self.size(self.origin())

    def _samples(self, batches: Tensor) -> Segments:
        """Of rows with these batches: a segment for each row of the origin."""
        known = self._voxels(self.origin()).cells[:, 0].contiguous()
        return segments_of(torch.searchsorted(known, batches.contiguous(), out_int32=True), known.shape[0])

    @_disable_dynamo  # the list's length depends on the data
    def _rows_by_batch(self, batches: Tensor) -> tuple[Tensor, list[Tensor]]:
        known = self._voxels(self.origin()).cells[:, 0].long()
        numbers = known.tolist()
        if numbers and numbers[0] < 0:
            raise ValueError(f"a list with an entry for each batch needs batches from 0, but one is {numbers[0]}")
        _, members, starts = segments_of(batches, numbers[-1] + 1 if numbers else 0)
        return known, list(torch.split(members.long(), starts.diff().tolist())) if numbers else []

    def origin_map(self, key: CoordinateMapKey) -> tuple[Tensor, list[Tensor]]:
        """The batches, and the rows of each number up to the largest of those."""
        return self._rows_by_batch(self._voxels(key).cells[:, 0])

    def origin_field_map(self, key: CoordinateMapKey) -> tuple[Tensor, list[Tensor]]:
        return self._rows_by_batch(batches_of(self._fields[key._value()]))

    def __repr__(self) -> str:
        return f"CoordinateManager(D={self.D}, sets={[CoordinateMapKey(*key) for key in self._sets]})"


def batches_of(points: Tensor) -> Tensor:
    return (points[:, 0].round() if points.is_floating_point() else points[:, 0]).int()


class _Sharing:
    mode = SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER
    manager: CoordinateManager | None = None


def set_sparse_tensor_operation_mode(operation_mode: SparseTensorOperationMode) -> None:
    """Says whether tensors that are given no manager share the global one."""
    _Sharing.mode = SparseTensorOperationMode(operation_mode)


def sparse_tensor_operation_mode() -> SparseTensorOperationMode:
    """What was last set."""
    return _Sharing.mode


def global_coordinate_manager() -> CoordinateManager | None:
    """The manager that tensors share, if there is one."""
    return _Sharing.manager


def set_global_coordinate_manager(coordinate_manager: CoordinateManager | None) -> None:
    """Sets the manager that tensors share."""
    _Sharing.manager = coordinate_manager


def clear_global_coordinate_manager() -> None:
    """Lets go of the shared manager. It keeps every set that it was given, so call this after each step."""
    _Sharing.manager = None


def manager_for(dimension: int) -> CoordinateManager:
    if _Sharing.mode == SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER:
        return CoordinateManager(dimension)
    _Sharing.manager = _Sharing.manager or CoordinateManager(dimension)
    return _Sharing.manager
