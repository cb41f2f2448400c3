// A pass at exact sizes, and the arguments of the call that begins one. The calls are in sparse_network.hpp.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include <kernels/sparse_conv/level.hpp>
#include <kernels/sparse_network/args.hpp>

namespace kernels {

/// A map that has been built, and those of its plans that have. Its levels have no `count`. On the GPU, a submanifold
/// map with a plan may have let go of its `neighbors`; it then serves no pooling or depthwise layer.
struct network_map {
  level_map links = {};
  std::optional<sparse_conv_plan> plan = {};
  std::optional<sparse_conv_plan> transposed_plan = {};  ///< of a strided map
};

/// One forward pass of an `exact` network, and its backward pass. It owns only host memory, and can be moved. Any
/// number of passes can wait for their backward. Until count_network_rows has filled it, its lists are empty.
template <class T>
class network_pass {
 public:
  /// The sizes of network_forward's `storage` and `map_storage`.
  [[nodiscard]] std::size_t bytes() const;
  [[nodiscard]] std::size_t map_bytes() const;

  /// Each has `rows.capacity` rows, and no `count`. Their pointers are null until the forward pass.
  [[nodiscard]] std::span<const network_output<T>> outputs() const;

  /// By network_level. A level that no layer needs has no rows. Those that the pass makes have coordinates after its
  /// forward pass.
  [[nodiscard]] std::span<const sparse_level> levels() const;

  /// After a forward pass with `share_maps`: the maps that it was given, and those that it built.
  [[nodiscard]] std::span<const network_map> maps() const;

 private:
  friend struct detail::sparse_network::network_access;
  std::unique_ptr<detail::sparse_network::pass_state<T>> state_;
};

/// For count_network_rows and counting_bytes. Give `coords`, or `points`, or for several sets of voxels, `levels`. The
/// pass reads them, and `maps`, in place: they must stay as they are until its last call.
template <class T>
struct count_network_args {
  detail::named_fields named_ = detail::named_fields();
  kernels::network<T>* network = nullptr;
  network_pass<T>* pass = nullptr;  ///< on the host
  buffer scratch = {};              ///< counting_bytes(executor, args) long; not needed after the call
  integer rows = {};
  const std::int32_t* coords = nullptr;         ///< [rows, 4]
  const float* points = nullptr;                ///< [rows, channels]
  const std::int32_t* point_batches = nullptr;  ///< optional [rows]
  integer batches = {};                         ///< this and an axis of the grid are the builder's if unset
  size3 grid = {};
  /// One for each set of voxels that the caller gives, in the builder's order, and with no `count`.
  std::span<const sparse_level> levels = {};
  /// Maps that exist, such as another pass's. One is used if its `coords` are those of a level here, and its window is
  /// that of a layer. A strided map brings its level with it, which then needs no counting.
  std::span<const network_map> maps = {};
  bool share_maps = false;  ///< the pass keeps its levels, maps and plans, in `map_storage`, for code after it
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
