"""Models of kernels_torch.spconv under PyTorch's tools."""

import copy
import pickle

import pytest
import torch
from random_networks import small_scene, small_unet
from support import operators_of
from torch import nn
from torch.utils.checkpoint import checkpoint

import kernels_torch.spconv as sp


def step(model, call, x):
    out = call(x).features
    return out, torch.autograd.grad(out.square().sum(), list(model.parameters()))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copies_give_the_same_bits(device, duplicate):
    model, x = small_unet(sp, device), small_scene(sp, device)
    expected = step(model, model, x)
    other = duplicate(model)
    torch.testing.assert_close(step(other, other, duplicate(x)), expected, rtol=0, atol=0)
    with torch.no_grad():
        coarse = model[3](model[0](x))
        assert torch.equal(model[8](duplicate(coarse)).features, model[8](coarse).features)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(device, reentrant):
    def gradients(wrap):
        model, x = small_unet(sp, device), small_scene(sp, device)
        x = model[0](x)
        rest = sp.SparseSequential(*list(model)[1:])
        wrap(lambda feats: rest(x.replace_feature(feats)).features, x.features).square().sum().backward()
        return [param.grad for param in model.parameters()]

    actual = gradients(lambda *call: checkpoint(*call, use_reentrant=reentrant))
    torch.testing.assert_close(actual, gradients(lambda function, feats: function(feats)), rtol=0, atol=0)


@pytest.mark.parametrize("fullgraph", [False, True])
def test_torch_compile(device, fullgraph):
    model = small_unet(sp, device)
    if fullgraph:  # PyTorch cannot trace its BatchNorm over a number of rows that depends on the data
        model = sp.SparseSequential(*(layer for layer in model if layer is not model[7]))
    compiled = torch.compile(model, backend="inductor" if device.type == "cuda" else "aot_eager", fullgraph=fullgraph)
    for seed, rows in enumerate([300, 211, 150]):
        actual, expected = (step(model, call, small_scene(sp, device, rows, seed)) for call in (compiled, model))
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)


def test_a_validation_pass_in_inference_mode_leaves_training_alone(device):
    model, x = small_unet(sp, device).eval(), small_scene(sp, device)
    expected = step(model, model, small_scene(sp, device))
    with torch.inference_mode():
        torch.testing.assert_close([model(y).features for y in (x, small_scene(sp, device))], [expected[0]] * 2)
    torch.testing.assert_close(step(model, model, x), expected, rtol=0, atol=0)


def test_inference_mode_shares_the_maps_of_a_strided_layers_output(device):
    model = sp.SparseSequential(sp.SparseMaxPool3d(2), *(sp.SubMConv3d(4, 4, 3) for _ in range(3))).to(device)
    with torch.inference_mode():
        x = small_scene(sp, device)
        assert operators_of(lambda: model(x))["submanifold_map"] == 1


def unit(device, *later):
    model = sp.SparseSequential(sp.SparseConv3d(4, 8, 3, 2), *later).to(device).eval()
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.1, 1)
    return model


@pytest.mark.parametrize(
    "later",
    [
        lambda: [nn.BatchNorm1d(8, eps=0.1), nn.ReLU(True)],
        lambda: [nn.BatchNorm1d(8, affine=False), nn.GELU()],
        lambda: [sp.SparseBatchNorm(8), sp.SparseReLU()],
        lambda: [nn.SyncBatchNorm(8)],
        lambda: [nn.LeakyReLU(0.3)],
        lambda: [nn.SiLU(), nn.BatchNorm1d(8)],
    ],
)
def test_inference_folds_a_norm_and_an_activation(device, later):
    model, x = unit(device, *later()), small_scene(sp, device)
    with torch.no_grad():
        assert "sparse_conv_fused" in operators_of(lambda: model(x))
    for _ in range(2):
        expected = model(x).features
        with torch.no_grad():
            torch.testing.assert_close(model(x).features, expected)
        for buffer in model.buffers():
            buffer.data += 1  # which PyTorch does not count as an edit


@pytest.mark.parametrize("watched", [0, 1, 2, "all"])
def test_a_hook_sees_what_it_would_without_folding(watched):
    model, x, seen = unit("cpu", nn.BatchNorm1d(8), nn.ReLU()), small_scene(sp), []

    def record(module, inputs, out):
        seen[-1].append(getattr(out, "features", out).detach())

    with (nn.modules.module.register_module_forward_hook if watched == "all" else model[watched].register_forward_hook)(
        record
    ):
        for with_gradients in (True, False):
            seen.append([])
            with torch.set_grad_enabled(with_gradients):
                model(x)
    assert seen[0]
    torch.testing.assert_close(*seen)


def test_other_modules_are_not_folded():
    class Doubled(nn.ReLU):
        def forward(self, x):
            return 2 * x

    x = small_scene(sp)
    for model in (
        unit("cpu", nn.BatchNorm1d(8, track_running_stats=False)),
        unit("cpu", nn.GELU("tanh")),
        unit("cpu", Doubled()),
        unit("cpu", sp.ToDense(), torch.jit.trace(nn.ReLU(), torch.ones(1))),
    ):
        with torch.no_grad():
            assert "sparse_conv_fused" not in operators_of(lambda model=model: model(x))


def test_only_a_strided_map_waits_for_the_gpu(cuda):
    model, x = small_unet(sp, cuda), small_scene(sp, cuda)
    torch.use_deterministic_algorithms(False)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns(UserWarning, match="synchronizing") as waits:
            model(x).dense().sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(waits) == 1


def test_each_plan_is_built_once_and_a_transposed_one_only_for_a_gradient(cuda):
    def plans(work):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            work()
        return sum("fill_tiles" in event.name for event in profile.events())

    x = small_scene(sp, cuda)
    model = sp.SparseSequential(sp.SparseConv3d(4, 8, 2, 2), sp.SubMConv3d(8, 8, 3), sp.SubMConv3d(8, 8, 3)).to(cuda)
    assert plans(lambda: model(x).features.sum().backward()) == 2
    x = small_scene(sp, cuda)
    x.features.requires_grad_()
    assert plans(lambda: model(x).features.sum().backward()) == 3
