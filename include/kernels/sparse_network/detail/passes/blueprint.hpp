// All that is known of a network before its sizes and its parameters are. Every pass is laid out from it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include <kernels/detail/host/carver.hpp>
#include <kernels/sparse_network/detail/passes/code_slices.hpp>
#include <kernels/sparse_network/detail/runtime/weights.hpp>

namespace kernels::detail::sparse_network {

struct build_options {
  bool on_gpu, training, exact, allow_tf32, keep_what_fits;
  int side_tracks;
  int element_bytes, sum_bytes;
};

/// An operation's arrays of a value for each channel. Inference has only the first two. `saved` takes two places.
enum class vector_slot { scale, shift, mean, variance, saved, d_scale = 6, d_shift, count };

/// The arrays of a matrix of codes, with a float for each column: the codes' scale, and its reciprocal.
enum class code_slot { scale, factor, count };

/// An operation, and where its parameters are among the network's, in bytes. That does not depend on any sizes.
struct planned_operation : operation {
  int result = none;
  int index = 0;         ///< its place in the order
  int map_level = none;  ///< if it reads coordinates: the level that its map, or the one that that inverts, starts from
  std::size_t weight = 0, vectors = 0, vector_pitch = 0;

  [[nodiscard]] std::size_t offset_of(vector_slot slot) const {
    return vectors + static_cast<std::size_t>(slot) * vector_pitch;
  }
};

struct blueprint : build_options {
  graph net;
  fused_graph fused;
  value_slices slices;
  code_slices codes;
  tensor_type code_type;
  std::vector<planned_operation> operations;  ///< in their order
  std::vector<std::size_t> code_vectors;      ///< by node, if it owns a matrix of codes: where its code_slots are
  std::vector<weight_source> sources;         ///< of each operation
  std::size_t vector_part_bytes = 0, weight_part_bytes = 0;  ///< of the parameters, in that order
  std::vector<int> inputs, outputs;                          ///< nodes; points are not among the inputs
  std::vector<int> roots;                                    ///< the levels whose coordinates the caller gives
  std::vector<bool> used_levels;
  std::vector<bool> checked_levels;   ///< a layer needs all their rows to be inside the grid
  std::vector<int> first_segmenting;  ///< by level: one onto it that a layer uses
  std::vector<level_report> reports;  ///< of the points and the used levels, without capacities or rows
  std::vector<int> report_of;         ///< by level
  std::vector<int> last_on_level;     ///< the last operation with that `map_level`
  std::vector<bool> read_by_rows;     ///< by map
  std::vector<std::vector<planned_layer>> planned_layers;  ///< by map: the convolutions that could read its halos
  std::vector<int> inverses;  ///< by map: the inverse map of a strided one, if a convolution uses it

  blueprint(const graph& described, const build_options& options)
      : build_options(options),
        net(described),
        fused(net, training),
        slices(net, fused, element_bytes),
        codes(net, fused),
        code_type(net.code_type()),
        code_vectors(net.nodes.size()),
        sources(weight_sources(net, fused, slices.channels)),
        used_levels(net.levels.size()),
        checked_levels(net.levels.size()),
        first_segmenting(net.levels.size(), none),
        report_of(net.levels.size(), none),
        last_on_level(net.levels.size(), none),
        read_by_rows(net.maps.size()),
        planned_layers(net.maps.size()),
        inverses(net.maps.size(), none) {
    for (int i = 0; i < std::ssize(net.nodes); ++i) {
      if (net.nodes[i].kind == layer_kind::input && (i > 0 || !net.points)) inputs.push_back(i);
      if (net.nodes[i].kind == layer_kind::output) outputs.push_back(i);
      if (const std::optional<operation>& launch = fused.operations[i]) add(*launch, i);
    }
    if (net.points) reports.push_back({"points", none});
    for (int i = 0; i < std::ssize(net.levels); ++i) {
      if (net.is_given(i)) roots.push_back(i);
      if (net.levels[i].parent == none) used_levels[i] = true;
      if (!used_levels[i]) continue;
      report_of[i] = static_cast<int>(reports.size());
      reports.push_back({.name = net.levels[i].name, .level = i, .kind = net.levels[i].kind});
    }
  }

  [[nodiscard]] std::size_t parameter_bytes() const { return vector_part_bytes + weight_part_bytes; }

  [[nodiscard]] bool has_codes() const { return code_type != tensor_type::other; }

  /// The bytes from one row of a matrix of codes to the next.
  [[nodiscard]] std::int64_t code_stride(int owner) const { return round_up(net.nodes[owner].channels, vector_bytes); }

  /// Where a value's own columns of that array begin, among the parameters.
  [[nodiscard]] std::size_t offset_of(int value, code_slot slot) const {
    const auto [owner, column] = codes.places[value];
    return code_vectors[owner] + (static_cast<int>(slot) * code_stride(owner) + column) * sizeof(float);
  }

