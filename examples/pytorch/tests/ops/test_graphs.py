"""torch.compile, CUDA graphs and streams."""

import pytest
import torch
from network import Network, batch, loss_and_gradients
from support import JIT_TRACE, since
from torch._dynamo.utils import counters
from torch._inductor import config as inductor_config
from torch.fx.experimental.proxy_tensor import make_fx

import kernels_torch as kt

# The compiler would otherwise spend half a minute trying out the CPU's vector instructions.
inductor_config.cpp.vec_isa_ok = True


def test_one_compiled_graph_serves_any_number_of_rows(device):
    model = Network(device, torch.float32)
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for seed, rows in enumerate([150, 231, 77]):
        inputs = batch(seed, rows, device, torch.float32)
        with torch._dynamo.config.patch(error_on_recompile=seed > 0):
            actual = loss_and_gradients(model, compiled, inputs)
        torch.testing.assert_close(actual, loss_and_gradients(model, model, inputs))


@pytest.mark.parametrize("build", [kt.submanifold_map, lambda coords: kt.Level(coords).submanifold().neighbors])
def test_a_map_that_compiled_code_changes_is_another_map(device, build):
    """The compiler may write the new map over the old one, without counting that as an edit."""

    def changed(coords):
        neighbors = build(coords)
        neighbors[:, 14:] = -1
        return neighbors.clamp_min(0)

    feats, coords = batch(0, 100, device, torch.float32)
    weight, seeds = torch.randn(8, 27, 8, device=device), torch.randn_like(feats.requires_grad_())
    actual, expected = (kt.sparse_conv(feats, weight, None, f(coords)) for f in (torch.compile(changed), changed))
    torch.testing.assert_close(*(torch.autograd.grad(out, feats, seeds) for out in (actual, expected)))


def test_compiled_calls_still_work_in_place(device):
    def update(param, grad, exp_avg, exp_avg_sq, state, step):
        kt.masked_adam_upd(param, grad * 2, exp_avg, exp_avg_sq, step, 0.9, 0.99, 0.1, 1e-8)
        return kt.causal_conv_update([param[None]], grad, None, state)

    expected = [torch.rand(shape, device=device) for shape in [(4, 4)] * 4 + [(1, 4, 3)]]
    actual = [tensor.clone() for tensor in expected]
    compiled = torch.compile(update, fullgraph=True)
    for step in range(1, 12):
        torch.testing.assert_close(compiled(*actual, step), update(*expected, step), rtol=0, atol=0)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_the_compiler_replays_the_operators_in_its_cuda_graphs(cuda):
    model = Network(cuda, torch.float32)
    compiled = torch.compile(model, fullgraph=True, mode="reduce-overhead")
    counters.clear()
    for seed in range(5):
        inputs = batch(seed, 200, cuda, torch.float32)
        torch.testing.assert_close(
            loss_and_gradients(model, compiled, inputs), loss_and_gradients(model, model, inputs)
        )
    assert counters["inductor"]["cudagraph_skips"] == 0


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_captured_training_step_gives_the_bits_of_direct_calls(cuda, dtype):
    def train(captured):
        model = Network(cuda, dtype)
        lr = torch.tensor(0.01, device=cuda)
        optimizer = kt.AdamW(model.parameters(), lr)
        inputs = batch(0, 200, cuda, dtype)

        def step():
            optimizer.zero_grad()
            model(*inputs).backward()
            optimizer.step()

        step()
        if captured:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                step()
        for seed in range(1, 6):
            for target, source in zip(inputs, batch(seed, 200, cuda, dtype), strict=True):
                target.copy_(source)
            lr *= 0.5
            (graph.replay if captured else step)()
        return list(model.parameters()), optimizer.state_dict()["state"]

    with torch.cuda.stream(torch.cuda.Stream()):
        replayed = train(captured=True)
        torch.testing.assert_close(replayed, train(captured=False), rtol=0, atol=0)
        assert replayed[1][0]["step"] == 6


def test_calls_wait_for_the_current_stream(cuda):
    model = Network(cuda, torch.float32)
    inputs = batch(0, 200, cuda, torch.float32)
    expected = model(*inputs).item()
    late = [torch.zeros_like(tensor) for tensor in inputs]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        for target, source in zip(late, inputs, strict=True):
            target.copy_(source)
        assert model(*late).item() == expected


@since(7, "compiled autograd for nodes like ours")
def test_compiled_autograd_gives_the_same_gradients(device):
    model = Network(device, torch.float32)
    inputs = batch(0, 100, device, torch.float32)
    expected = loss_and_gradients(model, model, inputs)
    counters.clear()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        torch.testing.assert_close(loss_and_gradients(model, model, inputs), expected)
    assert counters["compiled_autograd"]["captures"] == 1


@pytest.mark.parametrize(
    "trace",
    [
        pytest.param(lambda *given: torch.jit.trace(*given), marks=JIT_TRACE),
        lambda function, example: make_fx(function)(*example),
    ],
)
def test_a_trace_follows_a_map_that_is_edited_later(device, trace):
    feats, coords = batch(0, 100, device, torch.float32)
    neighbors, weight = kt.submanifold_map(coords), torch.randn(8, 27, 8, device=device)

    def forward(neighbors):
        return kt.sparse_conv(feats, weight, None, neighbors)

    traced = trace(forward, (neighbors,))
    traced(neighbors)
    neighbors[:, 14:] = 0
    torch.testing.assert_close(traced(neighbors), forward(neighbors.clone()))
