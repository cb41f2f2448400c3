"""Watches a model run, and follows what becomes of its input.

It sees PyTorch's operators after they are dispatched, where each has one spelling. A meaning belongs to a tensor's
storage, so an edit in place reaches every alias.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from inspect import signature
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ..nn._operators import rms_norm
from ._face import Face, SparseTensor
from ._graph import Dense, ExportError, Graph, InexpressibleError, Meaning, Rows, Sites, Unknown, same_values
from ._operators import TRANSLATIONS, require, rows_of


class _Known(NamedTuple):
    meaning: Meaning
    tensor: Tensor  # keeps the storage from being used again
    geometry: tuple[Any, ...]
    values: Tensor | None  # a copy, unless the meaning is unknown


class _InheritedError(Exception):
    """An operand is unknown already."""


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata if tensor.layout == torch.strided else id(tensor)


def _geometry(tensor: Tensor) -> tuple[Any, ...]:
    """A view with the same shows the same values."""
    if tensor.layout != torch.strided:
        return ()
    strides = [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size != 1]
    return tensor.shape, strides, tensor.storage_offset(), tensor.dtype


def _cuts_more_rows(tensor: Tensor, index: object) -> bool:
    """Whether `index` starts with a slice whose bound lies past this tensor's rows, and so would cut a longer one."""
    first = index[0] if isinstance(index, tuple) and index else index
    if not isinstance(first, slice) or tensor.dim() == 0:
        return False
    return bool(max(-(first.start or 0), first.stop or 0) > len(tensor))


def _tensors(values: Any) -> list[Tensor]:
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


