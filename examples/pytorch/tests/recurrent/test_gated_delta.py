import pytest
import torch
from support import assert_near
from torch.nn import functional
from transformers import DynamicCache, Qwen3NextConfig
from transformers.models.qwen3_next.modeling_qwen3_next import Qwen3NextGatedDeltaNet

import kernels_torch as kt


def layer_step(layer, x, state, conv_state):
    """transformers' layer, with our step between its projections."""
    q, k, v, z, b, a = layer.fix_query_key_value_ordering(layer.in_proj_qkvz(x), layer.in_proj_ba(x))
    conv = {"conv_weight": layer.conv1d.weight.squeeze(1), "conv_state": conv_state}
    norm = {"z": z, "norm_weight": layer.norm.weight, "eps": layer.norm.variance_epsilon}
    out = kt.gated_delta_step(q, k, v, a, b, layer.A_log, layer.dt_bias, state.mT, **conv, **norm)
    return layer.out_proj(out.flatten(2))


@torch.no_grad()
@torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.bfloat16, 3e-2)])
def test_a_thousand_steps_match_transformers(device, dtype, tolerance):
    """In bf16, transformers rounds between its stages and we do not."""
    sizes = {"linear_key_head_dim": 128 if device.type == "cuda" else 64, "linear_value_head_dim": 64}
    config = Qwen3NextConfig(
        hidden_size=32, num_hidden_layers=1, linear_num_key_heads=2, linear_num_value_heads=4, **sizes
    )
    layer = Qwen3NextGatedDeltaNet(config, 0)
    layer.A_log.copy_(torch.tensor([-8.0, -5, -2, 1]))  # the first head remembers all the steps
    layer.norm.weight.normal_()
    layer.to(device, dtype)
    cache, x = DynamicCache(config=config), torch.randn(2, 1007, 32).to(device, dtype)
    layer(x[:, :7], cache)
    theirs = (cache.layers[0].recurrent_states, cache.layers[0].conv_states)
    state, conv_state = theirs[0][0].float().clone(), theirs[1][0].clone()
    steps = x[:, 7:].split(1, 1)
    expected = torch.stack([layer(token, cache) for token in steps]).float()
    actual = torch.stack([layer_step(layer, token, state, conv_state) for token in steps]).float()
    assert ((actual - expected).flatten(1).norm(dim=1) / expected.flatten(1).norm(dim=1)).max() < tolerance
    assert torch.dist(state, theirs[0][0]) / state.norm() < tolerance
    assert torch.equal(conv_state, theirs[1][0])


def inputs(device, dtype, tokens=6, per_channel=False):
    """q, k, v, a, b, a_log, dt_bias and the state, for two sequences."""
    decays = (4, 16) if per_channel else (4,)
    shapes = [(2, tokens, *rest) for rest in [(2, 16), (2, 16), (4, 24), decays, (4,)]]
    shapes += [(4,), (64 if per_channel else 4,), (2, 4, 24, 16)]
    return [torch.randn(shape).to(device, dtype) for shape in shapes]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_a_decay_per_channel_and_a_sigmoid_gate_follow_the_formulas(device, dtype):
    *given, state = inputs(device, dtype, per_channel=True)
    state = state.to(torch.promote_types(dtype, torch.float32))
    z = torch.randn_like(given[2])
    q, k, v, a, b, a_log, dt_bias, matrix, gate = (x.cpu().double().clone() for x in (*given, state, z))
    q, k = (x.div((x.square().sum(3, keepdim=True) + 1e-6).sqrt()).repeat_interleave(2, 2) for x in (q, k))
    decay = torch.exp(-a_log.exp()[:, None] * functional.softplus(a + dt_bias.view(4, 16)))
    outputs = []
    for t in range(6):
        matrix = matrix * decay[:, t, :, None]
        delta = b[:, t, :, None].sigmoid() * (v[:, t] - torch.einsum("shvk,shk->shv", matrix, k[:, t]))
        matrix = matrix + delta[..., None] * k[:, t, :, None]
        outputs.append(torch.einsum("shvk,shk->shv", matrix, q[:, t]) / 4)
    expected = functional.rms_norm(torch.stack(outputs, 1), [24], eps=1e-3) * gate.sigmoid()
    assert_near(kt.gated_delta_step(*given, state, z=z, eps=1e-3, gate="sigmoid"), expected)
    assert_near(state, matrix)


