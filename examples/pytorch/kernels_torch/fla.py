"""flash-linear-attention's two calls for the gated delta rule."""

from typing import Any

import torch
from torch import Tensor

from ._ops.casts import cast
from ._ops.library import ops
from .recurrent.delta_layer import Beta, layer_arguments

__all__ = ["chunk_gated_delta_rule", "fused_recurrent_gated_delta_rule"]

_LARGEST_HEAD = 256
_rule = ops.gated_delta.default


def _refuse(**options: object) -> None:
    for name, value in options.items():
        if value is not None and value is not False:
            raise NotImplementedError(f"kernels_torch.fla does not support {name}")


def _run(
    tokens: list[Tensor],
    scale: float | None,
    initial_state: Tensor | None,
    output_final_state: bool,
    normalise: bool,
    sigmoid: bool,
    allow_neg_eigval: bool,
    state_v_first: bool,
    cu_seqlens: Tensor | None,
    keywords: dict[str, Any],
) -> tuple[Tensor, Tensor | None]:
    if allow_neg_eigval and not sigmoid:
        raise ValueError("allow_neg_eigval needs use_beta_sigmoid_in_kernel")
    a_log, dt_bias = (
        keywords.get(name) if keywords.get("use_gate_in_kernel") else None for name in ("A_log", "dt_bias")
    )
    if keywords.get("use_gate_in_kernel") and a_log is None:
        raise ValueError("use_gate_in_kernel needs A_log")
    keys_first = not (state_v_first or keywords.get("transpose_state_layout"))
    beta: Beta = "twice_sigmoid" if allow_neg_eigval else "sigmoid" if sigmoid else "given"
    if initial_state is not None:
        initial_state = cast(initial_state, torch.promote_types(initial_state.dtype, torch.float32))

    def run(v: Tensor, state: Tensor | None) -> list[Tensor]:
        own = [*tokens[:2], v, *tokens[3:]]
        arguments = layer_arguments(
            own, a_log, dt_bias, state, beta=beta, normalise=normalise, scale=scale, offsets=cu_seqlens
        )
        results: list[Tensor] = _rule(*arguments, keys_first, output_final_state)
        return results

    if tokens[2].shape[-1] <= _LARGEST_HEAD:
        results = run(tokens[2], initial_state)
    else:  # no value needs another
        axis, values = -1 if keys_first else -2, torch.split(tokens[2], _LARGEST_HEAD, -1)
        states = [None] * len(values) if initial_state is None else torch.split(initial_state, _LARGEST_HEAD, axis)
        parts = zip(*(run(*part) for part in zip(values, states, strict=True)), strict=True)
        results = [torch.cat(part, axis if i else -1) for i, part in enumerate(parts)]
    return results[0], results[1] if output_final_state else None


def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    chunk_indices: Tensor | None = None,
    cp_context: object = None,
    return_intermediate_states: bool = False,
    disable_recompute: bool = False,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    """The gated delta rule over whole sequences, with every gradient.

    Args:
        q, k: [sequences, tokens, key heads, K]. K is at most 256.
        v: [sequences, tokens, value heads, V].
        g: [sequences, tokens, value heads]: the log of the decay.
        beta: In the shape of `g`.
        scale: Of q; by default 1 / sqrt(K).
        initial_state: [sequences, value heads, K, V]; by default zeros.
        output_final_state: Whether to return it.
        use_qk_l2norm_in_kernel: Whether q and k are divided by their lengths.
        use_beta_sigmoid_in_kernel: Whether beta goes through a sigmoid.
        allow_neg_eigval: Whether that sigmoid is doubled.
        state_v_first: Whether both states are [sequences, value heads, V, K].
        cu_seqlens: [sequences + 1]: where each sequence starts, in tokens of [1, all tokens, ...].
        cu_seqlens_cpu, chunk_indices, disable_recompute, use_graph, max_num_seqs: Hints that change no result, and are
            not needed. Any call can be captured in a CUDA graph.
        cp_context, return_intermediate_states: Not supported.
        kwargs: With `use_gate_in_kernel=True`, the log decay is `-exp(A_log) * softplus(g + dt_bias)`, from those
            keywords. `transpose_state_layout` means `state_v_first`. As in the original, others are ignored.

    Returns:
        A tensor with the shape of `v` and the type of `q`, and the final state in float or double, or None.

    Raises:
        ValueError: A shape or a device does not fit. The message calls `g` a, `beta` b and `cu_seqlens` offsets.
        NotImplementedError: For an option that is not supported, or `head_first=True`.
    """
    _refuse(
        cp_context=cp_context,
        return_intermediate_states=return_intermediate_states,
        head_first=kwargs.get("head_first"),
    )
    options = (use_qk_l2norm_in_kernel, use_beta_sigmoid_in_kernel, allow_neg_eigval, state_v_first)
    out, state = _run([q, k, v, g, beta], scale, initial_state, output_final_state, *options, cu_seqlens, kwargs)
    return cast(out, q.dtype), state


def fused_recurrent_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    gk: Tensor | None = None,
    gv: Tensor | None = None,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    *,
    transpose_state_layout: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """The same rule, as decoding calls it. Both calls choose their kernels by the length, and both have gradients.

    Args:
        q, k, v, scale, initial_state, output_final_state, use_qk_l2norm_in_kernel: As in `chunk_gated_delta_rule`.
        g: Likewise; by default 0.
        beta: Likewise; by default 1.
        gk, gv: Not supported. For a decay per key channel, see `kernels_torch.gated_delta_step`.
        use_gate_in_kernel, A_log, dt_bias, use_beta_sigmoid_in_kernel, allow_neg_eigval: As there.
        state_v_first, cu_seqlens, transpose_state_layout: As there.

    Returns:
        A tensor with the shape and the type of `v`, and the final state in float or double, or None.

    Raises:
        ValueError: As in `chunk_gated_delta_rule`.
        NotImplementedError: For `gk`, `gv`, or a beta for each value.
    """
    _refuse(gk=gk, gv=gv, **{"a beta for each value": beta is not None and beta.dim() == v.dim()})
    if g is None and use_gate_in_kernel:
        raise ValueError("use_gate_in_kernel needs g")
    tokens = [q, k, v, v.new_zeros(v.shape[:3]) if g is None else g, v.new_ones(v.shape[:3]) if beta is None else beta]
    options = (
        use_qk_l2norm_in_kernel,
        use_beta_sigmoid_in_kernel,
        allow_neg_eigval,
        state_v_first or transpose_state_layout,
    )
    gates = {"use_gate_in_kernel": use_gate_in_kernel, "A_log": A_log, "dt_bias": dt_bias}
    out, state = _run(tokens, scale, initial_state, output_final_state, *options, cu_seqlens, gates)
    return cast(out, v.dtype), state
