"""A small network that goes through every operator with a gradient."""

import torch
from support import GRID, voxels

import kernels_torch as kt


class Network(torch.nn.Module):
    def __init__(self, device, dtype):
        super().__init__()
        torch.manual_seed(2)
        shapes = {"first": (16, 3, 3, 3, 8), "second": (16, 3, 3, 3, 16), "mix": (16, 4), "state": (1, 16, 3)}
        for name, shape in (shapes | {"alpha": (1,), "gamma": (16,), "bias": (16,)}).items():
            self.register_parameter(name, torch.nn.Parameter((torch.randn(shape) / 4).to(device, dtype)))

    def forward(self, feats, coords):
        x, cache = kt.sparse_submanifold_conv3d(feats, coords, GRID, self.first, self.bias)
        x, _ = kt.sparse_submanifold_conv3d(kt.dyt(x, self.alpha, self.gamma), coords, GRID, self.second, None, cache)
        parts, state = kt.causal_conv(x[None].split(8, 2), self.mix, self.bias, self.state, silu=True)
        conv_x, _ = kt.recurrent_state(parts, state)
        return (conv_x - 1).square().mean()


def batch(seed, rows, device, dtype):
    torch.manual_seed(seed)
    return torch.randn(rows, 8).to(device, dtype), voxels(rows, device)


def loss_and_gradients(model, run, inputs):
    model.zero_grad()
    loss = run(*inputs)
    loss.backward()
    return [tensor.detach().clone() for tensor in (loss, *(param.grad for param in model.parameters()))]
