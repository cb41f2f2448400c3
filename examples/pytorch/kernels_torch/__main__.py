"""Prints the versions, the build and the GPUs, and checks a small layer on each GPU against the reference."""

import platform
import sys

import torch

from . import Level, __version__, sparse_conv
from ._ops.library import build_record

_TOLERANCE = 5e-3  # of float16, relative to a result's length


def _results(device: str, dtype: torch.dtype) -> list[torch.Tensor]:
    """A convolution's output and gradients, from values that float16 holds."""
    random = torch.Generator().manual_seed(0)
    coords = (torch.rand(1, 12, 12, 12, generator=random) < 0.3).nonzero().int().to(device)
    shapes = [(len(coords), 32), (32, 3, 3, 3, 32), (len(coords), 32)]
    feats, weight, d_out = (torch.randn(shape, generator=random).half().to(device, dtype) for shape in shapes)
    out = sparse_conv(feats.requires_grad_(), weight.requires_grad_(), None, Level(coords).submanifold())
    return [each.detach().cpu().double() for each in (out, *torch.autograd.grad(out, (feats, weight), d_out))]


def _passes(label: str, device: str) -> bool:
    try:
        pairs = zip(_results(device, torch.float16), _results("cpu", torch.float64), strict=True)
    except (RuntimeError, ValueError) as error:
        print(f"{label}: FAILED: {error}")
        return False
    errors = torch.stack([(found - expected).norm() / expected.norm() for found, expected in pairs])
    passes = bool(errors.max() < _TOLERANCE)
    print(f"{label}: {'ok' if passes else 'FAILED'}, {errors.max():.1e} from the reference")
    return passes


def main() -> int:
    build = build_record()
    print(f"kernels_torch {__version__}, built for {build['tag']}")
    print(f"PyTorch {torch.__version__} with CUDA {torch.version.cuda}, Python {platform.python_version()}")
    print("Architectures:", *build["architectures"])
    if build["left_out"]:
        print("Left out:", *build["left_out"])
    gpus = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    if not gpus:
        return int(not _passes("PyTorch finds no GPU. On the CPU", "cpu"))
    labels = [f"GPU {index}, {gpu.name}, sm_{gpu.major}{gpu.minor}" for index, gpu in enumerate(gpus)]
    if {"sparse_conv", "neighbor_map"} & set(build["left_out"]):
        print(*(f"{label}: not checked, since the convolution is left out" for label in labels), sep="\n")
        return 0
    outcomes = [_passes(label, f"cuda:{index}") for index, label in enumerate(labels)]
    return int(not all(outcomes))


if __name__ == "__main__":
    sys.exit(main())
