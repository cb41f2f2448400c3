// The delta rule in chunks of 64 tokens, on the tensor cores. A block takes one head of one sequence, or some of its
// values. Producers prepare the chunks, and consumers carry the state through them.
//
// Rows are tokens, S is [keys, values], and B is beta as a diagonal matrix. E and L hold each token's decay since the
// chunk's start and until its end, and e is the whole chunk's. D has the decays between tokens, * is elementwise, M is
// the strictly lower part of D * K K^T, and P the lower part of D * Q K^T.
//   forward      R = (I + M B)^-1 (V - E K S)               O = E Q S + P B R          S = e S + K^T L B R
//   in reverse   W = (I + B M)^-T (L K dS + P^T dO)         dS = e dS + Q^T E dO - K^T E B W
#pragma once

#include <cstddef>

#include <kernels/recurrent_state/detail/delta_layer/chunks/scan_consumer.cuh>
#include <kernels/recurrent_state/detail/delta_layer/chunks/scan_producer.cuh>

namespace kernels::detail::recurrent_state {

template <class T, int Panels, scan_kind Kind>
KERNELS_DEVICE void run_scan(const scan_block<T>& block) {
  constexpr bool moves_registers = has_wgmma && scan_teams(Panels) == 3;
  const int team = own_team();
  if (team < block.problem.teams.consumers) {
    if constexpr (moves_registers) ptx::acquire_registers<192>();
    scan_consumer<T, Panels, Kind>(block, team).run();
  } else {
    if constexpr (moves_registers) ptx::release_registers<120>();
    scan_producer<T, Panels, Kind>{block, team - block.problem.teams.consumers}.run();
  }
}

template <class T, int Panels, delta_pass Pass>
static __global__ void __launch_bounds__(scan_teams(Panels) * team_threads, 1)
    chunk_scan_kernel(const __grid_constant__ chunk_scans<T> problem) {
  static_assert(is_16_bit<T>, "panels hold elements of 16 bits");
  if constexpr (KERNELS_ARCH >= 800) {
    extern __shared__ __align__(1024) std::byte swizzled_memory[];
    const scan_teamwork& teams = problem.teams;
    if (thread_index() < teams.stages) {
      const scan_stage<Panels> at(swizzled_memory, teams, thread_index());
      at.loaded().init(1);
      at.full().init(team_threads + 1);
      at.empty().init(teams.consumers * team_threads);
    }
    publish_panels();
    __syncthreads();
    await_previous_kernel();
    const int index = block_index() / problem.blocks_of_head();
    const int first_panel = (block_index() - index * problem.blocks_of_head()) * teams.consumers;
    const auto block = [&](int direction) {
      return scan_block<T>{problem, problem.scans[direction], {problem.layer, index}, first_panel, swizzled_memory};
    };
    if constexpr (Pass == delta_pass::backward) {
      if (blockIdx.y == 0) return run_scan<T, Panels, scan_kind::sensitivities>(block(1));
      run_scan<T, Panels, scan_kind::residuals>(block(0));
    } else if (const scan_block<T> own = block(0); own.own.is_padding()) {
      own.own.clear(own.scan.results.rows, first_panel * panel_width, teams.consumers * panel_width);
    } else {
      run_scan<T, Panels, scan_kind::outputs>(own);
    }
  }
}

}  // namespace kernels::detail::recurrent_state
