"""kernels_torch.nn against PyTorch's modules."""

import pytest
import torch
from support import FLOATS, assert_near, leaf
from torch import nn
from torch.nn import functional

import kernels_torch as kt
from kernels_torch._versions import RMS_NORM_PROMOTES


def pair(name, *arguments, device, dtype, **options):
    """Ours, and PyTorch's in double on the CPU, with one random state."""
    ours = getattr(kt.nn, name)(*arguments, device=device, dtype=dtype, **options)
    for tensor in ours.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    theirs = getattr(nn, name)(*arguments, dtype=torch.float64, **options)
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs


def assert_same_step(ours, theirs, inputs, call_ours, call_theirs):
    exact = [tensor.detach().cpu().double().requires_grad_() for tensor in inputs]
    found, expected = call_ours(*inputs), call_theirs(*exact)
    assert found.dtype == inputs[0].dtype
    slopes = torch.randn_like(found)
    gradients = torch.autograd.grad(found, [*inputs, *ours.parameters()], slopes)
    exact_gradients = torch.autograd.grad(expected, [*exact, *theirs.parameters()], slopes.cpu().double())
    for one, other in zip([found, *gradients], [expected, *exact_gradients], strict=True):
        assert_near(one, other)


@pytest.mark.parametrize(("dtype", "parameters"), [(each, each) for each in FLOATS] + [(torch.half, torch.float)])
@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_with_a_residual_and_an_activation(device, dtype, parameters, training):
    ours, theirs = (norm.train(training) for norm in pair("BatchNorm1d", 12, device=device, dtype=parameters))
    inputs = [leaf(300, 12, device=device, dtype=dtype) for _ in range(2)]
    assert_same_step(
        ours, theirs, inputs, lambda x, skip: ours(x, skip, "silu"), lambda x, skip: functional.silu(theirs(x) + skip)
    )
    assert_near(ours.running_mean, theirs.running_mean)
    assert_near(ours.running_var, theirs.running_var)
    assert ours.num_batches_tracked.item() == theirs.num_batches_tracked.item() == training


@pytest.mark.parametrize(
    "options", [{"momentum": None}, {"affine": False}, {"track_running_stats": False}, {"eps": 0.3, "momentum": 0.7}]
)
@pytest.mark.parametrize("shape", [(50, 6), (4, 6, 5)])
def test_batch_norm_takes_pytorchs_options(device, options, shape):
    ours, theirs = pair("BatchNorm1d", 6, device=device, dtype=torch.float64, **options)
    for training in (True, True, False):
        assert_same_step(ours, theirs, [leaf(*shape, device=device)], ours.train(training), theirs.train(training))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), check_device=False)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("LayerNorm", [20], {}),
        ("LayerNorm", [3, 20], {"bias": False}),
        ("LayerNorm", [20], {"elementwise_affine": False}),
        ("RMSNorm", [20], {"eps": 0.1}),
    ],
)
def test_norms_over_channels(device, dtype, name, shape, options):
    ours, theirs = pair(name, shape, device=device, dtype=dtype, **options)
    x = leaf(7, 3, 20, device=device, dtype=dtype)
    assert_same_step(ours, theirs, [x], lambda x: ours(x, "gelu"), lambda x: functional.gelu(theirs(x)))


@pytest.mark.parametrize("name", ["BatchNorm1d", "LayerNorm", "RMSNorm"])
def test_any_strides_finite_differences_and_no_rows(device, name):
    ours, theirs = pair(name, 4, device=device, dtype=torch.float64)
    for view in (lambda x: x[:, 1:5], lambda x: x.T[:, :4], lambda x: x[::2, ::2]):
        assert_same_step(
            ours, theirs, [leaf(8, 8, device=device)], lambda x, f=view: ours(f(x)), lambda x, f=view: theirs(f(x))
        )
    assert torch.autograd.gradcheck(lambda x: ours(x, activation="leaky_relu"), leaf(5, 4, device=device))
    ours(leaf(0, 4, device=device)).sum().backward()
    assert ours.weight.grad.eq(0).all()


@pytest.mark.parametrize("name", ["BatchNorm1d", "LayerNorm", "RMSNorm"])
@pytest.mark.filterwarnings("ignore:Mismatch dtype")
def test_autocast_gives_pytorchs_type_and_values(device, name):
    x = torch.randn(40, 8, device=device, dtype=torch.bfloat16) * 1e-3
    with torch.autocast(device.type, torch.bfloat16):
        results = [getattr(package, name)(8, device=device)(x) for package in (kt.nn, nn)]
    rounds_within = name == "RMSNorm" and RMS_NORM_PROMOTES  # PyTorch's float result has then been in bf16
    torch.testing.assert_close(*results, **{"rtol": 1.6e-2, "atol": 1e-5} if rounds_within else {})


def test_one_row_trains(device):
    norm = kt.nn.BatchNorm1d(2, momentum=0.5, device=device)
    assert norm(torch.tensor([[4.0, 6.0]], device=device)).tolist() == [[0, 0]]
    assert (norm.running_mean.tolist(), norm.running_var.tolist()) == ([2, 3], [1, 1])


def test_bad_input_is_named_and_changes_nothing(device):
    norm, x = kt.nn.BatchNorm1d(4, device=device), torch.ones(3, 4, device=device)
    for call, message in [
        (lambda: norm(x[:, :3]), r"weight must have shape \[3\]"),
        (lambda: norm(x, x[:2]), "residual must have shape"),
        (lambda: norm(x, x.double()), "residual must be Float"),
        (lambda: norm(x, activation="tanh"), "activation must be one of"),
        (lambda: norm(x.long()), "x must be Half"),
        (lambda: norm(x[..., None], activation="relu"), r"needs \[rows, channels\]"),
        (lambda: kt.nn.LayerNorm(5, elementwise_affine=False)(x), r"must end in the normalized_shape \[5\]"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    assert norm.num_batches_tracked == 0
    assert not norm.running_mean.any()
