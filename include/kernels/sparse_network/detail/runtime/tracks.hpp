// Runs steps: makes each one's call on its track's stream, between the events that it waits for and records.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include <kernels/sparse_network/detail/graph/builder.hpp>
#include <kernels/sparse_network/detail/passes/pass_state.hpp>

namespace kernels::detail::sparse_network {

template <class Executor>
CUstream_st* stream_of([[maybe_unused]] const Executor& executor) {
  if constexpr (is_gpu<Executor>) {
    return executor.stream;
  } else {
    return nullptr;
  }
}

/// The caller's arrays, which a forward pass at a capacity learns of only when it runs.
template <class T>
struct given_input {
  std::span<const T* const> features = {};
  std::span<const sparse_level> levels = {};
  given_points points = {};

  [[nodiscard]] admit_args<T> complete(const input_step<T>& step) const {
    admit_args<T> call = step.call;
    if (step.input != none) call.features = features[step.input];
    if (step.root != none) {
      const sparse_level& root = levels[step.root];
      call.given = counted_rows{is_set(root.rows) ? std::int64_t{root.rows} : max_sparse_rows, root.count};
      call.coords = root.coords;
    } else if (step.input == none) {
      call.given = points.rows;
    }
    return call;
  }

  [[nodiscard]] voxelize_args<T> complete(voxelize_args<T> call) const {
    call.rows = std::min<std::int64_t>(call.rows, points.rows.capacity);
    call.points = points.points;
    call.point_batches = points.batches;
    return call;
  }
};

template <class Executor, class T, class Call>
static status run_step(const step<Call>& next, const given_input<T>& input, CUstream_st* stream) {
  Executor on = {};
  if constexpr (is_gpu<Executor>) on = Executor{stream, next.workspace};
  const auto make_call = [&]<class Stored>([[maybe_unused]] const Stored& call) -> status {
    if constexpr (std::is_same_v<Stored, wait_step>) {
      return {};
    } else if constexpr (std::is_same_v<Stored, custom_step>) {
      return call.layer->run({is_gpu<Executor>, stream, call.inputs, call.output});
    } else if constexpr (std::is_same_v<Stored, custom_backward_step>) {
      return call.layer->backward({is_gpu<Executor>, stream, call.inputs, call.output, call.d_output, call.d_inputs});
    } else if constexpr (std::is_same_v<Stored, input_step<T>> || std::is_same_v<Stored, voxelize_args<T>>) {
      return kernels::run(on, input.complete(call));
    } else {
      return kernels::run(on, call);
    }
  };
  const status outcome = std::visit(make_call, next.call);
  return outcome.ok() ? outcome : about(in_quotes(next.label.text()), outcome);
}

/// All of a network's passes share these. A wait is for an event's latest record, so they can share events too.
class track_pool {
 public:
  runtime system = {};

  /// Maps are urgent, since convolutions wait for them.
  status make_streams(const blueprint& plan) {
    status outcome;
    streams_.resize(plan.tracks());
    for (int track = 1; track < plan.tracks() && outcome.ok(); ++track)
      outcome = system.make_stream(streams_[track], track <= plan.side_tracks);
    return outcome;
  }

  /// Runs the steps before `end`. Those before `first` have run, and only record their events again: a capture cannot
  /// wait for a record from before it.
  template <class Executor, class T, class Call>
  status run(const step_list<Call>& list, const given_input<T>& input, CUstream_st* main, std::int64_t first,
             std::int64_t end) {
    status outcome;
    while (std::ssize(events_) < list.events && outcome.ok()) {
      std::shared_ptr<CUevent_st> event;
      if (outcome = system.make_event(event); outcome.ok()) events_.push_back(event);
    }
    std::uint32_t begun = 0;
    for (std::int64_t i = 0; i < end && outcome.ok(); ++i) {
      const step<Call>& next = list.steps[i];
      CUstream_st* stream = next.track == 0 ? main : streams_[next.track].get();
      begun |= 1U << next.track;
      for (const int event : next.waits) {
        if (outcome.ok()) outcome = system.wait(stream, events_[event].get());
      }
      if (outcome.ok() && i >= first) outcome = run_step<Executor>(next, input, stream);
      if (outcome.ok() && next.event != none) outcome = system.record(events_[next.event].get(), stream);
    }
    if (!outcome.ok()) join(begun, main);
    return outcome;
  }

 private:
  /// After a failure, so that the caller's stream is still all that there is to wait for. That failure is the one to
  /// report.
  void join(std::uint32_t tracks, CUstream_st* main) {
    for (std::size_t track = 1; track < streams_.size(); ++track) {
      if ((tracks >> track & 1U) != 0 && system.record(events_[0].get(), streams_[track].get()).ok())
        static_cast<void>(system.wait(main, events_[0].get()));
    }
  }

  std::vector<std::shared_ptr<CUstream_st>> streams_;  ///< by track
  std::vector<std::shared_ptr<CUevent_st>> events_;
};

}  // namespace kernels::detail::sparse_network
