"""The wall time and peak memory of a whole network's step, from coordinates: maps, forward and perhaps backward."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy
import torch
from torch import Tensor, nn

import kernels_torch

from .case import OURS, Row, difference
from .models import Backbone, UNet
from .timing import in_turns
from .voxels import scan

LIBRARIES = {OURS: "kernels_torch.spconv", "spconv": "spconv.pytorch"}

Scene = tuple[Tensor, list[int]]
"""Coordinates and their grid."""


@dataclass(frozen=True)
class NetworkCase:
    name: str
    network: Callable[[Any], nn.Module]
    channels: int
    scene: Callable[[], Scene]
    trains: bool
    precision: str  # f32, f16, or amp for autocast to fp16
    prepare: str | None = None  # the call of kernels_torch that ours goes through


def rooms(count: int) -> Scene:
    """Copies of the office, each with its own axes and offset, and its rows shuffled as data loaders leave them."""
    cells, random = scan("office")[:, 1:], numpy.random.default_rng(0)
    rooms = [(cells.roll(b, 1) + b)[random.permutation(len(cells))] for b in range(count)]
    coords = torch.cat([nn.functional.pad(room, (1, 0), value=b) for b, room in enumerate(rooms)])
    return coords, (coords[:, 1:].amax(0) + 96).tolist()


def _sweeps(merged: bool) -> Scene:
    """A batch of six, or those merged into one frame of about the size of a nuScenes sample."""
    coords = scan("lidar_x6")
    if merged:
        coords[:, 0] = 0
        coords = torch.unique(coords, dim=0)
        coords = coords[numpy.random.default_rng(0).permutation(len(coords))]
    return coords, [41, 1440, 1440]


def cases() -> Iterator[NetworkCase]:
    for case in _as_they_are():
        yield case
        for call in ("fuse", "compile") if case.trains else ("compile", "freeze"):
            yield replace(case, name=f"{case.name}/{call}", prepare=call)


def _as_they_are() -> Iterator[NetworkCase]:
    yield NetworkCase("network/unet/train/amp", UNet, 6, partial(rooms, 4), True, "amp")
    yield NetworkCase("network/unet/train/amp_large", UNet, 6, partial(rooms, 16), True, "amp")
    yield NetworkCase("network/unet/infer/f16", UNet, 6, partial(rooms, 2), False, "f16")
    yield NetworkCase("network/backbone/train/f32", Backbone, 4, partial(_sweeps, False), True, "f32")
    yield NetworkCase("network/backbone/train/amp", Backbone, 4, partial(_sweeps, False), True, "amp")
    yield NetworkCase("network/backbone/infer/f16", Backbone, 4, partial(_sweeps, True), False, "f16")


def _make_step(case: NetworkCase, sp: Any, device: str) -> tuple[nn.Module, Callable[[], Tensor]]:
    """One seed gives every library the same weights and inputs."""
    torch.manual_seed(0)
    dtype = torch.float16 if case.precision == "f16" else torch.float32
    model = case.network(sp).to(device, dtype).train(case.trains)
    coords, grid = case.scene()
    batches = int(coords[:, 0].max()) + 1
    coords, features = coords.to(device), torch.randn(len(coords), case.channels).to(device, dtype)
    if case.prepare and sp.__name__ == LIBRARIES[OURS]:
        example = sp.SparseConvTensor(features, coords, grid, batches)
        model = getattr(kernels_torch, case.prepare)(model, *([example] if case.prepare == "freeze" else []))

    def step() -> Tensor:
        if case.trains:
            model.zero_grad()
        with torch.set_grad_enabled(case.trains), torch.autocast(device, torch.float16, case.precision == "amp"):
            out: Tensor = model(sp.SparseConvTensor(features, coords, grid, batches))
        if case.trains:
            torch.autograd.backward(out, out.detach())
        return out.detach()

    return model, step


def _peak_mebibytes(model: nn.Module, step: Callable[[], Tensor]) -> float:
    """Beyond the weights and inputs."""
    model.zero_grad()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def measure(case: NetworkCase, device: str, rounds: int = 31) -> Row:
    row = Row(case.name)
    made = {}
    for name, module in LIBRARIES.items():
        try:
            made[name] = _make_step(case, import_module(module), device)
        except ModuleNotFoundError as error:
            row.problems[name] = f"no {error.name}"
    steps = {name: step for name, (_, step) in made.items()}
    for name in set(steps) - {OURS}:
        row.differences[name] = difference(steps[name](), steps[OURS]())
        if not row.differences[name] <= (1e-4 if case.precision == "f32" else 2e-2):
            row.problems[name], row.failed = "disagrees", True
            del steps[name]
    row.microseconds = in_turns(steps, device, rounds, calls=1, until_done=True)
    if device == "cuda" and case.prepare != "freeze":  # a frozen model holds its memory between calls
        row.peak_mebibytes = {name: _peak_mebibytes(*made[name]) for name in steps}
    return row
