"""Trains a small sparse U-Net to find a surface's outward normals from its occupied voxels alone.

The shapes are random blends of ellipsoids, so each step has new ones, with exact labels. It needs tqdm and matplotlib.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import torch
from matplotlib.figure import Figure
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional
from tqdm import trange

import kernels_torch as kt
import kernels_torch.spconv as spconv


class Shapes(NamedTuple):
    voxels: spconv.SparseConvTensor  # every feature is 1
    normals: Tensor


def random_shapes(count: int, size: int, seed: int, device: str) -> Shapes:
    """A shape is where a smooth field is negative, and its normal is the field's gradient."""
    random = torch.Generator().manual_seed(seed)
    centres = (torch.rand(count, 4, 1, 3, generator=random) - 0.5) * 0.8
    radii = torch.rand(count, 4, 1, 3, generator=random) * 0.35 + 0.2
    turns = torch.linalg.qr(torch.randn(count, 4, 3, 3, generator=random)).Q
    line = torch.linspace(-1, 1, size, device=device)
    points = torch.cartesian_prod(line, line, line).repeat(count, 1, 1, 1).requires_grad_()
    ellipsoids = ((points - centres.to(device)) @ (turns / radii).to(device)).norm(dim=-1) - 1
    field = -(-6 * ellipsoids).logsumexp(1)
    gradient = torch.autograd.grad(field.sum(), points)[0].view(count, size, size, size, 3)

    outside = field.view(count, size, size, size) > 0
    surface = ~outside & functional.max_pool3d(outside.float(), 3, 1, 1).bool()
    indices = surface.nonzero().int()
    voxels = spconv.SparseConvTensor(torch.ones(len(indices), 1, device=device), indices, [size] * 3, count)
    return Shapes(voxels, functional.normalize(gradient[surface]))


def unit(conv: spconv.conv.SparseConvolution) -> nn.Module:
    return spconv.SparseSequential(conv, nn.BatchNorm1d(conv.out_channels), nn.ReLU())


class Stage(spconv.SparseModule):
    """One resolution of the U-Net, with all the coarser ones inside it."""

    def __init__(self, width: int, *coarser: int) -> None:
        super().__init__()
        key = f"down{len(coarser)}"
        self.detour = spconv.SparseSequential(
            unit(spconv.SparseConv3d(width, coarser[0], 2, stride=2, bias=False, indice_key=key)),
            unit(spconv.SubMConv3d(coarser[0], coarser[0], 3, bias=False)),
            Stage(*coarser) if len(coarser) > 1 else spconv.Identity(),
            unit(spconv.SparseInverseConv3d(coarser[0], width, 2, bias=False, indice_key=key)),
        )
        self.merge = unit(spconv.SubMConv3d(2 * width, width, 3, bias=False))

    def forward(self, x: spconv.SparseConvTensor) -> spconv.SparseConvTensor:
        y = self.detour(x)
        merged: spconv.SparseConvTensor = self.merge(y.replace_feature(torch.cat([x.features, y.features], 1)))
        return merged


def unet(width: int) -> nn.Module:
    stem = unit(spconv.SubMConv3d(1, width, 5, bias=False))
    return spconv.SparseSequential(stem, Stage(width, 2 * width, 2 * width, 4 * width), spconv.SubMConv3d(width, 3, 1))


def errors_in_degrees(found: Tensor, normals: Tensor) -> Tensor:
    return functional.cosine_similarity(found, normals).clamp(-1, 1).acos().rad2deg()


@torch.no_grad()
def predict(model: nn.Module, shapes: Shapes) -> Tensor:
    return functional.normalize(model.eval()(shapes.voxels).features)


def draw(shapes: Shapes, found: Tensor, path: Path) -> None:
    """The first shape, from above. A normal's three components are its colour."""
    size = shapes.voxels.spatial_shape[0]
    values = torch.cat([shapes.normals, found, errors_in_degrees(found, shapes.normals)[:, None]], 1)
    cells = shapes.voxels.replace_feature(values).dense(channels_first=False)[0].cpu()
    top, height = (cells.any(-1) * torch.arange(1, size + 1)).max(-1)
    seen = cells.take_along_dim(height[..., None, None], 2)[:, :, 0]
    seen[top == 0] = torch.nan
    colours = (seen[..., :6] / 2 + 0.5).nan_to_num(1).clamp(0, 1)

    figure = Figure(figsize=(9, 3), layout="constrained")
    panels = {"true normals": colours[..., :3], "predicted": colours[..., 3:], "error in degrees": seen[..., 6]}
    for axes, (title, pixels) in zip(figure.subplots(1, 3, squeeze=False)[0], panels.items(), strict=True):
        image = axes.imshow(pixels.numpy(), vmin=0, vmax=20)
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image)
    figure.savefig(path)


def export(model: nn.Module, options: argparse.Namespace, device: str) -> None:
    """Calibration takes shapes from training, and not those of the validation."""
    usual = [random_shapes(options.batch, options.size, seed, device).voxels for seed in (1, 2, 3)]
    path = options.out / "normals.safetensors"
    if options.precision is None:
        kt.export_network(model.eval(), usual[0], path)
        return
    usual = [voxels.replace_feature(voxels.features.half()) for voxels in usual]
    kt.export_network(model.eval().half(), usual[0], path, precision=options.precision, calibration=usual)


def train(options: argparse.Namespace, device: str) -> None:
    torch.manual_seed(0)
    model = unet(options.width).to(device)
    optimizer = kt.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, options.steps)
    validation = random_shapes(2 * options.batch, options.size, 0, device)

    def validate(step: int) -> None:
        error = errors_in_degrees(predict(model, validation), validation.normals).mean()
        progress.write(f"step {step:4}: validation error {error:.2f} degrees")

    progress = trange(1, options.steps + 1, unit="step")
    validate(0)
    for step in progress:
        shapes = random_shapes(options.batch, options.size, step, device)
        with torch.autocast("cuda", torch.bfloat16, enabled=device == "cuda"):
            found = model.train()(shapes.voxels).features
        optimizer.zero_grad()
        (found.float() - shapes.normals).norm(dim=1).mean().backward()
        optimizer.step()
        schedule.step()
        if step * 5 % options.steps < 5:
            validate(step)

    torch.save(model.state_dict(), options.out / "normals.pt")
    draw(validation, predict(model, validation), options.out / "normals.png")
    voxels = validation.voxels
    for_cpp = {"indices": voxels.indices.contiguous(), "features": voxels.features, "target": validation.normals}
    save_file(for_cpp, options.out / "validation.safetensors")
    export(model, options, device)
    print(f"Wrote {options.out}/normals.pt and normals.png. To run the model without Python:")
    print(f"sparse_infer {options.out}/normals.safetensors {options.out}/validation.safetensors")


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("build/normals"), help="the folder for weights and picture")
    parser.add_argument("--precision", choices=("int8", "fp8"), help="exports it in fp16, with wide layers in 8 bits")
    sizes = {  # the least value, and the defaults on a GPU and on the much slower CPU
        "steps": (5, 600, 150, "of training"),
        "size": (16, 96, 32, "voxels along each axis"),
        "batch": (2, 4, 2, "shapes in a step"),
        "width": (1, 32, 8, "channels at the finest resolution"),
    }
    for name, (_, on_gpu, on_cpu, text) in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=on_gpu if device == "cuda" else on_cpu, help=text)
    options = parser.parse_args()
    for name, (least, *_) in sizes.items():
        if getattr(options, name) < least:
            parser.error(f"--{name} must be at least {least}")
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--out: {error}")
    train(options, device)


if __name__ == "__main__":
    main()
