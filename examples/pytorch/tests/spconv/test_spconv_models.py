"""Models of kernels_torch.spconv under PyTorch's tools."""

import copy
import pickle
from functools import partial

import pytest
import torch
from random_networks import small_scene, small_unet
from support import JIT_TRACE, WHOLE_GRAPH, operators_of
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import kernels_torch as kt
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


@pytest.mark.parametrize("fullgraph", [False, pytest.param(True, marks=WHOLE_GRAPH)])
def test_a_checkpoint_in_compiled_code_may_return_a_sparse_tensor(device, fullgraph):
    convolutions = [
        sp.SubMConv3d(4, 4, size, indice_key=key) for size, key in [(3, "a"), (3, "a"), (1, None), (3, None)]
    ]
    model, x = sp.SparseSequential(*convolutions).to(device), small_scene(sp, device)

    def rebuild(x):
        return sp.SparseConvTensor(x.features + 0, x.indices, x.spatial_shape, x.batch_size)

    def checkpointed(x):
        for layer in (*convolutions, rebuild):
            x = checkpoint(layer, x, use_reentrant=False)
        return x

    torch.compiler.reset()
    compiled = torch.compile(checkpointed, backend="aot_eager", fullgraph=fullgraph)
    torch.testing.assert_close(step(model, compiled, x), step(model, model, x))


def test_saved_tensors_may_be_moved_away_and_back(device):
    model, x = small_unet(sp, device), small_scene(sp, device)
    x.indices[:20] = x.indices[20:40]
    with torch.autograd.graph.saved_tensors_hooks(
        lambda saved: saved.to("cpu", copy=True), lambda saved: saved.to(device)
    ):
        actual = step(model, model, x)
    torch.testing.assert_close(actual, step(model, model, x), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("fullgraph", [False, pytest.param(True, marks=WHOLE_GRAPH)])
def test_torch_compile(device, fullgraph):
    model = small_unet(sp, device)
    if fullgraph:  # PyTorch cannot trace its BatchNorm over a number of rows that depends on the data
        model = sp.SparseSequential(*(layer for layer in model if layer is not model[7]))
    compiled = torch.compile(model, backend="inductor" if device.type == "cuda" else "aot_eager", fullgraph=fullgraph)
    for seed, rows in enumerate([300, 211, 150]):
        actual, expected = (step(model, call, small_scene(sp, device, rows, seed)) for call in (compiled, model))
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)


class FromPoints(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = sp.SubMConv3d(4, 4, 3), sp.SparseBatchNorm(4)
        self.down = sp.SparseSequential(sp.SparseConv3d(4, 4, 2, 2), sp.SparseReLU())

    def forward(self, features, indices, batches):
        return self.down(self.norm(self.conv(sp.SparseConvTensor(features, indices, [8, 9, 10], batches)))).dense()


def test_torch_fx_traces_a_model_that_builds_its_own_tensor(device):
    class Tracer(torch.fx.Tracer):
        def is_leaf_module(self, module, name):
            return isinstance(module, sp.conv.SparseConvolution | sp.SparseBatchNorm | sp.SparseReLU)

    model, x = FromPoints().to(device).eval(), small_scene(sp, device)
    with torch.no_grad():
        traced = torch.fx.GraphModule(model, Tracer().trace(model))
    assert [node.target for node in traced.graph.nodes if node.op == "call_module"] == [
        "conv",
        "norm",
        "down.0",
        "down.1",
    ]
    torch.testing.assert_close(traced(x.features, x.indices, 2), model(x.features, x.indices, 2))


@JIT_TRACE
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_torch_jit_trace_is_refused():
    x, model = small_scene(sp), FromPoints()
    with pytest.raises(ValueError, match=r"torch\.jit\.trace cannot follow"):
        torch.jit.trace(model, (x.features, x.indices, torch.tensor(2)))


@pytest.mark.parametrize("kind", [nn.SyncBatchNorm, kt.nn.SyncBatchNorm])
@pytest.mark.parametrize("prepare", [copy.deepcopy, lambda model: kt.fuse(copy.deepcopy(model))])
def test_a_converted_sparse_batch_norm_still_takes_a_sparse_tensor(device, kind, prepare):
    model, x = FromPoints().to(device), small_scene(sp, device)
    converted = kind.convert_sync_batchnorm(prepare(model))
    assert isinstance(converted.norm, nn.SyncBatchNorm)
    torch.testing.assert_close(converted(x.features, x.indices, 2), model(x.features, x.indices, 2))
    alone = kt.nn.SyncBatchNorm.convert_sync_batchnorm(prepare(model.norm))
    torch.testing.assert_close(alone(x).features, model.norm(x).features)
    converted.norm = nn.SyncBatchNorm(4)
    assert type(converted.norm) is nn.SyncBatchNorm


@pytest.mark.parametrize("name", ["weight", "bias"])
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_a_layer_whose_weights_are_on_the_meta_device_is_refused(device, name, fused, training):
    x = small_scene(sp, device)
    for layers in (
        [sp.SubMConv3d(4, 4, 3)],
        [sp.SubMConv3d(4, 4, 1)],
        [sp.SubMConv3d(4, 4, 1, groups=2)],
        [sp.SparseConv3d(4, 4, 2, 2)],
        [sp.SubMConv3d(4, 4, 3), kt.nn.BatchNorm1d(4)],
        [kt.nn.LayerNorm(4)],
        [kt.nn.DyT(4)],
    ):
        model = sp.SparseSequential(*layers, *[nn.ReLU()] * fused).to(device).train(training)
        setattr(layers[-1], name, nn.Parameter(getattr(layers[-1], name).to("meta")))
        with torch.set_grad_enabled(training), pytest.raises(ValueError, match="is on the meta device"):
            model(x)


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


def folds(model, x):
    """Whether a convolution is given an epilogue."""
    lengths = []

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator is torch.ops.kernels_torch.sparse_conv.default:
                lengths.append(len(args))
            return operator(*args, **kwargs or {})

    with Watching():
        model(x)
    return any(length > 8 for length in lengths)


def unit(device, *later, window=(3, 2)):
    model = sp.SparseSequential(sp.SparseConv3d(4, 8, *window), *later).to(device).eval()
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
@pytest.mark.parametrize("window", [(3, 2), (1, 1)])
def test_inference_folds_a_norm_and_an_activation(device, later, window):
    model, x = unit(device, *later(), window=window), small_scene(sp, device)
    with torch.no_grad():
        assert folds(model, x)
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
        unit("cpu", sp.ToDense(), torch.fx.symbolic_trace(nn.ReLU())),
    ):
        with torch.no_grad():
            assert not folds(model, x)


