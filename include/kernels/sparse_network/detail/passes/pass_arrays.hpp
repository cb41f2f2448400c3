// The arrays of a pass, for the code that lays out its steps. To ask for one is to use it: it then lives until now.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <kernels/sparse_network/detail/graph/sizes.hpp>
#include <kernels/sparse_network/detail/passes/pass_state.hpp>

namespace kernels::detail::sparse_network {

/// What a layer's call is given of its map.
struct used_map {
  level_map links;
  const sparse_conv_plan *plan, *transposed_plan;
  const std::int32_t* repeats;
};

template <class T>
class pass_arrays {
 public:
  pass_state<T>& pass;
  const blueprint& plan;
  const graph& net;
  pass_memory memory;

  pass_arrays(pass_state<T>& state, const pass_memory& blocks)
      : pass(state), plan(*state.plan), net(plan.net), memory(blocks) {}

  [[nodiscard]] const sparse_level& voxels_of(int value) const {
    return pass.forward.levels[net.nodes[value].level].voxels;
  }

  [[nodiscard]] step_label label(std::string_view what, std::string_view layer, int level) const {
    return {what, layer, plan.report_of[level]};
  }

  /// The usual rows of a level, for the calls that share out their work by it.
  [[nodiscard]] std::int64_t expected_rows(std::int64_t capacity) const {
    return plan.exact ? 0 : usual_rows(capacity);
  }

  /// A dense value has a row for each cell.
  [[nodiscard]] std::int64_t matrix_rows(int value) const {
    return net.nodes[value].kind == layer_kind::dense ? cells_of(voxels_of(value))
                                                      : std::int64_t{voxels_of(value).rows};
  }

  /// A matrix of the shape of `value`.
  template <class Value>
  [[nodiscard]] network_rows<Value> rows_at(int value, Value* data, std::int64_t stride) const {
    const sparse_level& voxels = voxels_of(value);
    return {data,           voxels.rows, plan.slices.channels[value], stride, voxels.coords, voxels.count,
            voxels.batches, voxels.grid};
  }

  /// `until` is a later time, for a step that may still be running then.
  network_rows<T> features(int value, int until = 0) {
    const slice own = plan.slices.features[value];
    const int output = plan.given_output(own.owner);
    if (output == none) return in_block(role::features, value, own, until);
    return rows_at(value, moved(given_output(output), own.column), plan.slices.channels[own.owner]);
  }

  network_rows<code> codes(int value) {
    const slice own = plan.codes.places[value];
    const std::int64_t stride = plan.code_stride(own.owner);
    code* whole = memory.use<code>(role::codes, own.owner, matrix_rows(own.owner) * stride);
    return rows_at(value, moved(whole, own.column), stride);
  }

  const float* code_vector(int value, code_slot slot) {
    return reinterpret_cast<float*>(moved(parameters(), static_cast<std::int64_t>(plan.offset_of(value, slot))));
  }

  /// [4], of which the first says that a value that was not finite became a code.
  std::int32_t* not_finite() { return memory.use<std::int32_t>(role::not_finite, 0, 4, {0, forever}); }

  network_rows<T> gradient(int value, int until = 0) {
    return in_block(role::gradient, value, plan.slices.gradients[value], until);
  }

  std::int32_t* chosen_taps(int value) {
    return memory.use<std::int32_t>(role::chosen_taps, value, matrix_rows(value) * net.nodes[value].channels);
  }

  /// A reduction's or a broadcast's call, or that of its gradient.
  template <class Call, class Value>
  Call segmented(int value, const network_rows<Value>& in, const network_rows<T>& out, bool has_gradient) {
    const node& layer = net.nodes[value];
    const segmenting& ends = net.segmentings[layer.segmenting];
    const sparse_level &rows = pass.forward.levels[ends.in].voxels, &segments = pass.forward.levels[ends.out].voxels;
    const segment_arrays& lists = pass.forward.segmentings[layer.segmenting].segments;
    return {.segments = {.rows = rows.rows,
                         .segments = segments.rows,
                         .segment_of = lists.segment_of,
                         .members = lists.members,
                         .starts = lists.starts,
                         .row_count = rows.count,
                         .segment_count = segments.count},
            .channels = layer.channels,
            .kind = layer.reduces,
            .input = in.features,
            .output = out.features,
            .chosen_rows = layer.reduces == reduction::max && has_gradient ? chosen_taps(value) : nullptr,
            .input_stride = in.stride,
            .output_stride = out.stride};
  }

  /// Where a part of joined rows begins.
  [[nodiscard]] const std::int32_t* start_of(int joined, int part) const {
    return moved(pass.forward.levels[net.nodes[joined].level].part_starts, part);
  }

  [[nodiscard]] T* given_output(int index) const {
    return memory.measures() ? nowhere<T>() : pass.given_outputs[index];
  }

  compute_t<T>* vector(const planned_operation& launch, vector_slot slot, int until = 0) {
    return reinterpret_cast<compute_t<T>*>(moved(parameters(until), static_cast<std::int64_t>(launch.offset_of(slot))));
  }

