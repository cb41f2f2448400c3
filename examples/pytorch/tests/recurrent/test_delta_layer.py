import runpy
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from torch.nn import functional
from transformers_models import with_and_without

import kernels_torch as kt
from kernels_torch.fla import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule

TOLERANCES = {torch.bfloat16: 1.5e-2, torch.float16: 2e-3, torch.float32: 3e-5, torch.float64: 1e-11}


def recurrence(q, k, v, g, beta, state):
    """The state is [sequences, heads, K, V]."""
    q, k = (x.repeat_interleave(v.shape[2] // x.shape[2], 2) for x in (q, k))
    outputs = []
    for t in range(q.shape[1]):
        state = state * g[:, t, :, None, None].exp()
        delta = beta[:, t, :, None] * (v[:, t] - torch.einsum("shkv,shk->shv", state, k[:, t]))
        state = state + k[:, t, :, :, None] * delta[:, :, None]
        outputs.append(torch.einsum("shkv,shk->shv", state, q[:, t]))
    return torch.stack(outputs, 1), state


def unit(x):
    return x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt()


def inputs(device, dtype, sequences=2, tokens=70, values=24):
    shapes = {"q": (2, 16), "k": (2, 16), "v": (4, values), "a": (4,), "b": (4,), "z": (4, values)}
    made = {name: torch.randn(sequences, tokens, *shape).to(dtype) for name, shape in shapes.items()}
    made |= {"a_log": torch.tensor([-6.0, -3, -1, 1]), "dt_bias": torch.randn(4), "norm_weight": torch.randn(values)}
    made["state"] = torch.randn(sequences, 4, 16, values)
    return {name: x.to(device, torch.float64 if dtype == torch.float64 else None) for name, x in made.items()}


def check(ours, formula, given, dtype):
    """Both take the tensors as keywords. Results and every gradient must agree."""
    found = []
    for function, tensors in [(ours, given), (formula, {name: x.cpu().double() for name, x in given.items()})]:
        leaves = {name: x.clone().requires_grad_() for name, x in tensors.items()}
        results = function(**leaves)
        torch.manual_seed(1)
        sum((x * torch.randn(x.shape).bfloat16().to(x)).sum() for x in results).backward()
        found.append(dict(enumerate(results)) | {name: x.grad for name, x in leaves.items() if x.grad is not None})
    assert list(found[0]) == list(found[1])
    for name, expected in found[1].items():
        allowance = 8 if name in ("a_log", "dt_bias") else 1  # sums of terms of both signs
        assert found[0][name].shape == expected.shape
        assert torch.dist(found[0][name].cpu().double(), expected) <= allowance * TOLERANCES[dtype] * expected.norm(), (
            name
        )


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_the_whole_layer_follows_the_recurrence(device, dtype):
    def ours(state, **rest):
        return kt.gated_delta(state=state.mT, **rest)

    def formula(q, k, v, a, b, z, a_log, dt_bias, norm_weight, state):
        g = -a_log.exp() * functional.softplus(a + dt_bias)
        out, last = recurrence(unit(q) / 4, unit(k), v, g, b.sigmoid(), state)
        return functional.rms_norm(out, [24], norm_weight, 1e-6) * functional.silu(z), last.mT

    check(ours, formula, inputs(device, dtype), dtype)


@pytest.mark.parametrize("rule", [chunk_gated_delta_rule, fused_recurrent_gated_delta_rule])
@pytest.mark.parametrize(
    ("dtype", "tokens", "values"), [(torch.bfloat16, 70, 24), (torch.bfloat16, 1, 24), (torch.float32, 9, 264)]
)
def test_the_defaults_of_flash_linear_attention(device, rule, dtype, tokens, values):
    def ours(q, k, v, a, b, state, **_):
        out, last = rule(q, k, v, g=a, beta=b, initial_state=state, output_final_state=True)
        assert (out.dtype, last.dtype) == (dtype, torch.float32)
        return out, last

    given = inputs(device, dtype, tokens=tokens, values=values)
    given |= {"k": unit(given["k"]), "a": -given["a"].float().abs() / 20, "b": given["b"].sigmoid()}
    check(ours, lambda q, k, v, a, b, state, **_: recurrence(q / 4, k, v, a, b, state), given, dtype)
    assert rule(given["q"], given["k"], given["v"], g=given["a"], beta=given["b"])[1] is None


@pytest.mark.parametrize("rule", [chunk_gated_delta_rule, fused_recurrent_gated_delta_rule])
def test_its_options_together(device, rule):
    offsets = [0, 66, 67, 90]
    options = dict.fromkeys(["use_qk_l2norm_in_kernel", "use_gate_in_kernel", "use_beta_sigmoid_in_kernel"], True)
    options |= dict.fromkeys(["allow_neg_eigval", "state_v_first", "output_final_state"], True)

    def ours(q, k, v, a, b, a_log, dt_bias, state, **_):
        batch = {"cu_seqlens": torch.tensor(offsets, device=device), "initial_state": state.mT}
        return rule(q, k, v, g=a, beta=b, scale=0.5, A_log=a_log, dt_bias=dt_bias, **batch, **options)

    def formula(q, k, v, a, b, a_log, dt_bias, state, **_):
        tokens = [unit(q) / 2, unit(k), v, -a_log.exp() * functional.softplus(a + dt_bias), 2 * b.sigmoid()]
        spans = enumerate(pairwise(offsets))
        outputs, states = zip(
            *(recurrence(*(x[:, i:j] for x in tokens), state[[s]]) for s, (i, j) in spans), strict=True
        )
        return torch.cat(outputs, 1), torch.cat(states).mT

    given = inputs(device, torch.float16, 1, 90) | {"state": torch.randn(3, 4, 16, 24, device=device)}
    check(ours, formula, given, torch.float16)


def test_a_prefill_in_a_pool_has_the_bits_of_the_plain_call(device):
    given = inputs(device, torch.bfloat16)
    state = given.pop("state").mT
    expected, last = kt.gated_delta(state=state, **given)
    pool = torch.cat([state.flip(0).mT, torch.ones_like(state.mT)]).contiguous().mT
    out = kt.gated_delta_prefill(state=pool, slots=torch.tensor([1, 0], device=device), **given)
    torch.testing.assert_close(
        (out, pool), (expected, torch.cat([last.flip(0), torch.ones_like(last)])), rtol=0, atol=0
    )


def test_it_follows_autocast_and_compiles_into_one_graph(device):
    given = inputs(device, torch.float32, tokens=9)
    given["state"] = given["state"].mT
    with torch.autocast(device.type, torch.bfloat16):
        out, last = kt.gated_delta(**given)
    assert (out.dtype, last.dtype) == (torch.bfloat16, torch.float32)

    def loss(q):
        arguments = (q, given["k"], given["v"], -given["a"].abs(), given["b"].sigmoid())
        return chunk_gated_delta_rule(*arguments, use_qk_l2norm_in_kernel=True)[0].square().sum()

    q, compiled = given["q"].requires_grad_(), torch.compile(loss, fullgraph=True, backend="aot_eager")
    assert torch.equal(*(torch.autograd.grad(function(q), q)[0] for function in (loss, compiled)))


def test_no_tokens_pass_the_state_and_its_gradient_on(device):
    given = inputs(device, torch.bfloat16, tokens=0)
    state, a_log = given["state"].mT.requires_grad_(), given["a_log"].requires_grad_()
    out, last = kt.gated_delta(**given | {"state": state})
    (3 * last).sum().backward()
    assert out.shape == given["v"].shape
    torch.testing.assert_close((last, state.grad, a_log.grad), (state, torch.full_like(state, 3), 0 * a_log))


def test_what_is_not_supported_is_named():
    q, k, v, g, beta, *_ = inputs("cpu", torch.float32).values()
    for name in ("cp_context", "return_intermediate_states", "head_first"):
        with pytest.raises(NotImplementedError, match=name):
            chunk_gated_delta_rule(q, k, v, g, beta, **{name: True})
    with pytest.raises(NotImplementedError, match="gk"):
        fused_recurrent_gated_delta_rule(q, k, v, gk=k)
    with pytest.raises(ValueError, match="needs A_log"):
        chunk_gated_delta_rule(q, k, v, g, beta, use_gate_in_kernel=True)
    with pytest.raises(ValueError, match="key_size must be at most 256"):
        chunk_gated_delta_rule(q.repeat(1, 1, 1, 17), k.repeat(1, 1, 1, 17), v, g, beta)


def test_transformers_models_give_the_same_logits_and_gradients_through_it(device, tmp_path):
    names = ["qwen3_next", "qwen3_5_text", "olmo_hybrid", "kimi_linear", "qwen3_next/float16", "qwen3_5_text/float16"]
    runs = with_and_without("fla", "fla-core", names, device, tmp_path)
    for name, ((values, calls), (theirs, their_calls)) in runs.items():
        in_float, _ = runs[name.partition("/")[0]][1]
        # In 16 bits, transformers' own gradients err by up to a tenth, and a near tie may pick another token.
        for key in set(theirs) - ({"generation", "tokens"} if "/" in name else set()):
            error, their_error = (torch.dist(x[key].double(), in_float[key].double()) for x in (values, theirs))
            assert error <= 2 * their_error + 5e-4 * in_float[key].double().norm(), (name, key)
        counts = calls.get("gated_delta"), calls.get("gated_delta_backward")
        assert counts == ((None, None) if name == "kimi_linear" else (13, 1))
        assert "gated_delta" not in their_calls


@pytest.mark.parametrize(("activation", "gate"), [("swish", functional.silu), ("sigmoid", torch.sigmoid)])
def test_the_norm_that_older_transformers_import(activation, gate):
    module = runpy.run_path(Path(__file__).parents[2] / "stand_ins/fla/fla/modules.py")
    norm = module["FusedRMSNormGated"](6, eps=0.1, activation=activation, dtype=torch.float64)
    x, g, weight = torch.randn(3, 4, 6, dtype=torch.float64)
    norm.load_state_dict({"weight": weight[0]})
    torch.testing.assert_close(norm(x, g), x / (x.square().mean(1, keepdim=True) + 0.1).sqrt() * weight[0] * gate(g))
