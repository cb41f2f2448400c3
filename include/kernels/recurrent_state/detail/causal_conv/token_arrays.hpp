// The sets of q, k and v among the causal convolution's arguments, in either layout.
#pragma once

#include <array>
#include <cstdint>

#include <kernels/detail/format.hpp>
#include <kernels/recurrent_state/conv_args.hpp>
#include <kernels/recurrent_state/detail/validate.hpp>

namespace kernels::detail::recurrent_state {

/// They are read if T is const, and else written.
template <class T>
struct token_arrays {
  std::array<const char*, 3> names;
  std::array<T*, 3> data;
  const char* strides_name;
  qkv_strides strides;
  const char* sequence_strides_name;
  qkv_strides sequence_strides;

  /// A part with tokens last, with its defaults filled in. A ragged batch is stored as one sequence.
  struct lines {
    std::int64_t sequences, dim, tokens, channel_stride, sequence_stride;
  };

  template <class Args>
  [[nodiscard]] lines lines_of(const Args& args, std::size_t i) const {
    const auto of = [i](std::int64_t q, std::int64_t k, std::int64_t v) { return i == 0 ? q : i == 1 ? k : v; };
    const std::int64_t dim = of(args.shape.q_dim, args.shape.k_dim, args.shape.v_dim);
    return {args.offsets != nullptr ? 1 : std::int64_t{args.shape.sequences}, dim, args.shape.tokens,
            row_stride(of(strides.q, strides.k, strides.v), args.shape.tokens),
            of(sequence_strides.q, sequence_strides.k, sequence_strides.v)};
  }

  template <class Args>
  void check_with(checker& check, const Args& args) const {
    if (args.layout == token_layout::tokens_last) {
      for (std::size_t i = 0; i < 3; ++i)
        check_array(check, names[i], data[i], checked_extent(check, lines_of(args, i)));
    } else {
      check.require(sequence_strides.q == 0 && sequence_strides.k == 0 && sequence_strides.v == 0,
                    sequence_strides_name, "must be 0 unless the layout is tokens_last");
      check_parts<T>(check, args.shape, total_tokens(args), names, data, strides_name, strides);
    }
  }

  template <class Args>
  [[nodiscard]] auto parts(const Args& args) const {
    auto all = parts_of(args.shape, as_format(data[0]), as_format(data[1]), as_format(data[2]), strides);
    for (std::size_t i = 0; i < 3 && args.layout == token_layout::tokens_last; ++i) {
      const lines own = lines_of(args, i);
      all.of[i].stride = 1;
      all.of[i].channel_stride = own.channel_stride;
      if (own.sequences > 1)
        all.of[i].sequence_gap = row_stride(own.sequence_stride, own.dim * own.channel_stride) - own.tokens;
    }
    return all;
  }

 private:
  /// Either each sequence's channels lie together, or each channel's sequences do.
  extent checked_extent(checker& check, const lines& own) const {
    constexpr std::int64_t longest = std::int64_t{1} << 60;
    check.stride(strides_name, own.channel_stride, own.tokens);
    check.stride(sequence_strides_name, own.sequence_stride, own.tokens);
    if (!check.ok() || own.sequences == 0 || own.dim == 0 || own.tokens == 0) return {0, 0};
    check.size(strides_name, own.channel_stride, 0, longest / own.dim);
    check.size(sequence_strides_name, own.sequence_stride, 0, longest / own.sequences);
    if (own.sequence_stride == 0 || own.sequences == 1 || !check.ok())
      return {own.sequences * own.dim, own.tokens, own.channel_stride};
    const extent by_sequence = {own.sequences, (own.dim - 1) * own.channel_stride + own.tokens, own.sequence_stride};
    const extent by_channel = {own.dim, (own.sequences - 1) * own.sequence_stride + own.tokens, own.channel_stride};
    if (by_sequence.cols <= by_sequence.stride) return by_sequence;
    check.require(by_channel.cols <= by_channel.stride, sequence_strides_name,
                  "must keep either a sequence's channels or a channel's sequences together");
    return by_channel;
  }
};

template <class T, class State, template <class, class> class Args>
token_arrays<const T> inputs_in(const Args<T, State>& args) {
  return {{"q", "k", "v"}, {args.q, args.k, args.v}, "strides",
          args.strides,    "sequence_strides",       args.sequence_strides};
}

template <class T, class State>
token_arrays<T> outputs_in(const causal_conv_forward_args<T, State>& args) {
  return {{"out_q", "out_k", "out_v"},
          {args.out_q, args.out_k, args.out_v},
          "out_strides",
          args.out_strides,
          "out_sequence_strides",
          args.out_sequence_strides};
}

template <class T, class State>
token_arrays<const T> output_gradients_in(const causal_conv_backward_args<T, State>& args) {
  return {{"d_out_q", "d_out_k", "d_out_v"},
          {args.d_out_q, args.d_out_k, args.d_out_v},
          "d_out_strides",
          args.d_out_strides,
          "d_out_sequence_strides",
          args.d_out_sequence_strides};
}

template <class T, class State>
token_arrays<T> input_gradients_in(const causal_conv_backward_args<T, State>& args) {
  return {{"d_q", "d_k", "d_v"}, {args.d_q, args.d_k, args.d_v}, "d_strides",
          args.d_strides,        "d_sequence_strides",           args.d_sequence_strides};
}

}  // namespace kernels::detail::recurrent_state
