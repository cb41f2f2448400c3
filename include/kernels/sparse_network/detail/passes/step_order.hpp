// Puts a network's steps on tracks, and makes each wait for what it reads.
//
// Maps depend on coordinates alone. Each is a chain of small kernels that leaves most of the device idle, so they run
// beside each other and beside the first convolutions.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include <kernels/sparse_network/detail/runtime/program.hpp>

namespace kernels::detail::sparse_network {

template <class T, class Executor>
class step_order {
 public:
  step_order(const Executor& executor, program<T>& made, int side_tracks)
      : executor_(executor),
        made_(made),
        side_tracks_(side_tracks),
        seen_((side_tracks + 1) * (side_tracks + 1), none) {
    made.tracks.resize(side_tracks + 1);
  }

  /// From here on, the main track has work that maps can run beside. Before, it would only wait for them.
  void open_side_tracks() { open_ = side_tracks_ > 0; }

  /// Each level is made from another, so they share a track, which nothing else delays.
  [[nodiscard]] int track_for_level() const { return open_ ? 1 : 0; }

  int next_track() { return !open_ ? 0 : side_tracks_ == 1 ? 1 : 2 + turn_++ % (side_tracks_ - 1); }

  [[nodiscard]] int track_of(int step) const { return made_.steps[step].track; }

  /// Returns the step's number. `after` may hold `none`.
  template <class Call>
  int add(network_step name, Call call, int track, const std::vector<int>& after) {
    if constexpr (!std::is_same_v<Call, custom_step>) {
      std::size_t& bytes = made_.tracks[track].workspace.bytes;
      bytes = std::max(bytes, workspace_bytes(executor_, call));
    }
    step<T> next = {std::move(call), track};
    for (const int earlier : after) {
      if (earlier == none || track_of(earlier) == track) continue;
      int& latest = seen_[track * (side_tracks_ + 1) + track_of(earlier)];
      if (earlier > latest) next.waits.push_back(latest = earlier);
    }
    made_.steps.push_back(std::move(next));
    made_.step_names.push_back(std::move(name));
    return static_cast<int>(made_.steps.size()) - 1;
  }

 private:
  const Executor& executor_;
  program<T>& made_;
  int side_tracks_, turn_ = 0;
  bool open_ = false;
  std::vector<int> seen_;  ///< [track, other track]: the latest step there that it has waited for
};

}  // namespace kernels::detail::sparse_network
