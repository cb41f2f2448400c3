"""The stand-in for causal-conv1d: its functions against PyTorch, and transformers' models on it."""

import importlib.metadata
import inspect
import sys
from pathlib import Path

import pytest
import torch
from support import assert_parity, assert_roughly, depthwise, leaf
from torch.nn import functional
from transformers_models import with_and_without

from kernels_torch.causal_conv1d import causal_conv1d_fn, causal_conv1d_update

HERE = Path(__file__).parent
# Each gives a [batch, dim, seqlen] of the same values.
STORED = {
    "tokens last": lambda x: x.contiguous(),
    "channels last": lambda x: x.mT.contiguous().mT,
    "half of a projection": lambda x: torch.cat([x.mT, x.mT], 2).mT.chunk(2, 1)[1],
    "half of the channels": lambda x: torch.cat([x, x], 1).chunk(2, 1)[1],
    "batch within channels": lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
    "later tokens": lambda x: functional.pad(x, (3, 0))[..., 3:],
}


def conv1d(x, weight, bias, state=None, silu=True):
    state = x.new_zeros(*x.shape[:2], weight.shape[1] - 1) if state is None else state
    out, final = depthwise([x.mT], weight, bias, state, silu)
    return out.mT, final


def test_the_signatures_are_the_packages():
    assert [list(inspect.signature(function).parameters) for function in (causal_conv1d_fn, causal_conv1d_update)] == [
        ["x", "weight", "bias", "seq_idx", "initial_states", "return_final_states", "final_states_out", "activation"],
        ["x", "conv_state", "weight", "bias", "activation", "cache_seqlens", "conv_state_indices"],
    ]


@pytest.mark.parametrize("stored", STORED)
@pytest.mark.parametrize("width", [2, 4, 7, 11])
def test_values_and_gradients_match_conv1d(device, stored, width):
    shapes = [(3, 12, 37), (12, width), (12,), (3, 12, width - 1)]
    x, weight, bias, state = (leaf(*shape, device=device, dtype=torch.float32) for shape in shapes)
    assert_parity(
        lambda x, *rest: causal_conv1d_fn(STORED[stored](x), *rest, activation="swish"),
        lambda *inputs: conv1d(*inputs)[0],
        [x, weight, bias],
    )
    assert_parity(
        lambda x, w, b, s: causal_conv1d_fn(STORED[stored](x), w, b, None, s, True, x.new_empty(s.shape)),
        lambda *inputs: conv1d(*inputs, silu=False),
        [x, weight, bias, state],
    )


@pytest.mark.parametrize("stored", STORED)
def test_no_layout_and_no_float_weight_is_copied(device, stored):
    x = STORED[stored](torch.randn(2, 8, 16, device=device).bfloat16()).detach().requires_grad_()
    weight, bias = (leaf(*shape, device=device, dtype=torch.float32) for shape in [(8, 4), (8,)])
    state, index = x.new_zeros(2, 8, 5), torch.tensor([1, 0], device=device, dtype=torch.int32)
    documents = index[:, None].repeat(1, 16)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        out = causal_conv1d_fn(x, weight, bias, documents)
        gradients = torch.autograd.grad(out, [x, weight, bias], x.detach())
        causal_conv1d_update(x, state, weight, bias, None, index, index)
    names = {event.name for event in profile.events()}
    assert {f"kernels_torch::causal_conv{end}" for end in ("", "_backward", "_update")} <= names
    assert not names & {"aten::copy_", "aten::_local_scalar_dense"}
    assert (out.stride(1) == 1) == (x.stride(1) == 1)
    assert [t.dtype for t in (out, *gradients)] == [torch.bfloat16, torch.bfloat16, torch.float32, torch.float32]


@pytest.mark.parametrize("stored", ["tokens last", "channels last"])
def test_seq_idx_keeps_documents_apart(device, stored):
    lengths, ids = [5, 1, 2, 12], [0, 1, -1, 2]

    def theirs(x, weight, bias):
        pieces = x.split(lengths, 2)
        return torch.cat([conv1d(piece, weight, bias)[0] * (i >= 0) for piece, i in zip(pieces, ids, strict=True)], 2)

    seq_idx = torch.tensor(ids).repeat_interleave(torch.tensor(lengths)).to(device).expand(2, 20)
    inputs = [leaf(2, 8, 20, device=device, dtype=torch.bfloat16)]
    inputs += [leaf(*shape, device=device, dtype=torch.float32) for shape in [(8, 4), (8,)]]
    assert_parity(
        lambda x, *rest: causal_conv1d_fn(STORED[stored](x), *rest, seq_idx, activation="silu"),
        theirs,
        inputs,
        assert_roughly,
    )


def test_a_longer_state_has_its_newest_entry_last(device):
    state = torch.tensor([[[1.0, 2, 3, 4]]], device=device)
    out = causal_conv1d_update(state.new_tensor([[5]]), state, state.new_tensor([[1000, 100, 10, 1]]))
    assert (out.tolist(), state.tolist()) == ([[2345]], [[[2, 3, 4, 5]]])


