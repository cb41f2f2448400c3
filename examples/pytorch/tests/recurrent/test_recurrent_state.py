from itertools import pairwise

import pytest
import torch
from support import FLOATS, assert_parity, assert_roughly, depthwise, leaf, window

import kernels_torch as kt

SHAPES = [(37, 3, [8, 8, 16]), (1, 3, [12]), (2, 4, [5, 3]), (6, 0, [4])]


def flat_conv(*args, **options):
    outputs, state = kt.causal_conv(*args, **options)
    return *outputs, state


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("tokens", "history", "dims"), SHAPES)
def test_the_state_update_matches_cat(device, dtype, tokens, history, dims):
    assert_parity(
        lambda x, state: kt.recurrent_state(x.split(dims, 2), state),
        lambda x, state: window(x.split(dims, 2), state),
        [leaf(*shape, device=device, dtype=dtype) for shape in [(3, tokens, sum(dims)), (3, sum(dims), history)]],
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("silu", [False, True])
@pytest.mark.parametrize(("tokens", "history", "dims"), SHAPES)
def test_the_convolution_matches_conv1d(device, dtype, silu, tokens, history, dims):
    channels = sum(dims)
    shapes = [(3, tokens, channels), (channels, history + 1), (channels,), (3, channels, history)]
    assert_parity(
        lambda x, *rest: flat_conv(x.split(dims, 2), *rest, silu=silu),
        lambda x, *rest: depthwise(x.split(dims, 2), *rest, silu),
        [leaf(*shape, device=device, dtype=dtype) for shape in shapes],
    )


def test_a_ragged_batch_matches_its_sequences(device):
    starts = [0, 5, 6, 40]

    def theirs(x, weight):
        results = [depthwise([x[:, a:b]], weight, None, x.new_zeros(1, 8, 3), True) for a, b in pairwise(starts)]
        return torch.cat([out for out, _ in results], 1), torch.cat([state for _, state in results])

    offsets = torch.tensor(starts, device=device, dtype=torch.int32)
    inputs = [leaf(1, 40, 8, device=device), leaf(8, 4, device=device)]
    assert_parity(lambda x, weight: flat_conv([x], weight, silu=True, offsets=offsets), theirs, inputs)


def test_sequences_with_one_slot_get_nan_and_the_others_their_results(device):
    pool, x, slots = torch.ones(3, 4, 3, device=device), torch.ones(3, 1, 4, device=device), torch.tensor([0, 2, 0])
    (out,) = kt.causal_conv_update([x], pool.new_ones(4, 4), None, pool, slots=slots.to(device))
    assert (out.nan_to_num(-1).unique(dim=2).flatten().tolist(), pool.isnan().sum((1, 2)).tolist()) == (
        [-1, 4, -1],
        [12, 0, 0],
    )
    heads, gates, state = x[:, :, None], x[..., :1], torch.zeros(3, 1, 4, 4, device=device)
    out = kt.gated_delta_step(heads, heads, heads, gates, gates, x[0, 0, :1], None, state, slots=slots.to(device))
    assert (out.isnan().sum((1, 2, 3)).tolist(), state.isnan().sum((1, 2, 3)).tolist()) == ([4, 0, 4], [16, 0, 0])


@pytest.mark.parametrize("history_first", [False, True])
@pytest.mark.parametrize("spare", [0, 2])
def test_decoding_in_a_pool_gives_the_bits_of_one_prefill(device, history_first, spare):
    x, weight, bias = (leaf(*shape, device=device, dtype=torch.bfloat16) for shape in [(3, 6, 16), (16, 4), (16,)])
    (expected,), final = kt.causal_conv([x], weight, bias, silu=True)
    pool = x.new_zeros(4, 3 + spare, 16)[:, :3].mT if history_first else x.new_zeros(4, 16 + spare, 3)[:, :16]
    slots = torch.tensor([2, -1, 0], device=device, dtype=torch.int32)
    out = torch.cat(
        [kt.causal_conv_update([t], weight, bias, pool, silu=True, slots=slots)[0] for t in x.split(1, 1)], 1
    )
    assert not out.requires_grad
    assert torch.equal(out[::2], expected[::2])
    assert torch.equal(pool[[2, 0]], final[::2])
    assert out[1].eq(0).all()
    assert pool[1::2].eq(0).all()


def test_gradcheck_of_the_state_update(device):
    inputs = [leaf(*shape, device=device) for shape in [(2, 5, 3), (2, 2, 2), (2, 2, 3)]]
    assert torch.autograd.gradcheck(lambda state, *parts: kt.recurrent_state(parts, state), inputs)


@pytest.mark.parametrize("frozen", [(), (0,), (0, 1), (2,), (3, 4)])
def test_gradcheck_of_the_convolution(device, frozen):
    inputs = [leaf(*shape, device=device) for shape in [(2, 4, 2), (2, 4, 1), (3, 3), (3,), (2, 3, 2)]]
    assert torch.autograd.gradcheck(
        lambda q, k, *rest: flat_conv([q, k], *rest, silu=True),
        [x.requires_grad_(i not in frozen) for i, x in enumerate(inputs)],
    )


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize(
    ("offsets", "meant"),
    [
        ([0, 20, 50], [0, 20, 50]),
        ([7, 20, 64], [7, 20, 64]),
        ([0, 30, 90], [0, 30, 64]),
        ([0, 40, 9, -1], [0, 40, 40, 40]),
    ],
)
def test_tokens_of_no_sequence_get_zeros_and_offsets_never_fall(device, dtype, offsets, meant):
    def theirs(x, weight):
        out = torch.zeros_like(x)
        for a, b in pairwise(meant):
            if a < b:
                out[:, a:b] = depthwise([x[:, a:b]], weight, None, x.new_zeros(1, 8, 3), False)[0]
        return out

    starts = torch.tensor(offsets, device=device, dtype=dtype)
    x, weight = (leaf(*shape, device=device, dtype=torch.float32) for shape in [(1, 64, 8), (8, 4)])
    assert_parity(lambda x, weight: kt.causal_conv([x], weight, offsets=starts)[0][0], theirs, [x, weight])
    (served,) = kt.causal_conv_update([x], weight, None, x.new_zeros(len(offsets) - 1, 8, 3), offsets=starts)
    torch.testing.assert_close(served, theirs(x, weight))


@pytest.mark.parametrize("types", ["bfb", "bbf", "bff", "hfh", "fbb", "bbh", "ffd", "dfb"])
def test_tokens_weights_and_state_may_differ_in_type(device, types):
    dtypes = [dict(zip("hbfd", FLOATS, strict=True))[letter] for letter in types]
    inputs = [leaf(*s, device=device, dtype=t) for s, t in zip([(2, 5, 8), (8, 4), (2, 8, 3)], dtypes, strict=True)]
    x, weight, state = inputs
    assert_parity(
        lambda x, weight, state: flat_conv([x], weight, None, state),
        lambda x, weight, state: depthwise([x], weight, None, state, False),
        inputs,
        assert_roughly,
    )
    assert_parity(lambda x, s: kt.recurrent_state([x], s), lambda x, s: window([x], s), [x, state], assert_roughly)
    expected, pool = flat_conv([x], weight, None, state), state.detach().clone()
    assert [result.dtype for result in expected] == [x.dtype, state.dtype]
    torch.testing.assert_close((*kt.causal_conv_update([x], weight, None, pool), pool), expected, rtol=0, atol=0)


def test_float_weights_are_not_rounded(device):
    x = torch.ones(1, 2, 4, device=device, dtype=torch.bfloat16)
    weight = torch.tensor([1 + 2**-12, -1], device=device).repeat(4, 1)
    assert kt.causal_conv([x], weight)[0][0][0, 1].eq(2**-12).all()
    assert kt.causal_conv_update([x], weight, None, x.new_ones(1, 4, 1))[0].eq(2**-12).all()


@pytest.mark.parametrize("stored", [torch.float32, torch.bfloat16])
def test_the_update_follows_autocast(device, stored):
    x, weight, bias = (leaf(*shape, device=device, dtype=torch.float32) for shape in [(2, 1, 8), (8, 4), (8,)])
    pool = torch.randn(2, 8, 3, device=device).bfloat16().to(stored)
    with torch.autocast(device.type, torch.bfloat16):
        expected, state = kt.causal_conv([x], weight, bias, pool)
        actual = kt.causal_conv_update([x], weight, bias, pool)
    torch.testing.assert_close((actual, pool), (expected, state.to(stored)), rtol=0, atol=0)


def test_speculative_decoding_keeps_the_accepted_drafts(device):
    def column(*values):
        return torch.tensor(values, device=device)

    weight, pool = column(1000.0, 100, 10, 1)[None], torch.full((3, 1, 5), torch.nan, device=device)

    def step(tokens, **fields):
        fields = {name: column(value) for name, value in fields.items()}
        return kt.causal_conv_update([column(*tokens)[None, :, None].float()], weight, None, pool, **fields)[
            0
        ].flatten()

    assert step([1, 2, 3], slots=2, has_initial_state=False).tolist() == [1, 12, 123]
    assert step([4, 5, 6], slots=2, draft_tokens=2).tolist() == [1234, 2345, 3456]
    assert step([9], slots=2, write_slots=0, accepted_tokens=1).tolist() == [3459]
    assert (pool[2, 0].tolist(), pool[0, 0, :3].tolist()) == ([2, 3, 4, 5, 6], [4, 5, 9])


def test_a_sequence_without_an_initial_state_neither_reads_it_nor_trains_it(device):
    flags = torch.tensor([1, 0])
    assert_parity(
        lambda x, weight, state: flat_conv([x], weight, None, state, has_initial_state=flags.to(device)),
        lambda x, weight, state: depthwise([x], weight, None, state * flags[:, None, None], False),
        [leaf(*shape, device=device, dtype=torch.float32) for shape in [(2, 2, 8), (8, 4), (2, 8, 3)]],
    )
