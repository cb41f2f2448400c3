// The small calls that join a network's layers. They are made through kernels::run, like any other, so that
// kernels::compiled can hold them. Only a network makes them, so they check nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>

#include <kernels/activation.hpp>
#include <kernels/detail/call_table.hpp>
#include <kernels/detail/compiled_call.hpp>
#include <kernels/detail/counted_rows.hpp>
#include <kernels/neighbor_map/strided_args.hpp>
#include <kernels/sparse_network/detail/runtime/glue/extent_args.hpp>

struct CUevent_st;

namespace kernels::detail::sparse_network {

/// Counts a network's input, and copies it. `out_coords`, `out_features` and `produced` are each optional.
template <class T>
struct admit_args {
  using is_glue = void;
  counted_rows given = {};
  std::int64_t capacity = 0, channels = 0;
  std::int64_t out_channels = 0;  ///< the rest get zeros; they end in the same run of 16 bytes
  const std::int32_t* coords = nullptr;
  const T* features = nullptr;
  std::int32_t* out_coords = nullptr;
  T* out_features = nullptr;
  std::int64_t out_stride = 0;
  produced_rows* produced = nullptr;

  [[nodiscard]] KERNELS_HOST_DEVICE produced_rows report() const {
    const auto needed = static_cast<std::int32_t>(given.used());
    return {needed < capacity ? needed : static_cast<std::int32_t>(capacity), needed, needed > capacity ? 1 : 0, 0};
  }
};

/// A convolution's epilogue alone: output = activation(input * scale + shift + residual). Each step is optional.
template <class T>
struct epilogue_args {
  using is_glue = void;
  counted_rows rows = {};
  std::int64_t channels = 0;
  const T* input = nullptr;  ///< null for zeros
  T* output = nullptr;
  std::int64_t input_stride = 0, output_stride = 0;
  const compute_t<T>*scale = nullptr, *shift = nullptr;  ///< both or neither
  const T* residual = nullptr;
  std::int64_t residual_stride = 0;
  kernels::activation activation = kernels::activation::none;
  double leaky_slope = 0;
  /// Each is an optional [1], for a part of joined rows: the row of that matrix at which the call begins.
  const std::int32_t *first_input = nullptr, *first_output = nullptr;
};

/// Sets `flag` to whether any level overflowed, or `extent` is out of bounds. If rows were lost, or a value that was
/// not finite became a code, it sets every bit of `spoiled`, which is a NaN in each element type.
struct overflow_args {
  using is_glue = void;
  const produced_rows* levels = nullptr;
  int count = 0;
  std::int32_t* flag = nullptr;  ///< optional
  int first_counted = 0;         ///< earlier levels may drop rows: those of points, which the grid is meant to crop
  buffer spoiled[8] = {};        ///< each of whole elements
  bool flags_dropped = false;    ///< the flag is then set whenever rows were lost
  const level_extent* extent = nullptr;
  extent_bounds bounds = {};
  bool keeps_what_fits = false;  ///< lost rows then spoil nothing
  const std::int32_t* not_finite = nullptr;

  [[nodiscard]] KERNELS_HOST_DEVICE bool spoils(bool lost_rows) const {
    return (lost_rows && !keeps_what_fits) || (not_finite != nullptr && *not_finite != 0);
  }

  [[nodiscard]] KERNELS_HOST_DEVICE bool overflows(int level) const {
    return levels[level].overflow != 0 || (level == 0 && extent != nullptr && !bounds.hold(*extent));
  }
  [[nodiscard]] KERNELS_HOST_DEVICE bool sets_flag(int level) const {
    return flags_dropped ? loses_rows(level) : overflows(level);
  }
  [[nodiscard]] KERNELS_HOST_DEVICE bool loses_rows(int level) const {
    return overflows(level) || (level >= first_counted && levels[level].dropped != 0);
  }
};

/// The CUDA runtime, for code that a plain C++ compiler builds.
struct runtime {
  status (*make_stream)(std::shared_ptr<CUstream_st>& made, bool urgent);
  status (*make_event)(std::shared_ptr<CUevent_st>& made);
  status (*record)(CUevent_st* event, CUstream_st* stream);
  status (*wait)(CUstream_st* stream, CUevent_st* event);
  /// Between any two memories, in stream order. It returns when the copy is done.
  status (*copy)(void* target, const void* source, std::size_t bytes, CUstream_st* stream);
};

struct runtime_args {
  using is_glue = void;
  runtime* found = nullptr;
};

template <class Args>
concept glue = requires { typename Args::is_glue; };

template <executor Executor, glue Args>
static status call_for(by_arguments, const Executor& on, const Args& args) {
  if constexpr (std::is_same_v<Executor, compiled_gpu>) {
    return call_compiled(on, args);
  } else {
    return perform(on, args);
  }
}

template <glue Args>
no_workspace workspace_of(by_arguments, const Args&);

}  // namespace kernels::detail::sparse_network
