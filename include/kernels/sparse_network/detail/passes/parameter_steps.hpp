// The steps that move bound parameters into a pass, and gradients and statistics out of it.
//
// A pass reads copies. So the kernels see one type and one order, the backward pass sees the forward pass's values, and
// nothing of the caller's changes until it is known that the pass has lost no rows. Inference at exact sizes reads a
// weight in place where it can.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <kernels/sparse_network/detail/passes/pass_arrays.hpp>
#include <kernels/sparse_network/detail/passes/step_order.hpp>

namespace kernels::detail::sparse_network {

inline parameter_move vector_move(move_kind kind, void* theirs, bool wide, void* ours, std::int64_t channels) {
  const auto count = static_cast<std::int32_t>(channels);
  return {.theirs = theirs, .ours = ours, .ins = count, .pitch = count, .kind = kind, .wide = wide};
}

inline parameter_move weight_move(move_kind kind, void* theirs, const bound_tensor& weight, void* ours,
                                  const weight_source& source, weight_layout layout) {
  const bool taps_first = weight.order != weight_order::of_layout;
  const auto [out_step, tap_step, in_step] =
      taps_first ? std::array<std::int64_t, 3>{1, source.in_channels * source.out_channels, source.out_channels}
                 : source.steps_in(layout);
  const auto reversed = [&](std::size_t axis) {
    return static_cast<std::uint16_t>(
        weight.order == weight_order::taps_reversed && axis < source.kernel.size() ? source.kernel[axis] : 1);
  };
  return {.theirs = theirs,
          .ours = ours,
          .outs = static_cast<std::int32_t>(source.out_channels),
          .taps = static_cast<std::int32_t>(source.taps),
          .ins = static_cast<std::int32_t>(source.in_channels),
          .pitch = static_cast<std::int32_t>(source.in_channels + source.padding),
          .group_outs = static_cast<std::int32_t>(source.out_channels / (taps_first ? 1 : source.groups)),
          .out_step = static_cast<std::uint32_t>(out_step),
          .tap_step = static_cast<std::uint32_t>(tap_step),
          .in_step = static_cast<std::uint32_t>(in_step),
          .reversed_y = reversed(1),
          .reversed_z = reversed(2),
          .kind = kind,
          .wide = weight.wide};
}

/// Items for as few launches as can be, of which none writes an array twice.
template <class Item>
struct launch_rounds {
  std::vector<int> writes;  ///< by target
  std::vector<std::vector<Item>> rounds = {};

  explicit launch_rounds(int targets) : writes(targets) {}

  void add(int target, const Item& item) {
    const auto round = static_cast<std::size_t>(writes[target]++);
    if (round == rounds.size()) rounds.emplace_back();
    rounds[round].push_back(item);
  }
};

template <class T, class Call>
move_args<T> call_for_moves(step_list<Call>& list, std::vector<parameter_move> moves,
                            const std::int32_t* skip = nullptr) {
  const std::vector<parameter_move>& kept = list.moves.emplace_back(std::move(moves));
  return {kept.data(), std::ssize(kept), skip};
}

/// Whether an operation's input gradient reads a transposed copy of its weights.
inline bool reads_transposed(const blueprint& plan, const planned_operation& launch, const std::vector<bool>& needed) {
  return launch.multiplies(plan.net) && plan.sources[launch.index].groups == 1 && needed[launch.inputs[0]];
}

template <class T>
class parameter_steps {
 public:
  parameter_steps(pass_arrays<T>& arrays, step_order<forward_call<T>>& order)
      : arrays_(arrays), plan_(arrays.plan), order_(order), list_(arrays.pass.forward.list) {}

  /// Returns the last step, if there is one. They run on `track`, after the step `start`.
  int add_copies(const binding& bound, const std::vector<bool>& needed, int track, int start) {
    launch_rounds<parameter_fold> folds(static_cast<int>(plan_.operations.size()));
    for (const planned_operation& launch : plan_.operations) {
      const bound_operation& own = bound.operations[launch.index];
      if (launch.multiplies(plan_.net) && !own.reads_in_place) copy_weight(launch, own.weight, bound.layout, needed);
      if (plan_.training) {
        copy_vectors(launch, own);
      } else {
        fold_vectors(launch, own, folds);
      }
    }
    if (moves_.empty()) return none;
    int last = order_.add({"parameters"}, call_for_moves<T>(list_, std::move(moves_)), track, {start});
    for (std::vector<parameter_fold>& round : folds.rounds) {
      const std::vector<parameter_fold>& kept = list_.folds.emplace_back(std::move(round));
      last = order_.add({"folded parameters"}, fold_args<T>{kept.data(), std::ssize(kept)}, track);
    }
    return last;
  }

