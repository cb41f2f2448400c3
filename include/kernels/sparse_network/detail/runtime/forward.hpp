// The bodies of the calls that use a network: the forward pass, and its report.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <variant>
#include <vector>

#include <kernels/sparse_network/detail/graph/sizes.hpp>
#include <kernels/sparse_network/detail/runtime/program.hpp>

namespace kernels {
namespace detail::sparse_network {

/// The rows that the pass can read from the caller's arrays.
template <class T>
std::int64_t readable_rows(const program<T>& net, const network_forward_args<T>& args) {
  return is_set(args.rows) ? std::min<std::int64_t>(args.rows, net.levels[0].capacity) : net.levels[0].capacity;
}

template <class T>
void check_input(checker& check, const program<T>& net, const network_forward_args<T>& args) {
  check.require(net.has_weights || net.weights.bytes == 0, "network", "has no weights: call load_weights");
  check.enumerator("part", args.part, network_part::rest);
  check.require(args.part == network_part::whole || !is_set(args.only_step), "part", "excludes only_step");
  if (args.part == network_part::rest) {
    check.require(net.has_input, "network", "has had no input: run network_part::input first");
    return;
  }
  check.require(is_set(args.rows) || args.row_count != nullptr, "rows", "or row_count is required");
  if (is_set(args.rows)) check.size("rows", args.rows, 0, max_sparse_rows);
  if (is_set(args.only_step)) check.size("only_step", args.only_step, 0, std::ssize(net.steps) - 1);
  const std::int64_t rows = readable_rows(net, args);
  if (net.takes_points) {
    check.require(args.coords == nullptr && args.features == nullptr, "points",
                  "are this network's input, and not voxels");
    check.reads("points", args.points, {rows, net.in_channels});
    check.reads_optional("point_batches", args.point_batches, {rows});
  } else {
    check.require(args.points == nullptr && args.point_batches == nullptr, "points", "are not this network's input");
    check.reads("coords", args.coords, {rows, 4});
    check.reads("features", args.features, {rows, net.in_channels});
  }
  check.reads_optional("row_count", args.row_count, {});
  check.scratch("network", net.storage, net.storage.bytes);
}

template <class T, class Executor>
static status run_step(const program<T>& net, const step<T>& next, const network_forward_args<T>& input,
                       CUstream_st* stream) {
  Executor on = {};
  if constexpr (is_gpu<Executor>) on = Executor{stream, net.tracks[next.track].workspace};
  const auto make_call = [&]<class Call>(const Call& stored) -> status {
    if constexpr (std::is_same_v<Call, custom_step>) {
      return stored.run({is_gpu<Executor>, stream, stored.inputs, stored.output});
    } else {
      Call call = stored;
      if constexpr (std::is_same_v<Call, admit_args<T>>) {
        call.given = counted_rows{is_set(input.rows) ? std::int64_t{input.rows} : max_sparse_rows, input.row_count};
        call.coords = input.coords;
        call.features = input.features;
      } else if constexpr (std::is_same_v<Call, voxelize_args<T>>) {
        call.rows = readable_rows(net, input);
        call.points = input.points;
        call.point_batches = input.point_batches;
      }
      return kernels::run(on, call);
    }
  };
  return std::visit(make_call, next.call);
}

template <class T>
status mark_done(const program<T>& net, const step<T>& ended, CUstream_st* stream) {
  return ended.done ? net.system.record(ended.done.get(), stream) : status();
}

/// A step of the main track waits, directly or not, for each step of a side track. So the pass has ended when the
/// executor's stream has, and a graph that is captured from that stream holds all of it.
template <class T, class Executor>
static status run_on_track(const program<T>& net, const step<T>& next, const network_forward_args<T>& input,
                           CUstream_st* main) {
  CUstream_st* stream = next.track == 0 ? main : net.tracks[next.track].stream.get();
  status outcome;
  for (const int earlier : next.waits) {
    if (outcome.ok()) outcome = net.system.wait(stream, net.steps[earlier].done.get());
  }
  if (outcome.ok()) outcome = run_step<T, Executor>(net, next, input, stream);
  return outcome.ok() ? mark_done(net, next, stream) : outcome;
}

}  // namespace detail::sparse_network

template <element T, detail::network_executor Executor>
static status network_forward(const Executor& executor, const network_forward_args<T>& args) {
  using namespace detail::sparse_network;
  detail::checker check("network_forward");
  program<T>* net = checked_program<Executor>(check, "network", args.network);
  if (check.ok()) check_input(check, *net, args);
  if (!check.ok()) return check.result();
  const bool alone = is_set(args.only_step);
  const std::int64_t input_steps = net->input_steps, all_steps = std::ssize(net->steps);
  const std::int64_t end = alone ? args.only_step + 1 : args.part == network_part::input ? input_steps : all_steps;
  CUstream_st* stream = stream_of(executor);
  for (std::int64_t i = alone ? end - 1 : 0; i < end; ++i) {
    const step<T>& next = net->steps[i];
    // Side tracks wait for the input's event, so that is recorded again: a capture cannot wait for one from before it.
    const status outcome = alone ? run_step<T, Executor>(*net, next, args, stream)
                           : args.part == network_part::rest && i < input_steps
                               ? mark_done(*net, next, stream)
                               : run_on_track<T, Executor>(*net, next, args, stream);
    if (!outcome.ok()) return about("network_forward: " + in_quotes(net->step_names[i].name), outcome);
  }
  if (end >= input_steps) net->has_input = true;
  if (end == all_steps) net->has_run = true;
  return {};
}

template <element T, detail::network_executor Executor>
static status read_network_report(const Executor& executor, const network_report_args<T>& args) {
  using namespace detail::sparse_network;
  detail::checker check("read_network_report");
  const program<T>* net = checked_program<Executor>(check, "network", args.network);
  check.require(args.report != nullptr, "report", "must not be null");
  if (check.ok()) check.require(net->has_run, "network", "has not run");
  if (!check.ok()) return check.result();
  std::vector<produced_rows> rows(net->levels.size());
  const status outcome =
      net->system.copy(rows.data(), net->produced, rows.size() * sizeof(produced_rows), stream_of(executor));
  if (!outcome.ok()) return about(check.call(), outcome);
  *args.report = network_report{.levels = net->levels};
  for (std::size_t i = 0; i < rows.size(); ++i) {
    args.report->levels[i].rows = rows[i];
    args.report->overflow = args.report->overflow || rows[i].overflow != 0;
  }
  return {};
}

}  // namespace kernels
