"""Each tensor of each call in turn gets a wrong device, type or size, which is refused; or another layout or
integer type, which changes nothing."""

import re

import pytest
import torch
from support import GRID, JIT_TRACE, voxels
from torch.utils._pytree import tree_leaves

import kernels_torch as kt

ADAM = {"step": 1, "beta1": 0.9, "beta2": 0.99, "lr": 0.1, "eps": 1e-8}
MOMENTS = ["param", "grad", "exp_avg", "exp_avg_sq"]
CONV = {"parts": (2, 5, 4), "weight": (4, 4), "bias": (4,), "state": (2, 4, 3)}
DELTA = (
    dict.fromkeys(["q", "k"], (2, 3, 1, 4))
    | dict.fromkeys(["v", "z"], (2, 3, 2, 5))
    | {"a": (2, 3, 2), "b": (2, 3, 2), "a_log": (2,), "dt_bias": (2,), "state": (2, 2, 5, 4), "norm_weight": (5,)}
)
CALLS = {
    kt.adam_upd: (dict.fromkeys(MOMENTS, (3, 4)), ADAM),
    kt.masked_adam_upd: (dict.fromkeys(MOMENTS, (3, 4)), ADAM),
    kt.adam_upd_with_perlr: (dict.fromkeys([*MOMENTS, "perlr"], (3, 4)), ADAM),
    kt.dyt: ({"x": (3, 4), "alpha": (1,), "gamma": (4,), "beta": (4,)}, {}),
    kt.dyt_residual: ({"x": (3, 4), "residual": (3, 4), "alpha": (1,), "shift": (1,)}, {"function": "erf"}),
    kt.recurrent_state: ({"parts": (2, 5, 4), "state": (2, 4, 3)}, {}),
    kt.causal_conv: (CONV, {}),
    kt.causal_conv_update: (CONV | {"slots": (2,)}, {}),
    kt.gated_delta: (DELTA, {}),
    kt.gated_delta_prefill: (DELTA | {"slots": (2,)}, {}),
    kt.gated_delta_step: (
        DELTA | {"conv_weight": (18, 4), "conv_bias": (18,), "conv_state": (2, 18, 3), "slots": (2,)},
        {},
    ),
    kt.sparse_conv: ({"feats": (6, 4), "weight": (5, 2, 4), "bias": (5,), "neighbors": (3, 2)}, {}),
    kt.sparse_submanifold_conv3d: (
        {"feats": (6, 4), "coords": (6, 4), "weight": (5, 3, 3, 3, 4), "bias": (5,)},
        {"shape": GRID},
    ),
}
FAULTS = {
    "device": lambda tensor: tensor.cpu(),
    "dtype": lambda tensor: tensor.long() if tensor.is_floating_point() else tensor.float(),
    "size": lambda tensor: torch.stack([tensor, tensor], -1),
}
LAYOUTS = {
    "every other": lambda tensor: torch.stack([tensor, tensor], -1)[..., 0],
    "reversed dims": lambda tensor: (
        tensor.permute(*range(tensor.dim())[::-1]).contiguous().permute(*range(tensor.dim())[::-1])
    ),
    "sliced": lambda tensor: torch.cat([tensor, tensor], -1)[..., tensor.shape[-1] :],
    "int64": lambda tensor: tensor.clone() if tensor.is_floating_point() else tensor.long(),
}


def arguments(call, device):
    torch.manual_seed(0)
    tensors = {
        key: (torch.rand(shape) * 2).to(device, torch.int32 if key in ("coords", "neighbors") else None)
        for key, shape in CALLS[call][0].items()
    }
    return tensors | ({"slots": torch.tensor([1, 0], dtype=torch.int32, device=device)} if "slots" in tensors else {})


def results_of(call, tensors):
    given = {key: [value] if key == "parts" else value for key, value in tensors.items()}
    return [leaf for leaf in tree_leaves(call(**given, **CALLS[call][1])) if isinstance(leaf, torch.Tensor)]


def cases():
    for call, (shapes, _) in CALLS.items():
        for i, name in enumerate(shapes):
            for fault in FAULTS:
                sets_the_others = i == 0 and (fault == "device" or (fault == "size" and name in ("param", "x")))
                if not sets_the_others:
                    yield pytest.param(call, name, fault, id=f"{call.__name__}-{name}-{fault}")


@pytest.mark.parametrize(("call", "name", "fault"), list(cases()))
def test_a_bad_tensor_is_named_and_nothing_is_written(request, call, name, fault):
    device = request.getfixturevalue("cuda") if fault == "device" or torch.cuda.is_available() else "cpu"
    tensors = arguments(call, device)
    results_of(call, tensors)
    tensors[name] = FAULTS[fault](tensors[name])
    before = {key: value.clone() for key, value in tensors.items()}
    with pytest.raises(TypeError if fault == "dtype" else ValueError, match=rf": {name}(\[0\])? must"):
        results_of(call, tensors)
    torch.testing.assert_close(tensors, before, rtol=0, atol=0)


def everything_from(call, tensors):
    """The results, the gradients if there are any, and the arguments afterwards."""
    leaves = [tensor.requires_grad_() for tensor in tensors.values() if tensor.is_floating_point()]
    results = results_of(call, tensors)
    if results and results[0].requires_grad:
        results += torch.autograd.grad(sum(result.square().sum() for result in results), leaves)
    return [*results, *leaves]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("call", CALLS)
