// Puts a pass's steps on tracks, gives each its workspace, and makes each wait for what it reads.
//
// Maps depend on coordinates alone. Each is a chain of small kernels that leaves most of the device idle, so they run
// beside each other and beside the first convolutions.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <utility>
#include <vector>

#include <kernels/sparse_network/detail/passes/memory.hpp>
#include <kernels/sparse_network/detail/runtime/steps.hpp>

namespace kernels::detail::sparse_network {

/// `Call` is forward_call or backward_call.
template <class Call>
class step_order {
 public:
  using workspace_size = std::size_t (*)(const Call&);

  step_order(step_list<Call>& list, pass_memory& memory, workspace_size size, int side_tracks, int tracks)
      : list_(list),
        memory_(memory),
        size_(size),
        side_tracks_(side_tracks),
        tracks_(tracks),
        seen_(static_cast<std::size_t>(tracks) * tracks, none),
        latest_(tracks, none) {}

  /// From here on, the main track has work that maps can run beside. Before, it would only wait for them.
  void open_side_tracks() { open_ = side_tracks_ > 0; }

  /// Each level is made from another, so they share a track, which nothing else delays.
  [[nodiscard]] int track_for_level() const { return open_ ? 1 : 0; }

  /// Maps take turns by their number, so a pass that builds fewer leaves the rest where they were measured.
  [[nodiscard]] int track_for_map(int index) const {
    return !open_ ? 0 : side_tracks_ == 1 ? 1 : 2 + index % (side_tracks_ - 1);
  }

  [[nodiscard]] int latest_on(int track) const { return latest_[track]; }

  /// Returns the step's number. `after` may hold `none`. A side track may run at any time until the pass ends, so it
  /// keeps one workspace throughout.
  template <class Args>
  int add(const step_label& label, Args call, int track = 0, std::initializer_list<int> after = {}) {
    const int now = memory_.now;
    return track == 0 ? add_with(role::workspace, now, {now, now}, label, std::move(call), track, after)
                      : add_with(role::track_workspace, track, {0, now}, label, std::move(call), track, after);
  }

  /// The same, with a workspace of that name.
  int add_with(role what, int owner, lifetime when, const step_label& label, Call call, int track,
               std::initializer_list<int> after) {
    const buffer workspace = memory_.room(what, owner, memory_.measures() ? size_(call) : 0, when);
    list_.steps.push_back({std::move(call), label, track, workspace});
    for (const int earlier : after) wait(earlier);
    return latest_[track] = static_cast<int>(list_.steps.size()) - 1;
  }

  /// Makes the latest step wait for an earlier one.
  void wait(int earlier) {
    step<Call>& next = list_.steps.back();
    if (earlier == none || list_.steps[earlier].track == next.track) return;
    int& known = seen_[next.track * tracks_ + list_.steps[earlier].track];
    if (earlier <= known) return;
    known = earlier;
    int& event = list_.steps[earlier].event;
    if (event == none) event = list_.events++;
    next.waits.push_back(event);
  }

  /// Makes the latest step wait for every track. The pass has then ended when the executor's stream has, and a graph
  /// that is captured from that stream holds all of it.
  void join() {
    for (const int last : latest_) wait(last);
  }

 private:
  step_list<Call>& list_;
  pass_memory& memory_;
  workspace_size size_;
  int side_tracks_, tracks_;
  bool open_ = false;
  std::vector<int> seen_;    ///< [track, other track]: the latest step there that it has waited for
  std::vector<int> latest_;  ///< by track
};

}  // namespace kernels::detail::sparse_network
