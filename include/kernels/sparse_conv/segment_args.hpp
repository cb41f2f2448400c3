// The arguments of the calls that move features between two sets of rows without a kernel's weights: samples and their
// rows, or voxels and their points. The calls are in sparse_conv.hpp.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstdint>

#include <kernels/neighbor_map/grouping_args.hpp>

namespace kernels {

enum class reduction {
  sum,
  average,
  max,  ///< of equal values the lowest row is chosen, and a NaN beats any number
};

/// For reduce_segments.
template <class T>
struct reduce_segments_args {
  detail::named_fields named_ = detail::named_fields();
  row_segments segments = {};
  integer channels = {};
  reduction kind = reduction::sum;
  const T* input = nullptr;             ///< [segments.rows, channels]
  T* output = nullptr;                  ///< [segments.segments, channels]
  std::int32_t* chosen_rows = nullptr;  ///< optional, for max: [segments.segments, channels]; -1 if there is no row
  integer input_stride = 0, output_stride = 0;  ///< elements from one row to the next; 0 is packed
};

/// For spread_segments.
template <class T>
struct spread_segments_args {
  detail::named_fields named_ = detail::named_fields();
  row_segments segments = {};
  integer channels = {};
  reduction kind = reduction::sum;
  const T* input = nullptr;                   ///< [segments.segments, channels]
  T* output = nullptr;                        ///< [segments.rows, channels]
  const std::int32_t* chosen_rows = nullptr;  ///< for max: from reduce_segments
  integer input_stride = 0, output_stride = 0;
};

/// For gather_rows.
template <class T>
struct gather_rows_args {
  detail::named_fields named_ = detail::named_fields();
  integer in_rows = {}, out_rows = {}, channels = {}, taps = 1;
  const T* input = nullptr;                 ///< [in_rows, channels]
  const std::int32_t* neighbors = nullptr;  ///< [out_rows, taps]
  const compute_t<T>* weights = nullptr;    ///< optional [out_rows, taps]; else all are 1
  T* output = nullptr;                      ///< [out_rows, channels]
  integer input_stride = 0, output_stride = 0;
  const std::int32_t *in_count = nullptr, *out_count = nullptr;
};

/// For gather_rows_backward.
template <class T>
struct gather_rows_backward_args {
  detail::named_fields named_ = detail::named_fields();
  integer in_rows = {}, out_rows = {}, channels = {}, taps = 1;  ///< out_rows x taps must be under 2^31
  const T* d_output = nullptr;                                   ///< [out_rows, channels]
  const std::int32_t* neighbors = nullptr;                       ///< [out_rows, taps]
  const compute_t<T>* weights = nullptr;                         ///< optional [out_rows, taps]
  T* d_input = nullptr;                                          ///< [in_rows, channels]; overwritten
  integer d_output_stride = 0, d_input_stride = 0;
  const std::int32_t *in_count = nullptr, *out_count = nullptr;
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