  /// Each BatchNorm has left its batch's mean and variance in the pass.
  void add_running_statistics(const binding& bound, const std::int32_t* skip) {
    launch_rounds<parameter_move> blends(bound.targets);
    for (const planned_operation& launch : plan_.operations) {
      const std::vector<bound_affine>& affines = bound.operations[launch.index].affines;
      if (affines.empty() || !affines[0].of_batch) continue;
      const sparse_level& voxels = arrays_.voxels_of(launch.result);
      const auto blend = [&](const bound_tensor& tensor, vector_slot slot, std::uint8_t least_rows) {
        parameter_move move = vector_move(move_kind::blend, tensor.value, tensor.wide, arrays_.vector(launch, slot),
                                          plan_.sources[launch.index].out_channels);
        move.number = affines[0].momentum;
        move.rows = voxels.count;
        move.least_rows = least_rows;
        if (voxels.rows >= least_rows) blends.add(tensor.target, move);
      };
      blend(affines[0].mean, vector_slot::mean, 1);
      blend(affines[0].variance, vector_slot::variance, 2);
    }
    for (std::vector<parameter_move>& round : blends.rounds)
      order_.add({"running statistics"}, call_for_moves<T>(list_, std::move(round), skip));
  }

 private:
  void copy_weight(const planned_operation& launch, const bound_tensor& weight, weight_layout layout,
                   const std::vector<bool>& needed) {
    parameter_move& move = moves_.emplace_back(weight_move(
        move_kind::weight, weight.value, weight, arrays_.weight(launch), plan_.sources[launch.index], layout));
    if (!reads_transposed(plan_, launch, needed)) return;
    move.transposed = arrays_.transposed_weight(launch, plan_.closing_time());
    move.mirrored = plan_.net.maps[plan_.net.nodes[launch.head].map].kind == map_kind::submanifold;
  }

  void copy_vector(const planned_operation& launch, vector_slot slot, const bound_tensor& tensor, double missing = 0) {
    moves_.push_back(vector_move(move_kind::vector, tensor.value, tensor.wide, arrays_.vector(launch, slot),
                                 plan_.sources[launch.index].out_channels));
    moves_.back().number = missing;
  }

  /// In training an operation has a bias or one affine layer, which runs as a BatchNorm that changes nothing.
  void copy_vectors(const planned_operation& launch, const bound_operation& own) {
    if (own.bias.value != nullptr) copy_vector(launch, vector_slot::shift, own.bias);
    for (const bound_affine& affine : own.affines) {
      copy_vector(launch, vector_slot::scale, affine.gamma);
      copy_vector(launch, vector_slot::shift, affine.beta);
      if (launch.head != none) continue;
      copy_vector(launch, vector_slot::mean, affine.of_batch ? bound_tensor{} : affine.mean);
      copy_vector(launch, vector_slot::variance, affine.of_batch ? bound_tensor{} : affine.variance, 1);
    }
  }

  void fold_vectors(const planned_operation& launch, const bound_operation& own, launch_rounds<parameter_fold>& folds) {
    const weight_source& source = plan_.sources[launch.index];
    if (source.has_shift()) copy_vector(launch, vector_slot::shift, own.bias);
    if (source.has_scale()) copy_vector(launch, vector_slot::scale, {}, 1);
    const auto theirs = [](const bound_tensor& tensor) { return their_vector{tensor.value, tensor.wide}; };
    for (std::size_t i = 0; i < own.affines.size(); ++i) {
      const bound_affine& affine = own.affines[i];
      folds.add(launch.index, {arrays_.vector(launch, vector_slot::scale), arrays_.vector(launch, vector_slot::shift),
                               theirs(affine.gamma), theirs(affine.beta), theirs(affine.mean), theirs(affine.variance),
                               source.affines[i].eps.value_or(0), static_cast<std::int32_t>(source.out_channels)});
    }
  }

  pass_arrays<T>& arrays_;
  const blueprint& plan_;
  step_order<forward_call<T>>& order_;
  step_list<forward_call<T>>& list_;
  std::vector<parameter_move> moves_;
};

}  // namespace kernels::detail::sparse_network
