// What the choice of a kernel knows of a layer, in the convolution and in its gradients. Plain host code.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include <kernels/detail/format.hpp>
#include <kernels/detail/host/device_traits.hpp>
#include <kernels/detail/math.hpp>
#include <kernels/sparse_conv/args.hpp>

namespace kernels::detail::sparse_conv {

struct conv_shape {
  std::int64_t rows = 0;
  int in_channels = 0, out_channels = 0, taps = 0;
  element_format format = element_format::f16;
  bool allow_tf32 = false;
  int alignment = vector_bytes;    ///< of both matrices that are multiplied; see row_alignment
  bool may_copy = true;            ///< the workspace has room for copies of them, laid out to suit the kernel
  std::int64_t expected_rows = 0;  ///< 0 if they are not known
  bool halos = false;              ///< the plan has them
  bool may_stand_by = true;        ///< a kernel over tiles may follow one over halos, and the plan pick between them
  int most_shared_bytes = 0;       ///< of a kernel over them; 0 for all
};

/// What the choice of a kernel takes for granted.
struct premises {
  bool may_copy = true;
  bool misaligned = false;         ///< whatever the pointers are
  std::optional<bool> halos = {};  ///< whatever a plan has
  bool may_stand_by = true;
};

/// A workspace is sized for three cases. Two have room for copies, also of any column slice, since its pointer may not
/// be known yet; nor may it be whether the plan has halos. The third serves a call whose pointers turn out to need a
/// copy that has no room.
template <class BytesFor>
std::size_t sized_workspace(bool has_slices, BytesFor bytes_for) {
  return std::max({bytes_for(premises{.may_copy = true, .misaligned = has_slices, .halos = false}),
                   bytes_for(premises{.may_copy = true, .misaligned = has_slices, .halos = true}),
                   bytes_for(premises{.may_copy = false, .misaligned = true, .halos = false})});
}

/// The choice of kernels for a call, and the workspace that it takes. It reads in place if copies would not fit.
template <class Choose, class BytesOf>
auto fitting_choice(std::size_t workspace, Choose choose, BytesOf bytes_of_choice) {
  const auto best = choose(premises{});
  const std::size_t bytes = bytes_of_choice(best);
  if (bytes <= workspace) return std::pair{best, bytes};
  const auto in_place = choose(premises{.may_copy = false});
  return in_place.can_run() ? std::pair{in_place, bytes_of_choice(in_place)} : std::pair{best, bytes};
}

/// The bytes, up to 16, that divide the address and the length of every row. It is 1 for rows that are 4 GiB apart,
/// which the fast kernels cannot read in place.
template <class T>
int row_alignment(const T* data, std::int64_t channels, std::int64_t stride, premises given) {
  if (given.misaligned || static_cast<std::uint64_t>(stride) > UINT32_MAX / sizeof(T)) return 1;
  return common_alignment({data}, {stride, channels}, sizeof(T));
}

/// The shape of a call, without its alignment.
template <class Args>
conv_shape sizes_of(const Args& args, premises given) {
  return {.rows = args.out_rows,
          .in_channels = static_cast<int>(args.in_channels),
          .out_channels = static_cast<int>(args.out_channels),
          .taps = static_cast<int>(args.taps),
          .format = format_of<std::remove_cvref_t<decltype(*args.input)>>,
          .allow_tf32 = args.allow_tf32,
          .may_copy = given.may_copy,
          .halos = args.plan != nullptr && given.halos.value_or(args.plan->has_halos()),
          .may_stand_by = given.may_stand_by,
          .most_shared_bytes = args.force.shared_bytes};
}

inline std::int64_t usual_rows_of(const conv_shape& shape) {
  return shape.expected_rows > 0 ? std::min(shape.expected_rows, shape.rows) : shape.rows;
}

inline bool is_full_float(const conv_shape& shape) { return shape.format == element_format::f32 && !shape.allow_tf32; }

/// Whether a kernel can have rows that are aligned to so many bytes, in place or as copies.
inline bool can_align(const conv_shape& shape, int bytes = vector_bytes) {
  return shape.may_copy || shape.alignment >= bytes;
}

/// The L2 cache serves sectors, four to a line. A gather is slower if rows straddle either.
inline constexpr int sector_bytes = 32, line_bytes = 128;

/// The pitch of a padded copy: one vector, or whole sectors, or whole lines if that is at most a sixth more.
inline int padded_pitch(int channels, element_format format) {
  const int size = bytes_of(format);
  const int sectors = round_up(channels, (channels * size <= vector_bytes ? vector_bytes : sector_bytes) / size);
  const int lines = round_up(channels, line_bytes / size);
  return lines - sectors <= sectors / 6 ? lines : sectors;
}

inline bool has_mma(const conv_shape& shape, const device_traits& device) {
  return shape.format != element_format::f64 && shape.in_channels > 0 && device.instructions.mma &&
         (can_align(shape) || !is_full_float(shape));
}

inline bool has_wgmma(const conv_shape& shape, const device_traits& device) {
  return has_mma(shape, device) && can_align(shape) && device.instructions.wgmma;
}

inline constexpr const char* cannot_run =
    "names a kernel that cannot run this type, shape, alignment or plan in this build";

inline bool is_halo_path(sparse_conv_path path) {
  return path == sparse_conv_path::halo_wgmma || path == sparse_conv_path::halo_mma;
}

/// The channel counts that the narrow kernels are compiled for, on either side.
inline constexpr std::array narrow_widths = {16, 32};

/// Of the `widths` that a block can have, the one that covers `channels` most cheaply. Each block gathers its rows
/// again, which costs as much as `gather_columns` more columns.
inline int best_width(std::span<const int> widths, int channels, int gather_columns) {
  const auto cost = [&](int width) { return ceil_div(channels, width) * (width + gather_columns); };
  return *std::min_element(widths.begin(), widths.end(), [&](int a, int b) { return cost(a) < cost(b); });
}

}  // namespace kernels::detail::sparse_conv
