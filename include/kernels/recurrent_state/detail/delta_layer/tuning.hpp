// Which kernels take the delta rule over whole sequences, and how their blocks are made up. Plain host code.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include <kernels/detail/host/device_traits.hpp>
#include <kernels/detail/math.hpp>
#include <kernels/detail/swizzle.hpp>
#include <kernels/recurrent_state/gated_delta_args.hpp>

namespace kernels::detail::recurrent_state {

inline constexpr int chunk_tokens = 64;

/// Sequences that are no longer, on average, go a token at a time.
inline constexpr int few_tokens = 4;

/// A panel is 64 rows of 64 elements of 16 bits, in shared memory. A head is padded to one of these counts of them.
inline constexpr int panel_width = 64, panel_bytes = chunk_tokens * step_bytes;
inline constexpr std::array<int, 3> panel_counts = {1, 2, 4};

inline int panels_for(std::int64_t head_size) { return head_size <= 64 ? 1 : head_size <= 128 ? 2 : 4; }

/// Four warps, which multiply panels together.
inline constexpr int team_threads = 128;

/// With four panels of keys, a state leaves registers for only two teams.
KERNELS_HOST_DEVICE constexpr int scan_teams(int panels) { return panels > 2 ? 2 : 3; }

/// What a block keeps beside its panels.
inline constexpr int most_scan_stages = 4, scan_notes_bytes = 9216, gradient_notes_bytes = 5120,
                     most_gradient_stages = 3;

/// A scan's block has a consumer for each panel of values that it takes, and producers that take chunks in turn.
struct scan_teamwork {
  int consumers = 1, producers = 1, stages = 0;

  /// q, k, two matrices of tokens by tokens, and the values.
  [[nodiscard]] KERNELS_HOST_DEVICE int stage_bytes(int panels) const {
    return (2 * panels + 2 + consumers) * panel_bytes;
  }
};

/// Three panels of tokens by values, and as many values of the state and of its gradient.
KERNELS_HOST_DEVICE constexpr int gradient_stage_bytes(int panels) { return (3 + 2 * panels) * panel_bytes; }

enum class delta_pass { forward, backward };

struct delta_choice {
  int panels, gradient_stages;
  scan_teamwork scan;
  bool uses_chunks;  ///< or else it goes a token at a time

  delta_choice(const gated_delta_shape& shape, std::int64_t mean_length, bool has_16_bits, delta_pass pass,
               const device_traits& device)
      : panels(panels_for(shape.key_size)),
        gradient_stages(std::min(
            (device.shared_bytes - gradient_notes_bytes - 2 * panels * panel_bytes) / gradient_stage_bytes(panels),
            most_gradient_stages)) {
    // Two consumers share a producer's work. But while multiprocessors would idle, a block has one, and two producers.
    const std::int64_t scans = shape.sequences * shape.value_heads * (pass == delta_pass::backward ? 2 : 1);
    if (scan_teams(panels) > 2 && shape.value_size > panel_width &&
        scans > device.multiprocessors / ceil_div(std::int64_t{shape.value_size}, panel_width))
      scan.consumers = 2;
    scan.stages = std::min((device.shared_bytes - scan_notes_bytes) / scan.stage_bytes(panels), most_scan_stages);
    scan.producers = std::min(scan_teams(panels) - scan.consumers, scan.stages);
    uses_chunks = has_16_bits && device.instructions.mma && mean_length > few_tokens && scan.stages > 0 &&
                  (pass == delta_pass::forward || gradient_stages > 0);
  }
};

}  // namespace kernels::detail::recurrent_state
