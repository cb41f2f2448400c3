// Puts a pass's steps on tracks, gives each its workspace, and makes each wait for what it reads.
//
// Maps depend on coordinates alone. Each is a chain of small kernels that leaves most of the device idle, so they run
// beside each other and beside the first convolutions.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <utility>
#include <vector>

#include <kernels/sparse_network/detail/passes/blueprint.hpp>
#include <kernels/sparse_network/detail/passes/memory.hpp>
#include <kernels/sparse_network/detail/runtime/steps.hpp>

namespace kernels::detail::sparse_network {

/// By how many operations work that the main track does not read may fall behind it. More costs memory, and gains no
/// time.
inline constexpr int side_lag = 2;

/// `Call` is forward_call or backward_call.
template <class Call>
class step_order {
 public:
  using workspace_size = std::size_t (*)(const Call&);

  step_order(step_list<Call>& list, pass_memory& memory, workspace_size size, const blueprint& plan)
      : list_(list),
        memory_(memory),
        size_(size),
        plan_(plan),
        tracks_(plan.tracks()),
        seen_(static_cast<std::size_t>(tracks_) * tracks_, none),
        latest_(tracks_, none) {}

  /// From here on, the main track has work that maps can run beside. Before, it would only wait for them.
  void open_side_tracks() { open_ = plan_.side_tracks > 0; }

  /// Each level is made from another, so they share a track, which nothing else delays.
  [[nodiscard]] int track_for_level() const { return open_ ? 1 : 0; }

  /// Maps take turns by their number, so a pass that builds fewer leaves the rest where they were measured.
  [[nodiscard]] int track_for_map(int index) const {
    return !open_ ? 0 : plan_.side_tracks == 1 ? 1 : 2 + index % (plan_.side_tracks - 1);
  }

  [[nodiscard]] int latest_on(int track) const { return latest_[track]; }

  /// Returns the step's number. `after` may hold `none`.
  ///
  /// A side track may run from the start of the pass, so its workspace lives from then. Training needs the most memory
  /// at the end of the forward pass. So there each level has its own, and the large ones are gone by then.
  template <class Args>
  int add(const step_label& label, Args call, int track = 0, std::initializer_list<int> after = {}) {
    const int now = memory_.now, owner = track + (plan_.training ? label.level * tracks_ : 0);
    return track == 0 ? add_with(role::workspace, now, {now, now}, label, std::move(call), track, after)
                      : add_with(role::track_workspace, owner, {0, now}, label, std::move(call), track, after);
  }

  /// The same, with a workspace of that name.
  int add_with(role what, int owner, lifetime when, const step_label& label, Call call, int track,
               std::initializer_list<int> after) {
    const buffer workspace = memory_.room(what, owner, memory_.measures() ? size_(call) : 0, when);
    list_.steps.push_back({std::move(call), label, track, workspace});
    for (const int earlier : after) wait(earlier);
    if (track == 0) wait_for_overdue();
    return latest_[track] = static_cast<int>(list_.steps.size()) - 1;
  }

  /// The time until which a side track may run what is added now, if nothing waits for it sooner.
  [[nodiscard]] int deadline(int last) const {
    return plan_.side_tracks == 0 ? memory_.now : std::min(memory_.now + side_lag, last);
  }

  /// Has the main track wait for the steps from `first` on, before it goes past that time.
  void finish_by(int time, std::size_t first) {
    for (std::size_t i = first; i < list_.steps.size(); ++i) running_.push_back({static_cast<int>(i), time});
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
  struct running_step {
    int step, until;
  };

  /// The latest go first, since to wait for a step is to wait for all before it on its track.
  void wait_for_overdue() {
    const auto end = std::ranges::find_if(running_, [&](const running_step& own) { return own.until >= memory_.now; });
    for (auto own = end; own != running_.begin();) wait((--own)->step);
    running_.erase(running_.begin(), end);
  }

  step_list<Call>& list_;
  pass_memory& memory_;
  workspace_size size_;
  const blueprint& plan_;
  int tracks_;
  bool open_ = false;
  std::vector<int> seen_;    ///< [track, other track]: the latest step there that it has waited for
  std::vector<int> latest_;  ///< by track
  std::vector<running_step> running_;
};

}  // namespace kernels::detail::sparse_network
