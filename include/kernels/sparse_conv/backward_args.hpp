// The arguments of the convolution's gradients. The calls are in sparse_conv.hpp.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>

#include <kernels/sparse_conv/args.hpp>

namespace kernels {

/// Weight and bias gradients are in the layer's type, or in float beside a 16-bit one.
template <class W, class T>
concept gradient_of = element<T> && (std::same_as<W, T> || std::same_as<W, compute_t<T>>);

namespace detail::sparse_conv {
struct schedule_access;
}

/// Room for the weight gradient's division of its work, which takes as long to find as a small layer's sums. The layers
/// of one plan can share it: a call fills it, unless it holds what that call needs. It serves one stream at a time.
class weight_grad_schedule {
 public:
  weight_grad_schedule() = default;
  explicit weight_grad_schedule(buffer storage) : storage_(storage) {}

  /// The storage that suffices for layers of up to these sizes, on any GPU; 0 if a size is invalid.
  static std::size_t bytes(std::int64_t rows, std::int64_t taps, std::int64_t in_channels);

  /// Has the next call fill it. A plan that build_sparse_conv_plan has built again does so by itself, but not one that
  /// a graph's replay has, or that was taken up with `already_built`.
  void clear() { contents_ = contents{}; }

 private:
  friend struct detail::sparse_conv::schedule_access;
  struct contents {
    const void* plan = nullptr;
    std::uint64_t serial = 0;
    std::int64_t rows = 0, taps = 0;
    int pitch = 0, width = 0, pieces = 0;
    bool sorted = false;

    bool operator==(const contents&) const = default;
  };

  buffer storage_ = {};
  contents contents_;
};

/// For sparse_conv_backward.
template <class T, class W = T>
struct sparse_conv_backward_args {
  detail::named_fields named_ = detail::named_fields();
  integer in_rows = {}, out_rows = {}, in_channels = {}, out_channels = {}, taps = {};
  const T* input = nullptr;                 ///< [in_rows, in_channels]; needed for d_weight
  const T* weight = nullptr;                ///< [out_channels, taps, in_channels]; needed for d_input
  const T* d_output = nullptr;              ///< [out_rows, out_channels]
  const std::int32_t* neighbors = nullptr;  ///< [out_rows, taps]
  T* d_input = nullptr;                     ///< optional [in_rows, in_channels]
  W* d_weight = nullptr;                    ///< optional [out_channels, taps, in_channels]
  W* d_bias = nullptr;                      ///< optional [out_channels]
  const sparse_conv_plan* plan = nullptr;   ///< optional, on the host: the forward pass's
  /// Says that the map is its own transpose with the taps reversed, as those of build_neighbor_map are. With
  /// a count, it must have been built for that count. d_input then runs on `plan`.
  bool symmetric = false;
  /// Optional, on the host: for d_input over any other map, the plan of its transpose_neighbor_map.
  /// The call builds the maps and plans that it lacks in the workspace. If it has `plan`, and for d_input this or
  /// `symmetric`, `neighbors` may be null on the GPU.
  const sparse_conv_plan* transposed_plan = nullptr;
  bool allow_tf32 = false;
  bool accumulate = false;        ///< adds to d_weight and d_bias
  bool accumulate_input = false;  ///< adds to d_input, as where a skip connection branches off

  integer input_stride = 0, d_output_stride = 0,
          d_input_stride = 0;  ///< elements from one row to the next; 0 is packed
  const std::int32_t *in_count = nullptr, *out_count = nullptr;

  sparse_conv_kernel force = {};           ///< for d_input; its `shared_bytes` also for d_weight
  sparse_conv_kernel* launched = nullptr;  ///< optional, on the host
  /// For d_weight. narrow and halo_mma take 16-bit layers of at most 32 channels on either side; wgmma and mma, any
  /// but double; halo_wgmma, none.
  sparse_conv_path force_weight_path = sparse_conv_path::automatic;
  sparse_conv_path* launched_weight_path = nullptr;  ///< optional, on the host

  /// Lets several rows of the map name one input under one tap, as in upsampling. Such a map has no transpose, so
  /// neither `symmetric` nor `transposed_plan` may be given. d_input then takes 33 more bytes of workspace for each
  /// entry of the map, and computes the rows of those inputs without tensor cores.
  bool repeated_inputs = false;

  /// For d_input over a map under repeat_rule::shared: the map's `first_rows`, and what list_repeats makes of them.
  /// `symmetric` and `transposed_plan` then speak of the map without its repeats. The workspace grows by a copy of
  /// d_output, or if `symmetric` by two and a plan; nothing is copied if there are no repeats.
  const std::int32_t *first_rows = nullptr, *repeats = nullptr, *repeat_count = nullptr;

  weight_grad_schedule* schedule = nullptr;  ///< optional, on the host, for d_weight; needs `plan`

  /// Optional [in_channels, taps, out_channels], with the taps reversed if `symmetric`. It replaces `weight`, and saves
  /// the launch that transposes that. A grouped layer does not take it.
  const T* transposed_weight = nullptr;
  integer expected_rows = 0;     ///< the usual value of `in_count`, as the forward pass's is of `out_count`
  bool tight_workspace = false;  ///< as in the forward pass
};

/// Whether an activation's gradient needs its argument. For the others, the sign of the output is enough.
constexpr bool needs_pre_activation(activation kind, double leaky_slope) {
  return kind == activation::silu || kind == activation::gelu || (kind == activation::leaky_relu && leaky_slope < 0);
}

/// For sparse_conv_epilogue_backward. Fields without a comment are those of the forward pass.
template <class T>
struct sparse_conv_epilogue_backward_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {}, channels = {};   ///< of the output
  const T* d_output = nullptr;        ///< [rows, channels]
  const T* output = nullptr;          ///< needed if there is an activation, but no `pre_activation`
  const T* pre_activation = nullptr;  ///< optional, unless needs_pre_activation
  const compute_t<T>* scale = nullptr;
  kernels::activation activation = kernels::activation::none;
  double leaky_slope = 0.01;
  T* d_sum = nullptr;       ///< [rows, channels]: the `d_output` of sparse_conv_backward
  T* d_residual = nullptr;  ///< optional [rows, channels]; without a scale, it is the same as d_sum
  integer d_output_stride = 0, output_stride = 0, d_sum_stride = 0, d_residual_stride = 0;
  const std::int32_t* row_count = nullptr;
  integer pre_activation_stride = 0;
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