def test_any_layout_and_index_type_gives_the_same_results(device, call, layout):
    expected = everything_from(call, arguments(call, device))
    for names in [*([name] for name in CALLS[call][0]), CALLS[call][0]]:
        tensors = arguments(call, device)
        tensors |= {name: LAYOUTS[layout](tensors[name]) for name in names}
        torch.testing.assert_close(everything_from(call, tensors), expected)


@pytest.mark.parametrize("call", CALLS)
def test_meta_tensors_give_shapes(call):
    actual, expected = (everything_from(call, arguments(call, device)) for device in ("meta", "cpu"))
    assert [(t.shape, t.dtype, t.is_meta) for t in actual] == [(t.shape, t.dtype, True) for t in expected]


@pytest.mark.parametrize("call", CALLS)
def test_a_meta_tensor_beside_real_ones_is_refused(device, call):
    for name in list(CALLS[call][0])[1:]:
        tensors = arguments(call, device)
        with pytest.raises(ValueError, match=r"is on (the )?meta"):
            results_of(call, tensors | {name: tensors[name].to("meta")})
        torch.testing.assert_close(tensors, arguments(call, device), rtol=0, atol=0)


def test_a_meta_map_or_gradient_beside_real_tensors_is_refused(device):
    coords, feats = voxels(6, device), torch.ones(6, 4, device=device)
    neighbors, params = kt.submanifold_map(coords), [feats.requires_grad_(), feats.detach().to("meta").requires_grad_()]
    for param in params:
        param.grad = torch.ones_like(param)
    for call in (
        lambda: kt.sparse_max_pool(feats, neighbors.to("meta")),
        lambda: kt.sparse_to_dense(feats, coords.to("meta"), 2, GRID),
        lambda: kt.sparse_conv_plan(neighbors, coords.to("meta")),
        lambda: kt.map_onto(coords.to("meta"), coords, 3),
        kt.AdamW(params).step,
    ):
        with pytest.raises(ValueError, match=r"is on (the )?meta"):
            call()


@JIT_TRACE
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("call", CALLS)
def test_torch_jit_trace_follows_new_values_or_is_refused(call):
    def run(*values):
        results = results_of(call, dict(zip(CALLS[call][0], values, strict=True)))
        return (*results, *[value + 0 for value in values])

    def others():
        return [each.flip(-1) for each in arguments(call, "cpu").values()]

    traced = torch.jit.trace(run, tuple(arguments(call, "cpu").values()), check_trace=False)
    torch.testing.assert_close(traced(*others()), run(*others()))


@pytest.mark.parametrize("call", CALLS)
def test_forward_mode_is_refused(device, call):
    for name, tensor in arguments(call, device).items():
        if tensor.is_floating_point():
            with pytest.raises(NotImplementedError, match="forward-mode"):
                torch.func.jvp(
                    lambda x, name=name: results_of(call, arguments(call, device) | {name: x}), (tensor,), (tensor,)
                )


DIFFERENTIABLE = [
    kt.dyt,
    kt.dyt_residual,
    kt.recurrent_state,
    kt.causal_conv,
    kt.sparse_conv,
    kt.sparse_submanifold_conv3d,
]


@pytest.mark.parametrize("call", DIFFERENTIABLE)
def test_torch_func_gives_the_gradient_and_a_second_one_is_refused(device, call):
    tensors = arguments(call, device)
    name, x = next(iter(tensors.items()))

    def loss(x):
        return results_of(call, tensors | {name: x})[0].square().sum()

    functional = torch.func.grad(loss)(x)
    (gradient,) = torch.autograd.grad(loss(x.requires_grad_()), x, create_graph=True)
    assert gradient.any()
    torch.testing.assert_close(functional, gradient)
    with pytest.raises(RuntimeError, match=r"derivative for kernels_torch::\w+_backward is not implemented"):
        (gradient.square().sum() + x.sum()).backward()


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
        ("neighbor_cache", kt.Level(good["coords"]).submanifold(5)),
        ("neighbor_cache", kt.Level(good["coords"]).submanifold(3, 2)),
        ("neighbor_cache", kt.Level(voxels(7, device)).submanifold()),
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
        (lambda: kt.adam_upd(a, b, c[:, :1].expand(1, 2, 4), d, **ADAM), "exp_avg is written"),
        (lambda: kt.dyt(a, b[0, 0, 0], dim=3), "dim is 3"),
        (lambda: kt.causal_conv_update([a], b[0].T, None, c[0, 0, 0].expand(1, 4, 1)), "state is written"),
        (lambda: kt.Level(torch.full((1, 4), 2**31, device=device)), "coords must fit int32"),
        (lambda: kt.recurrent_state(a, b), "parts must be a list"),
        (lambda: kt.recurrent_state([], b), "parts must hold one to three"),
        (lambda: kt.recurrent_state([a] * 4, b), "parts must hold one to three"),
        (lambda: kt.recurrent_state([a, a[:, :1]], b), "parts[1] must have shape"),
        (lambda: kt.causal_conv([a], b[0].T.contiguous(), offsets=neighbors), "offsets must have shape"),
        (
            lambda: kt.sparse_conv(a[0], b[:, :1], None, neighbors, neighbors),
            "plan must be the result of sparse_conv_plan",
        ),
    ]:
        with pytest.raises((ValueError, TypeError), match=re.escape(message)):
            call()
