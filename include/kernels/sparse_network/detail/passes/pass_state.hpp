// What is known of one pass: its sizes, its memory, and once it is laid out, its steps and where its maps are.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <kernels/sparse_network/detail/passes/binding.hpp>
#include <kernels/sparse_network/detail/passes/memory.hpp>
#include <kernels/sparse_network/detail/runtime/steps.hpp>
#include <kernels/sparse_network/pass.hpp>

namespace kernels::detail::sparse_network {

/// The steps are those that write each array, or `none` if it exists before the pass.
struct placed_level {
  sparse_level voxels = {};
  std::int32_t* coords = nullptr;  ///< voxels.coords, if the pass writes them
  produced_rows* produced = nullptr;
  const std::int32_t* repeats = nullptr;
  const std::int32_t* part_starts = nullptr;  ///< of a joined level
  bool is_made = false;
  int step = none, first_rows_step = none;
};

struct placed_plan {
  const sparse_conv_plan* plan = nullptr;
  role block = role::plan;
  int owner = none, step = none;
};

struct placed_map {
  level_map links = {};
  int step = none;
  placed_plan onward = {}, backward = {};
  std::int32_t* transposed = nullptr;
};

struct placed_segments {
  segment_arrays segments = {};
  int step = none;
};

struct given_points {
  counted_rows rows = {};
  const float* points = nullptr;
  const std::int32_t* batches = nullptr;
};

/// What laying out a forward pass gives.
template <class T>
struct forward_layout {
  step_list<forward_call<T>> list = {};
  std::int64_t input_steps = 0;  ///< the first ones, which make up network_part::input
  std::vector<placed_level> levels = {};
  std::vector<placed_map> maps = {};
  std::vector<placed_segments> segmentings = {};
  level_extent* extents = nullptr;    ///< by level, if the pass reads its sizes
  produced_rows* produced = nullptr;  ///< one for each of the blueprint's reports
  std::int32_t* overflow = nullptr;
  std::vector<network_output<T>> outputs = {};
  std::vector<network_convolution<T>> convolutions = {};
};

template <class T>
struct pass_state {
  std::shared_ptr<const blueprint> plan = {};
  std::shared_ptr<const binding> bound = {};  ///< null if the weights were loaded
  std::vector<sparse_level> sizes = {};       ///< by level. Those that exist before an exact pass have their arrays
  std::vector<std::optional<network_map>> given_maps = {};  ///< by map; empty at a capacity
  given_points points = {};
  bool shares_maps = false;
  memory_plan memory = {};

  pass_addresses at = {};
  std::vector<T*> given_outputs = {};
  std::vector<std::int64_t> input_rows = {};  ///< by level: the most that the caller's inputs have
  void* loaded_weights = nullptr;             ///< of an exact network
  forward_layout<T> forward = {};
  bool awaits_backward = false;

  std::vector<sparse_level> shared_levels = {};
  std::vector<network_map> shared_maps = {};

  [[nodiscard]] const network_map* given_map(int index) const {
    if (index == none || given_maps.empty()) return nullptr;
    const std::optional<network_map>& given = given_maps[index];
    return given ? &*given : nullptr;
  }

  /// Whether that level's coordinates are read in place.
  [[nodiscard]] bool has_level(int index) const {
    return plan->exact && (plan->net.is_given(index) || given_map(plan->net.levels[index].map) != nullptr);
  }
};

}  // namespace kernels::detail::sparse_network