def test_only_a_strided_map_drains_the_stream(cuda, capfd, recwarn):
    """PyTorch reports a wait in an operator of ours on stderr, and one in its own as a Python warning."""
    model, x = small_unet(sp, cuda), small_scene(sp, cuda)
    torch.use_deterministic_algorithms(False)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        model(x).dense().sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    messages = capfd.readouterr().err + "".join(str(warning.message) for warning in recwarn)
    assert messages.count("called a synchronizing") == 1


def launches(kernel, work):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        work()
    return sum(kernel in event.name for event in profile.events())


@pytest.mark.parametrize("repeats", [0, 1])
def test_the_gradient_looks_for_repeats_only_if_there_are_some(cuda, repeats):
    x = small_scene(sp, cuda)
    x.indices[7] = x.indices[7 + repeats]
    x.features.requires_grad_()
    loss = sp.SubMConv3d(4, 4, 3).to(cuda)(x).features.sum()
    torch.cuda.synchronize()
    assert launches("merge_grads", loss.backward) == repeats


def test_a_submanifold_layer_keeps_its_plan_and_not_its_map(cuda):
    x, layer = small_scene(sp, cuda, rows=1280), sp.SubMConv3d(4, 4, 5, indice_key="a").to(cuda)
    before = torch.cuda.memory_allocated()
    out = layer(x)
    assert 1 < (torch.cuda.memory_allocated() - before) / (len(out.indices) * 125 * 4) < 1.6


def test_submanifold_layers_replay_in_a_cuda_graph_on_other_indices(cuda):
    model = sp.SparseSequential(sp.SubMConv3d(4, 4, 3), sp.SubMConv3d(4, 4, 3)).to(cuda)
    x, other, graph = small_scene(sp, cuda), small_scene(sp, cuda, seed=1), torch.cuda.CUDAGraph()
    other.indices[:20] = other.indices[20:40]
    other.features = x.features
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        step(model, model, x)
        with torch.cuda.graph(graph, stream=stream):
            replayed = step(model, model, x)
        x.indices.copy_(other.indices)
        graph.replay()
        torch.testing.assert_close(replayed, step(model, model, other), rtol=0, atol=0)


def test_each_plan_is_built_once_and_a_transposed_one_only_for_a_gradient(cuda):
    plans = partial(launches, "fill_tiles")
    x = small_scene(sp, cuda)
    model = sp.SparseSequential(sp.SparseConv3d(4, 8, 2, 2), sp.SubMConv3d(8, 8, 3), sp.SubMConv3d(8, 8, 3)).to(cuda)
    assert plans(lambda: model(x).features.sum().backward()) == 2
    x = small_scene(sp, cuda)
    x.features.requires_grad_()
    assert plans(lambda: model(x).features.sum().backward()) == 3
