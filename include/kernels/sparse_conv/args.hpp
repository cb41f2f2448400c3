// The contract of the sparse_conv family.
//
//   status build_sparse_conv_plan(executor, sparse_conv_plan_args)
//   status sparse_conv_forward<T>(executor, sparse_conv_forward_args<T>[, epilogue])
//   size_t plan_bytes(executor, sparse_conv_plan_args)
//   size_t workspace_bytes(executor, either of the two)
//
// The counts are those of neighbor_map/args.hpp. See also backward_args.hpp, pool_args.hpp and dense_args.hpp.
#pragma once

#include <cstdint>

#include <kernels/core.hpp>
#include <kernels/neighbor_map/args.hpp>

namespace kernels {

namespace detail {
struct plan_access;
}

/// A neighbour map, rearranged for the convolution. A small value: where its storage is, and what it was built
/// for. It serves any element type and channel count, and any number of streams at once.
class sparse_conv_plan {
 public:
  [[nodiscard]] std::int64_t rows() const { return rows_; }
  [[nodiscard]] std::int64_t taps() const { return taps_; }

 private:
  friend struct detail::plan_access;
  std::int64_t rows_ = 0, taps_ = 0;
  const std::int32_t* row_count_ = nullptr;
  detail::built_storage storage_;
};

struct sparse_conv_plan_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {}, taps = {};
  const std::int32_t* neighbors = nullptr;  ///< [rows, taps]
  buffer storage = {};                      ///< plan_bytes(executor, args) long; its contents are private
  sparse_conv_plan* plan = nullptr;         ///< on the host
  /// Groups rows that use the same taps. Without it the plan takes one launch, and each convolution takes longer.
  bool sort_rows = true;
  const std::int32_t* row_count = nullptr;  ///< calls that use the plan must give this same pointer
  /// Says that `storage` holds what this program built from the same map, or a copy of that at the same address modulo
  /// 256. The call then only sets `plan`: it launches nothing, and needs no workspace. It cannot check the contents.
  bool already_built = false;
};

enum class activation { none, relu, leaky_relu, silu, gelu };

enum class sparse_conv_path {
  automatic,
  wgmma,   ///< sm_90a; 16-bit or TF32; input and weight rows aligned to 16 bytes
  mma,     ///< sm_80 and up; 16-bit or TF32
  narrow,  ///< sm_80 and up; 16-bit; at most 32 input channels, and the weights of 16 outputs fit in shared memory
  simt,    ///< anything
};

constexpr const char* to_string(sparse_conv_path path) {
  switch (path) {
    case sparse_conv_path::automatic: return "automatic";
    case sparse_conv_path::wgmma: return "wgmma";
    case sparse_conv_path::mma: return "mma";
    case sparse_conv_path::narrow: return "narrow";
    case sparse_conv_path::simt: return "simt";
  }
  return "unknown";
}

/// Names a GPU kernel. The CPU reference ignores it, and reports the defaults.
struct sparse_conv_kernel {
  detail::named_fields named_ = detail::named_fields();
  sparse_conv_path path = sparse_conv_path::automatic;
  int split_k = 0;  ///< how many blocks share the taps of a tile, up to 32; 0 is automatic
};

/// The default epilogue. One of your own is called like this, after the activation and before rounding, once for
/// each output element. For the gpu executor it must be trivially copyable and callable on the device.
struct no_epilogue {
  template <class Compute>
  KERNELS_HOST_DEVICE Compute operator()(Compute value, std::int64_t /*row*/, int /*channel*/) const {
    return value;
  }
};

///   sum          = sum over t, c of weight[o, t, c] * input[neighbors[i, t], c]
///   output[i, o] = activation((sum + bias[o]) * scale[o] + shift[o] + residual[i, o])
///
/// All in compute_t<T>, and rounded once. An entry of `neighbors` outside [0, in_rows) adds nothing.
/// `output` may be `residual`, and may share a wider matrix with other arrays as long as their columns differ.
/// It must not overlap anything else. Weights must be finite: the GPU multiplies them by 0 for a missing neighbour.
template <class T>
struct sparse_conv_forward_args {
  detail::named_fields named_ = detail::named_fields();
  integer in_rows = {}, out_rows = {}, in_channels = {}, out_channels = {}, taps = {};
  const T* input = nullptr;                 ///< [in_rows, in_channels]
  const T* weight = nullptr;                ///< [out_channels, taps, in_channels]
  const T* bias = nullptr;                  ///< optional [out_channels]
  const std::int32_t* neighbors = nullptr;  ///< [out_rows, taps]
  T* output = nullptr;                      ///< [out_rows, out_channels]
  /// Optional, on the host, built from `neighbors`. Without one, the call builds its own in the workspace.
  const sparse_conv_plan* plan = nullptr;
  bool allow_tf32 = false;  ///< for float: the factors may be cut to 10 fraction bits

  integer input_stride = 0, output_stride = 0;  ///< elements from one row to the next; 0 is packed
  const compute_t<T>* scale = nullptr;          ///< optional [out_channels]
  const compute_t<T>* shift = nullptr;          ///< optional [out_channels]
  const T* residual = nullptr;                  ///< optional [out_rows, out_channels]
  integer residual_stride = 0;
  kernels::activation activation = kernels::activation::none;  ///< gelu is the exact form, with erf
  double leaky_slope = 0.01;

  sparse_conv_kernel force = {};           ///< errc::unsupported if that kernel cannot run this call
  sparse_conv_kernel* launched = nullptr;  ///< optional, on the host: receives the kernel that was chosen
  const std::int32_t* out_count = nullptr;
};

namespace detail {

struct plan_access {
  static sparse_conv_plan make(const sparse_conv_plan_args& args, built_storage storage) {
    sparse_conv_plan plan;
    plan.rows_ = args.rows;
    plan.taps_ = args.taps;
    plan.row_count_ = args.row_count;
    plan.storage_ = storage;
    return plan;
  }
  static const built_storage& storage(const sparse_conv_plan& plan) { return plan.storage_; }
  static const std::int32_t* row_count(const sparse_conv_plan& plan) { return plan.row_count_; }
};

}  // namespace detail
}  // namespace kernels