def test_a_ragged_batch_in_a_pool_has_the_bits_of_its_sequences(device):
    *tokens, a_log, dt_bias, state = inputs(device, torch.bfloat16)
    pool, conv_pool = state.float().repeat(2, 1, 1, 1), torch.randn(4, 160, 3).to(state)
    weight, before = torch.randn(160, 4, device=device), (pool.clone(), conv_pool.clone())
    batch = {"offsets": [0, 7, 9, 11], "slots": [3, -1, 1], "has_initial_state": [True, True, False]}
    rows = [x.flatten(0, 1)[None] for x in tokens]
    batch = {name: torch.tensor(values, device=device) for name, values in batch.items()}
    out = kt.gated_delta_step(*rows, a_log, dt_bias, pool, conv_weight=weight, conv_state=conv_pool, **batch)
    expected = torch.zeros_like(out)
    for states in before:
        states[1] = 0
    for slot, t in [*((3, t) for t in range(7)), (1, 9), (1, 10)]:
        own, conv = (states[slot : slot + 1] for states in before)
        token = [x[:, t : t + 1] for x in rows]
        expected[:, t] = kt.gated_delta_step(*token, a_log, dt_bias, own, conv_weight=weight, conv_state=conv)[:, 0]
    torch.testing.assert_close((out, pool, conv_pool), (expected, *before), rtol=0, atol=0)


def test_drafts_after_a_prefill_have_the_bits_of_the_accepted_tokens(device):
    *tokens, a_log, dt_bias, state = inputs(device, torch.bfloat16)
    weight, pool, conv_pool = torch.randn(160, 4, device=device), state.float(), torch.randn(2, 160, 5).to(state)
    kt.gated_delta_prefill(*tokens, a_log, dt_bias, pool)
    plain_pool, plain_conv = pool.clone(), conv_pool[..., :3].clone()
    drafting = {"conv_state": conv_pool, "draft_records": pool.new_empty(2, 4, 2, 41)}
    drafts, accepted = torch.tensor([[2, 2], [1, 2]], device=device)

    def step(part, state, **options):
        return kt.gated_delta_step(*part, a_log, dt_bias, state, conv_weight=weight, **options)

    step([x[:, :3] for x in tokens], pool, draft_tokens=drafts, **drafting)
    out = step([x[:, 3:4] for x in tokens], pool, accepted_tokens=accepted, **drafting)
    for s, kept in enumerate([[0, 1, 3], [0, 1, 2, 3]]):
        expected = step([x[s : s + 1, kept] for x in tokens], plain_pool[s : s + 1], conv_state=plain_conv[s : s + 1])
        assert torch.equal(out[s, 0], expected[0, -1])
    torch.testing.assert_close((pool, conv_pool[..., :3]), (plain_pool, plain_conv), rtol=0, atol=0)


def test_options_that_do_not_fit_are_named():
    given = inputs("cpu", torch.float32)
    for options, message in [
        ({"conv_weight": torch.ones(160, 4)}, "conv_weight and conv_state must be given together"),
        ({"norm_weight": torch.ones(24)}, "norm.z is required"),
        ({"draft_tokens": torch.tensor([1, 1])}, "need draft_records"),
        ({"gate": "relu"}, "gate must be"),
        ({"offsets": torch.tensor([0, 6])}, r"q must have shape \[1, all tokens"),
    ]:
        with pytest.raises(ValueError, match=message):
            kt.gated_delta_step(*given, **options)
