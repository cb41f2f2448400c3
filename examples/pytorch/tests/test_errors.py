"""Each tensor of each call in turn gets a wrong device, type, size or stride."""

import re

import pytest
import torch
from support import GRID, voxels

import kernels_torch as kt

ADAM = {"step": 1, "beta1": 0.9, "beta2": 0.99, "lr": 0.1, "eps": 1e-8}
MOMENTS = ["param", "grad", "exp_avg", "exp_avg_sq"]
CONV = {"parts": (2, 5, 4), "weight": (4, 4), "bias": (4,), "state": (2, 4, 3)}
CALLS = {
    kt.adam_upd: (dict.fromkeys(MOMENTS, (3, 4)), ADAM),
    kt.masked_adam_upd: (dict.fromkeys(MOMENTS, (3, 4)), ADAM),
    kt.adam_upd_with_perlr: (dict.fromkeys([*MOMENTS, "perlr"], (3, 4)), ADAM),
    kt.dyt: ({"x": (3, 4), "alpha": (1,), "gamma": (4,), "beta": (4,)}, {}),
    kt.recurrent_state: ({"parts": (2, 5, 4), "state": (2, 4, 3)}, {}),
    kt.causal_conv: (CONV, {}),
    kt.causal_conv_update: (CONV | {"slots": (2,)}, {}),
    kt.sparse_conv: ({"feats": (6, 4), "weight": (5, 2, 4), "bias": (5,), "neighbors": (3, 2)}, {}),
    kt.sparse_submanifold_conv3d: (
        {"feats": (6, 4), "coords": (6, 4), "weight": (5, 3, 3, 3, 4), "bias": (5,)},
        {"shape": GRID},
    ),
}
FAULTS = {
    "device": lambda tensor: tensor.cpu(),
    "dtype": lambda tensor: tensor.long(),
    "size": lambda tensor: torch.stack([tensor, tensor], -1),
    "stride": lambda tensor: torch.stack([tensor, tensor], -1)[..., 0],
}


def cases():
    for call, (shapes, _) in CALLS.items():
        for i, name in enumerate(shapes):
            for fault in FAULTS:
                sets_the_others = i == 0 and (fault == "device" or (fault == "size" and name in ("param", "x")))
                if not sets_the_others and (name, fault) != ("alpha", "stride"):
                    yield pytest.param(call, name, fault, id=f"{call.__name__}-{name}-{fault}")


@pytest.mark.parametrize(("call", "name", "fault"), list(cases()))
def test_a_bad_tensor_is_named_and_nothing_is_written(request, call, name, fault):
    device = request.getfixturevalue("cuda") if fault == "device" or torch.cuda.is_available() else "cpu"
    shapes, options = CALLS[call]
    tensors = {
        key: (torch.rand(shape) * 2).to(device, torch.int32 if key in ("coords", "neighbors", "slots") else None)
        for key, shape in shapes.items()
    }

    def run():
        return call(**{key: [value] if key == "parts" else value for key, value in tensors.items()}, **options)

    run()
    tensors[name] = FAULTS[fault](tensors[name])
    before = {key: value.clone() for key, value in tensors.items()}
    with pytest.raises(TypeError if fault == "dtype" else ValueError, match=rf": {name}(\[0\])? must"):
        run()
    torch.testing.assert_close(tensors, before, rtol=0, atol=0)


def test_other_arguments_of_the_sparse_convolution_are_named(device):
    good = {"feats": torch.ones(6, 4, device=device), "coords": voxels(6, device), "shape": GRID}
    good["weight"] = torch.ones(5, 3, 3, 3, 4, device=device)
    for name, value in [
        ("shape", (1, 2, 3, 4)),
        ("weight", torch.ones(5, 2, 2, 2, 4, device=device)),
        ("weight", torch.ones(5, 3, 3, 3, 3, device=device)),
        ("coords", voxels(7, device)),
        ("dilation", (1, 0, 1)),
        ("dilation", (1, 1)),
        ("neighbor_cache", kt.build_neighbor_cache(good["coords"], 5)),
        ("neighbor_cache", kt.build_neighbor_cache(good["coords"], 3, 2)),
        ("neighbor_cache", kt.build_neighbor_cache(voxels(7, device))),
        ("neighbor_cache", torch.zeros(6, 27)),
    ]:
        with pytest.raises((ValueError, TypeError), match=f": {name}"):
            kt.sparse_submanifold_conv3d(**good | {name: value})


def test_the_rules_of_the_library_and_of_lists_reach_the_caller(device):
    a, b, c, d = torch.ones(4, 1, 2, 4, device=device)
    half = [tensor.half() for tensor in (a, b, c, d)]
    neighbors = torch.zeros(2, 1, device=device, dtype=torch.int32)
    for call, message in [
        (lambda: kt.adam_upd(a, b, c, d, **ADAM | {"step": 0}), "step must be at least 1"),
        (lambda: kt.adam_upd(a, b, c, d, **ADAM | {"beta1": 1}), "beta1 must be in [0, 1)"),
        (lambda: kt.adam_upd(a, b, c, c, **ADAM), "exp_avg_sq must not overlap exp_avg"),
        (lambda: kt.adam_upd(*half, **ADAM), "exp_avg must be Float"),
        (lambda: kt.adam_upd(a, b.mT.contiguous().mT, c, d, **ADAM), "grad must have the strides of param"),
        (lambda: kt.dyt(a, b[0, 0, 0], dim=3), "dim is 3"),
        (lambda: kt.dyt(a.expand(3, 2, 4), b[0, 0, 0]), "x must be contiguous, or a column slice"),
        (lambda: kt.recurrent_state(a, b), "parts must be a list"),
        (lambda: kt.recurrent_state([], b), "parts must hold one to three"),
        (lambda: kt.recurrent_state([a] * 4, b), "parts must hold one to three"),
        (lambda: kt.recurrent_state([a, a[:, :1]], b), "parts[1] must have shape"),
        (lambda: kt.causal_conv([a], b[0].T.contiguous(), offsets=neighbors), "offsets must have shape"),
        (lambda: kt.sparse_conv(a[0], b[:, :1], None, neighbors, neighbors), "plan must have shape"),
    ]:
        with pytest.raises((ValueError, TypeError), match=re.escape(message)):
            call()