  T* weight(const planned_operation& launch) {
    if (!has_own_weights())
      return reinterpret_cast<T*>(
          moved(parameters(), static_cast<std::int64_t>(plan.vector_part_bytes + launch.weight)));
    const bound_operation& own = pass.bound->operations[launch.index];
    if (own.reads_in_place) return static_cast<T*>(own.weight.value);
    return memory.use<T>(role::weight, launch.index, plan.sources[launch.index].weights());
  }

  T* transposed_weight(const planned_operation& launch, int until = 0) {
    return memory.use<T>(role::transposed_weight, launch.index, plan.sources[launch.index].weights(), span_to(until));
  }

  /// Those of a network for inference at a capacity stay from pass to pass.
  std::byte* parameters(int until = 0) {
    if (plan.exact && !pass.bound) return memory.measures() ? nowhere() : static_cast<std::byte*>(pass.loaded_weights);
    const int last = has_own_weights() ? std::max({until, memory.now, plan.closing_time()}) : forever;
    const std::size_t bytes = has_own_weights() ? plan.vector_part_bytes : plan.parameter_bytes();
    return memory.use<std::byte>(role::parameters, 0, static_cast<std::int64_t>(bytes), {0, last});
  }

  /// The map must have been built for this reader.
  used_map read_map(int index, map_reader reader, int until = 0) {
    const placed_map& own = pass.forward.maps[index];
    const placed_level& out = pass.forward.levels[net.maps[index].out];
    const map_needs needs = own.links.needs(reader);
    until = span_to(until).last;
    const auto read_plan = [&](bool needed, const placed_plan& placed) {
      if (needed && placed.owner != none) memory.keep(placed.block, placed.owner, until);
      return needed ? placed.plan : nullptr;
    };
    used_map used = {own.links, read_plan(needs.plan, own.onward), read_plan(needs.transposed_plan, own.backward),
                     out.repeats};
    used.links.out.first_rows = out.voxels.first_rows;
    if (needs.neighbors || !plan.on_gpu || keeps_neighbors(index)) {
      memory.keep(role::neighbors, index, until);
    } else {
      used.links.neighbors = nullptr;
    }
    return used;
  }

  /// For the caller, who finds them through network_pass::maps or network::convolutions.
  [[nodiscard]] bool keeps_maps() const { return plan.exact ? pass.shares_maps : !plan.training; }

  [[nodiscard]] bool keeps_neighbors(int map) const { return keeps_maps() && !(plan.exact && plan.plan_suffices(map)); }

  template <class Call>
  void set_activation(Call& call, const operation& launch) const {
    if (launch.activate == none) return;
    call.activation = net.nodes[launch.activate].function;
    call.leaky_slope = net.nodes[launch.activate].number;
  }

  [[nodiscard]] std::string_view name_of(const operation& launch) const {
    const int named = launch.head != none ? launch.head : launch.affines.empty() ? none : launch.affines[0];
    if (named == none) return "epilogue";
    const node& layer = net.nodes[named];
    if (!layer.name.empty()) return layer.name;
    switch (layer.kind) {
      case layer_kind::pool: return "pool";
      case layer_kind::layer_norm: return "layer_norm";
      case layer_kind::concat: return "copy for concat";
      case layer_kind::rowwise: return "rowwise";
      case layer_kind::join:
      case layer_kind::reduce: return net.levels[layer.level].name;
      case layer_kind::broadcast: return "broadcast";
      case layer_kind::dense: return "dense";
      case layer_kind::input: return "input";
      default: return "custom";
    }
  }

 private:
  /// Whether each weight has a block of its own, which is free once the pass has read it.
  [[nodiscard]] bool has_own_weights() const { return plan.training || (plan.exact && pass.bound); }

  [[nodiscard]] lifetime span_to(int until) const { return {memory.now, std::max(until, memory.now)}; }

  network_rows<T> in_block(role what, int value, slice own, int until) {
    const std::int64_t stride = plan.slices.channels[own.owner];
    T* whole = memory.use<T>(what, own.owner, matrix_rows(own.owner) * stride, span_to(until));
    return rows_at(value, moved(whole, own.column), stride);
  }
};

/// The same rows, with another type of pointer.
template <class To, class From>
network_rows<To> as_rows(const network_rows<From>& rows) {
  return {rows.features, rows.capacity, rows.channels, rows.stride, rows.coords, rows.count, rows.batches, rows.grid};
}

template <class T, class Value>
epilogue_args<T> copying(const network_rows<Value>& in, T* output, std::int64_t output_stride) {
  return {{in.capacity, in.count}, in.channels, in.features, output, in.stride, output_stride};
}

/// `b` may be empty.
template <class T, class Value>
rowwise_args<T> rowwise_call(row_function function, std::int64_t offset, const network_rows<Value>& a,
                             const network_rows<T>& b, const network_rows<T>& out) {
  return {function,   {out.capacity, out.count},
          a.channels, out.channels,
          offset,     a.features,
          b.features, out.features,
          a.stride,   b.stride,
          out.stride};
}

}  // namespace kernels::detail::sparse_network