@pytest.mark.parametrize("stored", ["tokens last", "channels last"])
@pytest.mark.parametrize("length", [3, 4, 9])
@pytest.mark.parametrize("circular", [False, True])
def test_updates_continue_a_sequence(device, stored, length, circular):
    x, weight, bias = (torch.randn(*shape, device=device) for shape in [(3, 8, 23), (8, 4), (8,)])
    pool, indices = STORED[stored](x.new_zeros(5, 8, length)), torch.tensor([4, -1, 1], device=device)
    outputs, seen = [], torch.tensor([0, 0, 7], device=device)
    for piece in x.split([1, 2, 11, 1, 8], 2):
        positions = seen if circular else None
        outputs.append(causal_conv1d_update(STORED[stored](piece), pool, weight, bias, "silu", positions, indices))
        seen = seen + piece.shape[2]
    expected = conv1d(x.double(), weight.double(), bias.double())[0].float() * (indices >= 0)[:, None, None]
    torch.testing.assert_close(torch.cat(outputs, 2), expected)
    for sequence in (0, 2):
        turn = int(seen[sequence]) if circular else 0
        assert torch.equal(pool[indices[sequence]], x[sequence, :, -length:].roll(turn, 1))
    assert not pool[[0, 2, 3]].any()


def test_what_the_package_refuses_is_named():
    x, weight, state = torch.ones(1, 4, 5), torch.ones(4, 3), torch.ones(1, 4, 2)
    with pytest.raises(NotImplementedError, match="activation must be"):
        causal_conv1d_fn(x, weight, activation="gelu")
    with pytest.raises(ValueError, match="seq_idx cannot"):
        causal_conv1d_fn(x, weight, seq_idx=torch.zeros(1, 5, dtype=torch.int32), initial_states=state)
    with pytest.raises(ValueError, match="final_states_out must have shape"):
        causal_conv1d_fn(x, weight, return_final_states=True, final_states_out=torch.ones(2, 4, 2))
    with pytest.raises(ValueError, match="state must have shape"):
        causal_conv1d_update(x, state[..., :1], weight)
    with pytest.raises(ValueError, match="x must be"):
        causal_conv1d_update(x[0, 0], state, weight)


@pytest.fixture
def stand_in(monkeypatch):
    """Imports its modules, and forgets them afterwards: transformers looks for the package."""
    monkeypatch.syspath_prepend(HERE.parents[1] / "stand_ins/causal_conv1d")
    yield importlib.import_module
    for name in [name for name in sys.modules if name.startswith("causal_conv1d")]:
        del sys.modules[name]


@pytest.mark.parametrize("stored", STORED)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("with_states", [False, True])
def test_the_passes_that_mamba_ssm_calls_match_conv1d(device, stand_in, stored, dtype, with_states):
    passes, compiled = stand_in("causal_conv1d.cpp_functions"), stand_in("causal_conv1d_cuda")
    assert compiled.causal_conv1d_bwd is passes.causal_conv1d_bwd_function
    x, d_out, state, d_final = (leaf(2, 8, size, device=device, dtype=dtype).detach() for size in (19, 19, 3, 3))
    weight, bias = (leaf(*shape, device=device, dtype=torch.float32) for shape in [(8, 4), (8,)])
    layer = (STORED[stored](x), weight, bias)
    states, final, dx = state if with_states else None, torch.empty_like(state), STORED[stored](torch.empty_like(x))
    out = compiled.causal_conv1d_fwd(*layer, None, states, final, True)
    found = compiled.causal_conv1d_bwd(
        *layer, d_out, None, states, d_final if with_states else None, dx, with_states, True
    )
    assert (found[0] is dx, out.requires_grad, found[3] is None) == (True, False, not with_states)
    exact = [each.detach().cpu().double().requires_grad_() for each in (x, weight, bias, state * with_states)]
    results = conv1d(*exact)
    expected = torch.autograd.grad(results, exact, [d_out.cpu().double(), d_final.cpu().double() * with_states])
    for one, other, like in zip([out, final, *found], [*results, *expected], [x, x, *layer, states], strict=True):
        if like is not None:
            assert one.dtype == like.dtype
            assert_roughly(one, other)
    token = compiled.causal_conv1d_update(x[..., 0], final, weight, bias, True)
    assert_roughly(token, conv1d(exact[0][..., :1], *exact[1:3], results[1])[0][..., 0])


def test_the_states_of_a_packed_batch(device, stand_in):
    states_of = stand_in("causal_conv1d.causal_conv1d_varlen").causal_conv1d_varlen_states
    x, offsets = torch.arange(1.0, 7, device=device)[:, None], torch.tensor([0, 2, 2, 6], device=device)
    assert states_of(x, offsets, 3).tolist() == [[[0, 1, 2]], [[0, 0, 0]], [[4, 5, 6]]]


def test_it_compiles_into_one_graph(device):
    def layer(x, weight, state):
        return causal_conv1d_fn(x, weight, activation="silu"), causal_conv1d_update(x[..., 0], state, weight)

    x, weight, state = (torch.randn(*shape, device=device) for shape in [(2, 8, 9), (8, 4), (2, 8, 4)])
    other = state.clone()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close((compiled(x, weight, state), state), (layer(x, weight, other), other), rtol=0, atol=0)


def test_transformers_models_give_the_same_logits_through_it(device, tmp_path):
    results = with_and_without(
        "causal_conv1d", "causal_conv1d", ["mamba", "mamba2", "qwen3_next", "lfm2"], device, tmp_path
    )
    for name, ((values, calls), (expected, their_calls)) in results.items():
        torch.testing.assert_close(values, expected, rtol=1e-3, atol=1e-4, msg=lambda text, n=name: f"{n}: {text}")
        layers = calls["causal_conv_backward"]
        assert (calls["causal_conv"], calls["causal_conv_update"]) == (2 * layers, 11 * layers)
        assert "convolution" not in calls
        assert "causal_conv" not in their_calls
