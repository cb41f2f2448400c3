"""One MinkUNet34C through each of our interfaces: the wall time of a step from coordinates, with the same weights.

The model is written once. Its blocks are by hand, as the original's are, and no interface gets a fused container.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import kernels_torch
from kernels_torch import minkowski, spconv, torchsparse

from .case import OURS, Row, difference
from .networks import Scene, rooms
from .timing import in_turns

BASELINE = "kernels_torch.spconv"


class _Spconv:
    @staticmethod
    def conv(inputs: int, outputs: int, kernel: int, level: int, up: bool = False) -> nn.Module:
        if kernel != 2:
            return spconv.SubMConv3d(inputs, outputs, kernel, bias=False, indice_key=f"{kernel} at {level}")
        if up:
            return spconv.SparseInverseConv3d(inputs, outputs, 2, bias=False, indice_key=f"down to {level + 1}")
        return spconv.SparseConv3d(inputs, outputs, 2, 2, bias=False, indice_key=f"down to {level}")

    norm, relu = spconv.SparseBatchNorm, spconv.SparseReLU
    cat = staticmethod(lambda x, y: x.replace_feature(torch.cat([x.features, y.features], 1)))
    features = staticmethod(lambda x: x.features)
    tensor = staticmethod(spconv.SparseConvTensor)


class _Minkowski:
    @staticmethod
    def conv(inputs: int, outputs: int, kernel: int, level: int, up: bool = False) -> nn.Module:
        kind = minkowski.MinkowskiConvolutionTranspose if up else minkowski.MinkowskiConvolution
        return kind(inputs, outputs, kernel, 2 if kernel == 2 else 1, dimension=3)

    norm, relu, cat = minkowski.MinkowskiBatchNorm, minkowski.MinkowskiReLU, staticmethod(minkowski.cat)
    features = staticmethod(lambda x: x.F)
    tensor = staticmethod(lambda features, coords, *_: minkowski.SparseTensor(features, coords))


class _TorchSparse:
    @staticmethod
    def conv(inputs: int, outputs: int, kernel: int, level: int, up: bool = False) -> nn.Module:
        return torchsparse.nn.Conv3d(inputs, outputs, kernel, 2 if kernel == 2 else 1, transposed=up)

    norm, relu, cat = torchsparse.nn.BatchNorm, torchsparse.nn.ReLU, staticmethod(lambda *x: torchsparse.cat(x))
    features = staticmethod(lambda x: x.F)
    tensor = staticmethod(lambda features, coords, *_: torchsparse.SparseTensor(features, coords))


FACES: dict[str, Any] = {"minkowski": _Minkowski, "torchsparse": _TorchSparse}


def _unit(face: Any, *layer: Any) -> nn.Module:
    return nn.Sequential(face.conv(*layer), face.norm(layer[1]), face.relu(True))


class _Block(nn.Module):
    def __init__(self, face: Any, inputs: int, outputs: int, level: int) -> None:
        super().__init__()
        self.first, self.relu = _unit(face, inputs, outputs, 3, level), face.relu(True)
        self.second = nn.Sequential(face.conv(outputs, outputs, 3, level), face.norm(outputs))
        self.skip = nn.Sequential(
            *([face.conv(inputs, outputs, 1, level), face.norm(outputs)] if inputs != outputs else [])
        )

    def forward(self, x: Any) -> Any:
        return self.relu(self.second(self.first(x)) + self.skip(x))


class MinkUNet(nn.Module):
    """With its defaults, 34C: 38 million weights."""

    def __init__(
        self,
        face: Any,
        widths: tuple[int, ...] = (32, 32, 64, 128, 256, 256, 128, 96, 96),
        depths: tuple[int, ...] = (2, 3, 4, 6, 2, 2, 2, 2),
    ) -> None:
        super().__init__()

        def stage(inputs: int, index: int, level: int) -> nn.Sequential:
            sizes = [inputs, *[widths[index + 1]] * depths[index]]
            return nn.Sequential(*(_Block(face, sizes[i], sizes[i + 1], level) for i in range(depths[index])))

        self.face, self.stem = face, _unit(face, 6, widths[0], 5, 0)
        self.down = nn.ModuleList(
            nn.Sequential(_unit(face, widths[i], widths[i], 2, i + 1), stage(widths[i], i, i + 1)) for i in range(4)
        )
        self.up = nn.ModuleList(_unit(face, widths[4 + i], widths[5 + i], 2, 3 - i, True) for i in range(4))
        self.merge = nn.ModuleList(stage(widths[5 + i] + widths[3 - i], 4 + i, 3 - i) for i in range(4))
        self.head = face.conv(widths[-1], 20, 1, 0)

    def forward(self, x: Any) -> Any:
        levels = [self.stem(x)]
        for down in self.down:
            levels.append(down(levels[-1]))
        x = levels.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(self.face.cat(up(x), levels.pop()))
        return self.face.features(self.head(x))


def copy_weights(source: nn.Module, target: nn.Module, face: str) -> None:
    """From the model on spconv's layers."""
    for own, given in zip(target.state_dict().values(), source.state_dict().values(), strict=True):
        if given.dim() == 5 and given.shape[1] > 1:
            x_fastest = face == "minkowski" or given.shape[1] % 2 == 1
            given = given.permute(*((3, 2, 1) if x_fastest else (1, 2, 3)), 4, 0)
        own.copy_(given.reshape(own.shape))


@dataclass(frozen=True)
class FaceCase:
    name: str
    face: str
    scene: Callable[[], Scene]
    trains: bool  # under autocast; else it infers in fp16
    compiles: bool
    network: Callable[[Any], nn.Module] = MinkUNet


def cases() -> Iterator[FaceCase]:
    for face in FACES:
        for mode, count in (("train", 4), ("infer", 2)):
            for compiles in (False, True):
                name = f"faces/{face}/{mode}" + ("/compile" if compiles else "")
                yield FaceCase(name, face, partial(rooms, count), mode == "train", compiles)


def steps_of(case: FaceCase, device: str) -> dict[str, Callable[[], Tensor]]:
    torch.manual_seed(0)
    torch.compiler.reset()
    dtype = torch.float32 if case.trains or device == "cpu" else torch.float16
    coords, grid = case.scene()
    batches, features = int(coords[:, 0].max()) + 1, torch.randn(len(coords), 6).to(device, dtype)
    models = {OURS: case.network(FACES[case.face]), BASELINE: case.network(_Spconv)}
    copy_weights(models[BASELINE], models[OURS], case.face)

    def step_of(model: Any) -> Callable[[], Tensor]:
        model.to(device, dtype).train(case.trains)
        given = (coords.roll(-1, 1) if model.face is _TorchSparse else coords).to(device)
        call = kernels_torch.compile(model) if case.compiles else model

        def step() -> Tensor:
            if case.trains:
                model.zero_grad()
            with torch.set_grad_enabled(case.trains), torch.autocast("cuda", enabled=case.trains and device == "cuda"):
                out: Tensor = call(model.face.tensor(features, given, grid, batches))
            if case.trains:
                torch.autograd.backward(out, out.detach())
            return out.detach()

        return step

    return {name: step_of(model) for name, model in models.items()}


def measure(case: FaceCase, device: str, rounds: int = 31) -> Row:
    row, steps = Row(case.name), steps_of(case, device)
    row.differences[BASELINE] = difference(steps[BASELINE](), steps[OURS]())
    if not row.differences[BASELINE] <= 2e-2:
        row.problems[BASELINE], row.failed = "disagrees", True
        del steps[BASELINE]
    row.microseconds = in_turns(steps, device, rounds, calls=1, until_done=True)
    return row
