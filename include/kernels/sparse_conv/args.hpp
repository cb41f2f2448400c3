// The arguments of plans and of the convolution. The calls are in sparse_conv.hpp.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstdint>
#include <span>

#include <kernels/activation.hpp>
#include <kernels/core.hpp>
#include <kernels/detail/host/built_storage.hpp>
#include <kernels/neighbor_map/args.hpp>

namespace kernels {

namespace detail::sparse_conv {
struct plan_access;
}

/// A neighbour map, rearranged for the convolution. A small value: where its storage is, and what it was built
/// for. It serves any element type and channel count, and any number of streams at once.
class sparse_conv_plan {
 public:
  [[nodiscard]] std::int64_t rows() const { return rows_; }
  [[nodiscard]] std::int64_t taps() const { return taps_; }
  [[nodiscard]] bool has_halos() const { return halos_; }
  [[nodiscard]] buffer storage() const { return storage_.memory; }  ///< empty on the CPU

 private:
  friend struct detail::sparse_conv::plan_access;
  std::int64_t rows_ = 0, taps_ = 0;
  const std::int32_t* row_count_ = nullptr;
  bool identity_ = false, halos_ = false;
  std::uint64_t serial_ = 0;
  detail::built_storage storage_;
};

/// For build_sparse_conv_plan.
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
  /// 256. The call then only sets `plan`: it launches nothing, and needs neither workspace nor `neighbors`. It cannot
  /// check the contents.
  bool already_built = false;
  /// Plans for a linear layer, with no map: there is one tap, and each row reads the input row of its own number.
  /// `neighbors` must be null, here and in the calls that take the plan. For d_input, its map is `symmetric`.
  bool identity = false;
  /// Optional [rows, 4]: each row's (batch, x, y, z). If the rows are many and shuffled, the work is then put in order
  /// of place, which keeps the inputs in the L2 cache. It has no effect without `sort_rows`.
  const std::int32_t* coords = nullptr;
  /// Also cuts the rows into patches that are close in space, and lists each one's distinct inputs: its halo. Narrow
  /// and depthwise layers then fetch an input once for a patch, and not once for each tap. It needs `coords`,
  /// `sort_rows` and at most 27 taps, and more than doubles the plan's size. halos_repay says whether it is worth its
  /// time.
  bool halos = false;
};

/// A 16-bit convolution that will run over a plan, with the gradients that will be taken of it.
struct planned_layer {
  detail::named_fields named_ = detail::named_fields();
  integer in_channels = {}, out_channels = {};
  bool input_gradient = false, weight_gradient = false;
  bool depthwise = false;  ///< if all are, they must also repay the rest of the plan, which they do not read
};

/// For halos_repay.
struct halos_repay_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {};  ///< with a count on the device, its usual value
  std::span<const planned_layer> layers = {};
};

enum class sparse_conv_path {
  automatic,
  wgmma,   ///< sm_90a; any type but double
  mma,     ///< sm_80 and up; any type but double
  narrow,  ///< sm_80 and up; 16-bit; at most 32 input channels, and the weights of 16 outputs fit in shared memory
  simt,    ///< anything
  /// These two take a plan with halos, 16 bits and no split. The first needs sm_90a, and has at most 96 outputs.
  halo_wgmma,
  halo_mma,  ///< sm_80 and up; at most 32 outputs
};

constexpr const char* to_string(sparse_conv_path path) {
  switch (path) {
    case sparse_conv_path::automatic: return "automatic";
    case sparse_conv_path::wgmma: return "wgmma";
    case sparse_conv_path::mma: return "mma";
    case sparse_conv_path::narrow: return "narrow";
    case sparse_conv_path::simt: return "simt";
    case sparse_conv_path::halo_wgmma: return "halo_wgmma";
    case sparse_conv_path::halo_mma: return "halo_mma";
  }
  return "unknown";
}

/// Names a GPU kernel. The CPU reference ignores it, and reports the defaults.
struct sparse_conv_kernel {
  detail::named_fields named_ = detail::named_fields();
  sparse_conv_path path = sparse_conv_path::automatic;
  int split_k = 0;  ///< how many blocks share the taps of a tile, up to 32; 0 is automatic
  /// Unless it is 0, the most shared memory of a block over halos, which else takes all. At least 99 KB.
  int shared_bytes = 0;
};

/// The default epilogue. One of your own is called like this, after the activation and before rounding, once for
/// each output element. For the gpu executor it must be trivially copyable and callable on the device.
struct no_epilogue {
  template <class Compute>
  KERNELS_HOST_DEVICE Compute operator()(Compute value, std::int64_t /*row*/, int /*channel*/) const {
    return value;
  }
};

/// For sparse_conv_forward.
template <class T>
struct sparse_conv_forward_args {
  detail::named_fields named_ = detail::named_fields();
  integer in_rows = {}, out_rows = {}, in_channels = {}, out_channels = {}, taps = {};
  const T* input = nullptr;                 ///< [in_rows, in_channels]
  const T* weight = nullptr;                ///< [out_channels, taps, in_channels]
  const T* bias = nullptr;                  ///< optional [out_channels]
  const std::int32_t* neighbors = nullptr;  ///< [out_rows, taps]
  T* output = nullptr;                      ///< [out_rows, out_channels]
  /// Optional, on the host, built from `neighbors`. Without one, the call builds its own in the workspace. With one,
  /// `neighbors` may be null on the GPU.
  const sparse_conv_plan* plan = nullptr;
  bool allow_tf32 = false;  ///< for float: the factors may be cut to 10 fraction bits

  integer input_stride = 0, output_stride = 0;  ///< elements from one row to the next; 0 is packed
  const compute_t<T>* scale = nullptr;          ///< optional [out_channels]
  const compute_t<T>* shift = nullptr;          ///< optional [out_channels]
  const T* residual = nullptr;                  ///< optional [out_rows, out_channels]
  integer residual_stride = 0;
  kernels::activation activation = kernels::activation::none;
  double leaky_slope = 0.01;

  sparse_conv_kernel force = {};           ///< errc::unsupported if that kernel cannot run this call
  sparse_conv_kernel* launched = nullptr;  ///< optional, on the host: receives the kernel that was chosen
  const std::int32_t* out_count = nullptr;
  /// The usual value of `out_count`, by which the GPU shares out the work; 0 for `out_rows`. Any count is still right.
  integer expected_rows = 0;
  /// Optional, packed [out_rows, out_channels]: receives the activation's argument, for the gradient of SiLU or GELU.
  /// The activation is then applied to those rounded values, by a second kernel.
  T* pre_activation = nullptr;
  /// workspace_bytes then gives just what this call takes. It need not serve fewer rows, or pointers that are aligned
  /// otherwise than these.
  bool tight_workspace = false;
};

/// For fold_batch_norm.
template <class T>
struct fold_batch_norm_args {
  detail::named_fields named_ = detail::named_fields();
  integer channels = {};
  const T *mean = nullptr, *variance = nullptr;  ///< [channels]
  const T *gamma = nullptr, *beta = nullptr;     ///< optional [channels]; else 1 and 0
  double eps = 1e-5;
  compute_t<T>*scale = nullptr, *shift = nullptr;  ///< [channels]
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