  /// A pass has a time for its inputs, one for each operation, and one for its last steps. The backward pass follows.
  [[nodiscard]] int closing_time() const { return static_cast<int>(operations.size()) + 1; }

  [[nodiscard]] int backward_time(int index) const { return 2 * closing_time() - index; }
  [[nodiscard]] int last_time() const { return backward_time(0) + 1; }

  /// Weight gradients have a track of their own, after those of the maps.
  [[nodiscard]] int tracks() const { return 1 + side_tracks + (training && side_tracks > 0 ? 1 : 0); }

  /// Whether a map's plan is all that the layers need of it.
  [[nodiscard]] bool plan_suffices(int map) const {
    return on_gpu && net.maps[map].kind == map_kind::submanifold && !read_by_rows[map];
  }

  /// The index of the output that is first to name `value`, if the caller's memory holds it.
  [[nodiscard]] int given_output(int value) const { return exact ? slices.first_output[value] : none; }

  [[nodiscard]] map_reader reader_of(const node& layer, bool input_gradient = false) const {
    const bool by_rows = layer.kind == layer_kind::pool ||
                         is_depthwise(layer.groups, net.nodes[layer.inputs[0]].channels, layer.channels);
    return {by_rows, input_gradient};
  }

 private:
  void use_level(int index) {
    if (index == none || used_levels[index]) return;
    used_levels[index] = true;
    const level& made = net.levels[index];
    use_level(made.parent);
    for (const scaled_level& part : made.parts) use_level(part.level);
    if ((made.kind == level_kind::merged || made.kind == level_kind::batches) && first_segmenting[index] == none)
      use_segmenting(
          static_cast<int>(std::ranges::find(net.segmentings, index, &segmenting::out) - net.segmentings.begin()));
  }

  void use_segmenting(int index) {
    const segmenting& ends = net.segmentings[index];
    if (first_segmenting[ends.out] == none) first_segmenting[ends.out] = index;
    if (net.levels[ends.out].kind == level_kind::batches) checked_levels[ends.in] = true;
    use_level(ends.in);
  }

  void add(const operation& launch, int result) {
    const weight_source& source = sources[operations.size()];
    const auto take = [](std::size_t& total, std::int64_t bytes) {
      return std::exchange(total, total + round_up(static_cast<std::size_t>(bytes), carver::alignment));
    };
    planned_operation made = {launch, result, static_cast<int>(operations.size())};
    made.vector_pitch = round_up(static_cast<std::size_t>(source.out_channels * sum_bytes), carver::alignment);
    const int slots = !source.has_shift() ? 0 : training ? static_cast<int>(vector_slot::count) : 2;
    made.vectors = take(vector_part_bytes, slots * static_cast<std::int64_t>(made.vector_pitch));
    made.weight = take(weight_part_bytes, source.weight_bytes(element_bytes));
    if (codes.places[result].owner == result) {
      constexpr std::int64_t column_bytes = static_cast<int>(code_slot::count) * sizeof(float);
      code_vectors[result] = take(vector_part_bytes, code_stride(result) * column_bytes);
    }
    operations.push_back(std::move(made));

    const int own_level = net.nodes[result].level;
    if (net.nodes[result].segmenting != none) use_segmenting(net.nodes[result].segmenting);
    use_level(own_level);
    const int map = launch.head != none ? net.nodes[launch.head].map : none;
    const bool is_dense = launch.is(net, layer_kind::dense),
               inverts = map != none && net.maps[map].kind == map_kind::inverse;
    if (map != none && reader_of(net.nodes[launch.head]).by_rows) read_by_rows[map] = true;
    const bool is_int8 = launch.is_quantized(net) && code_type == tensor_type::int8;
    const bool fills_slots = launch.is_quantized(net) ? is_int8 : element_bytes == 2;
    if (launch.is(net, layer_kind::conv) && fills_slots &&
        (net.nodes[launch.head].groups == 1 || reader_of(net.nodes[launch.head]).by_rows)) {
      const node &layer = net.nodes[launch.head], &input = net.nodes[layer.inputs[0]];
      planned_layers[map].push_back({.in_channels = ceil_div(input.channels, is_int8 ? 2 : 1),
                                     .out_channels = layer.channels,
                                     .input_gradient = training && input.kind != layer_kind::input,
                                     .weight_gradient = training,
                                     .depthwise = layer.groups > 1});
    }
    if (is_dense) checked_levels[own_level] = true;
    if (inverts) inverses[net.levels[net.maps[map].in].map] = map;
    if (map == none && !is_dense) return;
    planned_operation& added = operations.back();
    added.map_level = is_dense || inverts ? own_level : net.maps[map].in;
    last_on_level[added.map_level] = added.index;
  }
};

}  // namespace kernels::detail::sparse_network