class Watcher(TorchDispatchMode):
    def __init__(self, graph: Graph, dtype: torch.dtype, face: Face) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.graph, self.dtype, self.face = graph, dtype, face
        self.paused = False
        self._known: dict[int, _Known] = {}
        self._views: dict[int, str] = {}  # by storage, the last view that showed it differently

    def follows(self, tensor: object) -> bool:
        return isinstance(tensor, Tensor) and _storage(tensor) in self._known

    def mark(self, tensor: Tensor, meaning: Meaning) -> None:
        values = None if isinstance(meaning, Unknown) else tensor.clone()
        self._known[_storage(tensor)] = _Known(meaning, tensor, _geometry(tensor), values)

    def refusal(self, operation: str, cause: str) -> str:
        return f"{operation} in the module '{self.graph.module}' cannot be exported: {cause}"

    def meaning_of(self, tensor: Tensor) -> Meaning:
        known = self._known[_storage(tensor)]
        if known.values is None:
            return known.meaning
        if not same_values(known.tensor, known.values):
            return Unknown(self.refusal("a tensor", "something other than PyTorch's operators has edited it in place"))
        if isinstance(known.meaning, Dense):
            same = tensor.is_contiguous() and (tensor.numel(), tensor.dtype) == (
                known.tensor.numel(),
                known.tensor.dtype,
            )
        else:
            same = _geometry(tensor) == known.geometry
        cause = "a network has only whole tensors"
        return known.meaning if same else Unknown(self._views.get(_storage(tensor), self.refusal("a view", cause)))

    def operand(self, tensor: Tensor, any_type: bool = False) -> Meaning | Tensor:
        if not self.follows(tensor):
            return tensor
        meaning = self.meaning_of(tensor)
        if isinstance(meaning, Unknown):
            raise _InheritedError(meaning.message)
        fits = any_type or not isinstance(meaning, Rows) or tensor.dtype == self.dtype
        require(fits, f"its operand is {tensor.dtype}, but a network has one type, here {self.dtype}")
        return meaning

    def _attempt(self, operation: str, translate: Callable[[], Meaning]) -> Meaning:
        try:
            return translate()
        except _InheritedError as error:
            return Unknown(str(error))
        except InexpressibleError as error:
            return Unknown(self.refusal(operation, str(error)))

    def _translate(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Meaning:
        copies = name in ("aten::clone", "aten::_to_copy")
        given, named = tree_map_only(Tensor, lambda tensor: self.operand(tensor, copies), (args, kwargs))
        require(name in TRANSLATIONS, "a network has no such layer")
        require("out" not in named, "it writes to `out`")
        try:
            signature(TRANSLATIONS[name]).bind(self.graph, *given, **named)
        except TypeError:
            raise InexpressibleError("a network has no such form of it") from None
        return TRANSLATIONS[name](self.graph, *given, **named)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.paused or not any(map(self.follows, _tensors((args, kwargs)))):
            return func(*args, **kwargs)
        name = func._schema.name
        if func.is_view:
            result = func(*args, **kwargs)
            for view in _tensors(result):
                if self.follows(view) and _geometry(view) != self._known[_storage(view)].geometry:
                    self._views[_storage(view)] = self.refusal(name, "a network has only whole tensors")
            return result

        meaning = self._attempt(name, lambda: self._translate(name.removesuffix("_"), args, kwargs))
        result = func(*args, **kwargs)
        if any(value is not None and not isinstance(value, Tensor) for value in tree_leaves(result)):
            raise ExportError(self.refusal(name, "it reads values into Python, where they could decide anything"))
        given = dict(zip((argument.name for argument in func._schema.arguments), args, strict=False)) | kwargs
        written = [given.get(argument.name) for argument in func._schema.arguments if argument.is_write]
        for tensor in _tensors((result, written)):
            self.mark(
                tensor,
                meaning
                if isinstance(meaning, Unknown)
                else Unknown(self.refusal(name, "only its first result is supported")),
            )
        if not isinstance(meaning, Unknown):
            self.mark(_tensors(result)[0], meaning)
        return result

    def rows_of(self, x: SparseTensor, any_type: bool = False) -> Rows:
        rows = rows_of(self.operand(x.features, any_type))
        level = self.operand(x.indices)
        require(
            isinstance(level, Sites) and level == rows.level, "its features and its indices must be of the same voxels"
        )
        sizes = (self.graph.layers[0]["batches"], *rows.level.grid)
        require((x.batch_size, *x.spatial_shape) == sizes, "the model has changed the spatial_shape or the batch_size")
        return rows

    def sparse_meaning(self, x: SparseTensor) -> Meaning:
        return self._attempt(f"a {type(x).__name__}", lambda: self.rows_of(x, any_type=True))

    def _watch_layer(self, path: str, layer: Any, run: Callable[..., SparseTensor]) -> Callable[..., Any]:
        def translate(x: SparseTensor, out: SparseTensor) -> Rows:
            weights = (getattr(layer, "weight", None), getattr(layer, "bias", None))
            require(not any(map(self.follows, weights)), "its weights depend on the input")
            return self.face.translate(self, layer, x, out)

        def watched(x: SparseTensor, *rest: Any) -> SparseTensor:
            caller, self.graph.module, self.paused = self.graph.module, path, True
            try:
                out = run(x, *rest)
                if len(out.indices) == 0:
                    raise ExportError(f"the example must give every layer some rows, but '{path}' makes none")
                meaning = self._attempt(type(layer).__name__, lambda: translate(x, out))
                self.mark(out.features, meaning)
                if not self.follows(out.indices):
                    self.mark(out.indices, meaning.level if isinstance(meaning, Rows) else meaning)
                return out
            finally:
                self.graph.module, self.paused = caller, False

        return watched

    @contextmanager
    def watching(self, model: nn.Module) -> Iterator[None]:
        """The hooks that name the running module also stop SparseSequential from folding layers."""
        callers: list[str] = []

        def enter(path: str) -> None:
            callers.append(self.graph.module)
            self.graph.module = path

        def leave(*_: object) -> None:
            self.graph.module = callers.pop()

        with ExitStack() as stack:
            for path, module in model.named_modules():
                if isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
                    continue
                stack.enter_context(
                    module.register_forward_pre_hook(lambda *_, path=path: enter(path or "model"), prepend=True)
                )
                stack.enter_context(module.register_forward_hook(leave))
                if isinstance(module, self.face.layer):
                    vars(module)["_slide"] = self._watch_layer(path or "model", module, module._slide)
                    stack.callback(delattr, module, "_slide")
            stack.enter_context(_Escapes(self))
            stack.enter_context(self)
            yield


class _Escapes(TorchFunctionMode):
    """Refuses what is not dispatched: the ways to a tensor's values, and a slice that cuts nothing from the example.

    It also runs our RMSNorm for PyTorch's, which is dispatched in pieces.
    """

    def __init__(self, watcher: Watcher) -> None:
        super().__init__()
        self.watcher = watcher

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        watcher = self.watcher
        escapes = name in ("tolist", "numpy", "__array__", "__dlpack__", "data_ptr")
        if escapes and not watcher.paused and watcher.follows(args[0]):
            raise ExportError(watcher.refusal(name, "it takes values out of PyTorch"))
        if name == "__getitem__" and not watcher.paused and watcher.follows(args[0]) and _cuts_more_rows(*args):
            watcher.mark(args[0], Unknown(watcher.refusal("a slice", "it would cut a larger input")))
        if func in (torch.rms_norm, nn.functional.rms_norm) and args and watcher.follows(args[0]):
            func = rms_norm
        return func(*args, **(kwargs or {}))
