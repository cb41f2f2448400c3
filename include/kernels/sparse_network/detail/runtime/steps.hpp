// A pass as data: its calls with all their arguments, and the order among their streams.
#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include <kernels/neighbor_map.hpp>
#include <kernels/sparse_conv.hpp>
#include <kernels/sparse_network/detail/graph/graph.hpp>
#include <kernels/sparse_network/detail/runtime/glue/args.hpp>
#include <kernels/sparse_network/detail/runtime/glue/parameter_args.hpp>
#include <kernels/sparse_network/detail/runtime/glue/rowwise_args.hpp>
#include <kernels/sparse_network/detail/runtime/glue/segment_args.hpp>
#include <kernels/sparse_norm.hpp>

namespace kernels::detail::sparse_network {

// These four are not calls of the library.

/// It launches nothing, and only waits.
struct wait_step {};

/// An admit_args that lacks the caller's arrays.
template <class T>
struct input_step {
  admit_args<T> call;
  int input = none, root = none;  ///< places among the network's. With neither, it counts the points
};

struct custom_step {
  const node* layer = nullptr;
  std::vector<network_rows<const void>> inputs;
  network_rows<void> output;
};

struct custom_backward_step {
  const node* layer = nullptr;
  std::vector<network_rows<const void>> inputs;
  network_rows<const void> output, d_output;
  std::vector<network_rows<void>> d_inputs;
};

// They are two types, so that a program that never calls network_backward compiles none of its kernels.

template <class T, class W = compute_t<T>>
using forward_call =
    std::variant<wait_step, input_step<T>, voxelize_args<T>, check_coordinates_args, neighbor_map_args,
                 strided_map_args, distinct_voxels_args, map_onto_args, transpose_map_args, list_repeats_args,
                 sparse_conv_plan_args, move_args<T>, fold_args<T>, sparse_conv_forward_args<T>, summing_conv_args<T>,
                 quantize_rows_args, quantized_conv_args, grouped_conv_forward_args<T>, batch_norm_forward_args<T, W>,
                 layer_norm_forward_args<T, W>, sparse_pool_forward_args<T>, epilogue_args<T>, rowwise_args<T>,
                 sparse_to_dense_args<T>, overflow_args, extent_args, window_extent_args, append_voxels_args,
                 segment_rows_args, reduce_segments_args<T>, spread_segments_args<T>, custom_step>;

template <class T, class W = compute_t<T>>
using backward_call =
    std::variant<wait_step, move_args<T>, sparse_conv_backward_args<T, W>, grouped_conv_backward_args<T, W>,
                 sparse_conv_epilogue_backward_args<T>, batch_norm_backward_args<T, W>, layer_norm_backward_args<T, W>,
                 sparse_pool_backward_args<T>, epilogue_args<T>, rowwise_args<T>, dense_to_sparse_args<T>,
                 reduce_segments_args<T>, spread_segments_args<T>, custom_backward_step>;

/// The text is that of a literal or of the blueprint, so a pass copies no strings.
struct step_label {
  std::string_view what, layer = {};
  int level = 0;  ///< the place in a network_report of the rows that it writes

  [[nodiscard]] std::string text() const { return std::string(what).append(layer); }
};

/// A track is a stream. Track 0 is the executor's.
template <class Call>
struct step {
  Call call;
  step_label label;
  int track = 0;
  buffer workspace = {};
  int event = none;             ///< that it records, if a later step waits for it
  std::vector<int> waits = {};  ///< events
};

/// Steps point into its other members, which never move what they hold.
template <class Call>
struct step_list {
  std::vector<step<Call>> steps;
  int events = 0;
  std::deque<std::vector<parameter_move>> moves;
  std::deque<std::vector<parameter_fold>> folds;
  std::deque<sparse_conv_plan> plans;
  std::map<int, weight_grad_schedule> schedules;  ///< by map
};

/// What laying a pass out asks of the executor. With these as pointers, that code is compiled once for all executors.
template <class T>
struct call_sizes {
  std::size_t (*forward)(const forward_call<T>&);
  std::size_t (*backward)(const backward_call<T>&);
  std::size_t (*plan)(const sparse_conv_plan_args&);
  std::size_t (*parts)(const summing_conv_args<T>&);
  bool (*halos_repay)(const halos_repay_args&);
};

template <class Executor>
inline constexpr bool is_gpu = !std::is_same_v<Executor, cpu_reference>;

template <class T, class Executor>
static call_sizes<T> sizes_on() {
  constexpr auto workspace = [](const auto& call) {
    return std::visit(
        []<class Call>([[maybe_unused]] const Call& args) -> std::size_t {
          if constexpr (takes_gpu_workspace<Call>) {
            return workspace_bytes(Executor{}, args);
          } else {
            return 0;
          }
        },
        call);
  };
  return {workspace, workspace, [](const sparse_conv_plan_args& args) { return plan_bytes(Executor{}, args); },
          [](const summing_conv_args<T>& args) { return summing_parts(Executor{}, args); },
          [](const halos_repay_args& args) { return halos_repay(Executor{}, args); }};
}

}  // namespace kernels::detail::sparse_network
