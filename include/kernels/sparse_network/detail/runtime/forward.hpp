// The bodies of the forward pass, at a capacity and at exact sizes, and of its report.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <kernels/sparse_network/detail/runtime/given_levels.hpp>

namespace kernels {
namespace detail::sparse_network {

/// `readable_rows` is by level.
template <class T>
std::span<const T* const> given_features(checker& check, array_list& arrays, const network_forward_args<T>& args,
                                         const blueprint& plan, std::span<const std::int64_t> readable_rows) {
  const bool is_single = args.inputs.empty() && plan.inputs.size() == 1;
  check.require(is_single || args.features == nullptr, plan.inputs.empty() ? "points" : "features",
                plan.inputs.empty() ? "are this network's input, and not voxels"
                                    : "is only for a single input, and excludes inputs");
  const std::span<const T* const> features = is_single ? std::span(&args.features, 1) : args.inputs;
  check_length(check, "inputs", features.size(), plan.inputs.size());
  for (std::int64_t i = 0; i < std::ssize(features) && check.ok(); ++i) {
    const node& input = plan.net.nodes[plan.inputs[i]];
    arrays.add(is_single ? array_name{"features"} : array_name{"inputs", i}, features[i],
               readable_rows[input.level] * input.channels);
  }
  return features;
}

/// Returns the rows that the pass can read.
inline std::int64_t check_rows(checker& check, const sparse_level& given, const sparse_level& own, const char* count) {
  if (!is_set(given.rows) && given.count == nullptr) check.fail(errc::invalid_argument, "rows", count, " is required");
  if (is_set(given.rows)) check.size("rows", given.rows, 0, max_sparse_rows);
  check.require(!is_set(given.batches) || given.batches == own.batches, "batches", "must be the network's, or unset");
  for (const auto axis : size_axes)
    check.require(!is_set(given.grid.*axis) || given.grid.*axis == own.grid.*axis, "grid",
                  "must be the network's, or unset");
  return is_set(given.rows) ? std::min<std::int64_t>(given.rows, own.rows) : std::int64_t{own.rows};
}

template <class T>
given_input<T> input_at_capacity(checker& check, program<T>& net, const network_forward_args<T>& args,
                                 const sparse_level& single) {
  const blueprint& plan = *net.plan;
  array_list arrays(check);
  given_input<T> input = {.levels = given_roots(check, plan, args, single)};
  std::vector<std::int64_t> readable(plan.net.levels.size());
  if (plan.net.points) {
    const std::int64_t rows = check_rows(check, single, {.rows = plan.net.points->capacity}, "or row_count");
    arrays.add({"points"}, args.points, rows * plan.net.nodes[0].channels);
    arrays.add_optional({"point_batches"}, args.point_batches, rows);
    input.points = given_points{{is_set(args.rows) ? std::int64_t{args.rows} : max_sparse_rows, args.row_count},
                                args.points,
                                args.point_batches};
  }
  for (std::int64_t i = 0; i < std::ssize(input.levels); ++i) {
    const sparse_level &given = input.levels[i], &own = net.pass.sizes[plan.roots[i]];
    std::int64_t& rows = readable[plan.roots[i]];
    if (&given == &single) {
      rows = check_rows(check, given, own, "or row_count");
      arrays.add({"coords"}, given.coords, 4 * rows);
      continue;
    }
    check.item("levels", i, [&] { rows = check_rows(check, given, own, "or count"); });
    arrays.add({"levels", i, "coords"}, given.coords, 4 * rows);
    arrays.add_optional({"levels", i, "count"}, given.count, 1);
  }
  input.features = given_features(check, arrays, args, plan, readable);
  arrays.add_optional({"row_count"}, args.row_count, 1);
  arrays.add_storage("network", net.storage, net.storage.bytes);
  arrays.check_overlaps();
  if (check.ok()) net.pass.input_rows = readable;
  return input;
}

template <class Executor, class T>
static status forward_at_capacity(checker& check, program<T>& net, const network_forward_args<T>& args,
                                  CUstream_st* stream) {
  const forward_layout<T>& layout = net.pass.forward;
  const std::int64_t all = std::ssize(layout.list.steps);
  const bool alone = is_set(args.only_step), is_rest = args.part == network_part::rest;
  check.require(args.storage.bytes == 0 && args.map_storage.bytes == 0 && args.outputs.empty(), "pass",
                "is required with storage, map_storage or outputs");
  check.enumerator("part", args.part, network_part::rest);
  check.require(args.part == network_part::whole || !alone, "part", "excludes only_step");
  check.require(!is_rest || net.has_input, "network", "has had no input: run network_part::input first");
  if (alone) check.size("only_step", args.only_step, 0, all - 1);
  const sparse_level single = {.rows = args.rows, .coords = args.coords, .count = args.row_count};
  const given_input<T> input = check.ok() && !is_rest ? input_at_capacity(check, net, args, single) : given_input<T>{};
  if (!check.ok()) return check.result();

  const std::int64_t end = alone ? args.only_step + 1 : args.part == network_part::input ? layout.input_steps : all;
  net.pass.awaits_backward = false;
  const status outcome =
      alone ? run_step<Executor>(layout.list.steps[end - 1], input, stream)
            : net.tracks.template run<Executor>(layout.list, input, stream, is_rest ? layout.input_steps : 0, end);
  if (!outcome.ok()) return about(check.call(), outcome);
  if (end >= layout.input_steps) net.has_input = true;
  if (end == all) net.has_run = net.pass.awaits_backward = true;
  return {};
}

/// Shows the caller the levels and the maps of a pass that has run.
template <class T>
void share_maps(pass_state<T>& pass) {
  const forward_layout<T>& layout = pass.forward;
  for (std::size_t i = 0; i < layout.levels.size(); ++i) pass.shared_levels[i] = layout.levels[i].voxels;
  pass.shared_maps.clear();
  const auto copy_of = [](const placed_plan& placed) {
    return placed.plan != nullptr ? std::optional(*placed.plan) : std::nullopt;
  };
  for (std::size_t i = 0; i < layout.maps.size() && pass.shares_maps; ++i) {
    const placed_map& own = layout.maps[i];
    if (!is_set(own.links.taps)) continue;
    network_map& shared =
        pass.shared_maps.emplace_back(network_map{own.links, copy_of(own.onward), copy_of(own.backward)});
    if (pass.plan->plan_suffices(static_cast<int>(i))) shared.links.neighbors = nullptr;
    shared.links.in = pass.shared_levels[pass.plan->net.maps[i].in];
    shared.links.out = pass.shared_levels[pass.plan->net.maps[i].out];
  }
}

template <class Executor, class T>
static status forward_exactly(checker& check, program<T>& net, pass_state<T>& pass, const network_forward_args<T>& args,
                              CUstream_st* stream) {
  const blueprint& plan = *net.plan;
  check.require(!is_set(args.rows) && args.coords == nullptr && args.points == nullptr &&
                    args.point_batches == nullptr && args.row_count == nullptr && args.levels.empty(),
                "pass", "has its voxels already: give only the features");
  check.require(args.part == network_part::whole && !is_set(args.only_step), "pass", "excludes part and only_step");
  const bool is_covered =
      net.bound == pass.bound ||
      (net.bound && pass.bound && pass.bound->covers_gradients(*net.bound) && pass.bound->has_modes_of(*net.bound));
  check.require(is_covered, "pass", "was counted for other gradients or modes than are bound now: count it again");
  array_list arrays(check);
  std::vector<std::int64_t> rows;
  for (int i = 0; i < std::ssize(pass.sizes); ++i) {
    rows.push_back(pass.sizes[i].rows);
    if (pass.has_level(i)) arrays.add({"coords"}, pass.sizes[i].coords, 4 * rows.back());
  }
  const given_input<T> input = {.features = given_features(check, arrays, args, plan, rows), .points = pass.points};
  check_length(check, "outputs", args.outputs.size(), plan.outputs.size());
  for (std::int64_t i = 0; i < std::ssize(args.outputs) && check.ok(); ++i) {
    arrays.add({"outputs", i}, args.outputs[i], pass.forward.outputs[i].elements);
    arrays.require(is_aligned(args.outputs[i], vector_bytes), {"outputs", i}, "must be aligned to 16 bytes");
  }
  arrays.add_storage("storage", args.storage, pass.memory.bytes[0]);
  arrays.add_storage("map_storage", args.map_storage, pass.memory.bytes[1]);
  arrays.add({"network"}, static_cast<const std::byte*>(net.storage.data),
             static_cast<std::int64_t>(net.storage.bytes));
  arrays.check_overlaps();
  if (!check.ok()) return check.result();

  pass.bound = net.bound;
  pass.at = pass_addresses{args.storage.data, args.map_storage.data};
  pass.given_outputs.assign(args.outputs.begin(), args.outputs.end());
  pass.loaded_weights = net.weights.data;
  pass.input_rows = rows;
  status outcome = place_forward(pass, net.sizes);
  const auto& list = pass.forward.list;
  if (outcome.ok()) outcome = net.tracks.template run<Executor>(list, input, stream, 0, std::ssize(list.steps));
  if (!outcome.ok()) return about(check.call(), outcome);
  pass.awaits_backward = true;
  share_maps(pass);
  return {};
}

}  // namespace detail::sparse_network

template <element T, detail::network_executor Executor>
static status network_forward(const Executor& executor, const network_forward_args<T>& args) {
  using namespace detail::sparse_network;
  detail::checker check("network_forward");
  program<T>* net = checked_program<Executor>(check, "network", args.network);
  if (!check.ok()) return check.result();
  net->require_parameters(check);
  pass_state<T>* pass = checked_pass(check, *net, args.pass);
  if (!check.ok()) return check.result();
  return net->plan->exact ? forward_exactly<Executor>(check, *net, *pass, args, stream_of(executor))
                          : forward_at_capacity<Executor>(check, *net, args, stream_of(executor));
}

template <element T, detail::network_executor Executor>
static status read_network_report(const Executor& executor, const network_report_args<T>& args) {
  using namespace detail::sparse_network;
  detail::checker check("read_network_report");
  const program<T>* net = checked_program<Executor>(check, "network", args.network);
  check.require(args.report != nullptr, "report", "must not be null");
  if (!check.ok()) return check.result();
  check.require(!net->plan->exact, "network", "is exact: its passes have their sizes in network_pass::levels");
  check.require(net->has_run, "network", "has not run");
  if (!check.ok()) return check.result();
  const pass_state<T>& pass = net->pass;
  std::vector<produced_rows> rows(net->plan->reports.size());
  const auto copy = [&](void* target, const void* source, std::size_t bytes) {
    return net->tracks.system.copy(target, source, bytes, stream_of(executor));
  };
  status outcome = copy(rows.data(), pass.forward.produced, rows.size() * sizeof(produced_rows));
  std::vector<sparse_level> sizes = pass.sizes;
  level_extent read = {};
  if (outcome.ok() && pass.forward.extents != nullptr) outcome = copy(&read, pass.forward.extents, sizeof(read));
  if (outcome.ok()) outcome = take_extent(net->plan->net, read, sizes);
  if (!outcome.ok()) return about(check.call(), outcome);
  *args.report = network_report{!allowed_extents(net->plan->net, pass.sizes[0], false).hold(read), net->plan->reports};
  for (std::size_t i = 0; i < rows.size(); ++i) {
    level_report& level = args.report->levels[i];
    level.capacity = level.level == none ? pass.points.rows.capacity : std::int64_t{pass.sizes[level.level].rows};
    level.batches = sizes[std::max(level.level, 0)].batches;
    level.grid = sizes[std::max(level.level, 0)].grid;
    level.rows = rows[i];
    args.report->overflow = args.report->overflow || rows[i].overflow != 0;
  }
  return {};
}

}  // namespace kernels
