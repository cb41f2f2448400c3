// How the gradients' kernel streams a chunk of one key head: q and k stay, and its value heads pass through a ring of
// stages, 64 values at a time.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/recurrent_state/detail/delta_layer/chunks/scan_stage.cuh>

namespace kernels::detail::recurrent_state {

inline constexpr int gradient_teams = 3, gradient_threads = gradient_teams * team_threads;

/// The teams of gradient_kernel.cuh.
enum gradient_team { of_queries, of_reads, of_writes };

template <class T>
struct chunk_gradients {
  head_rows<T> keys[2], d_keys[2];  ///< q and k
  head_rows<T> operands[3];         ///< each team's: dO, what the reverse scan left in d_v, and R
  layer_problem<T> layer;
  layer_gradients<T> d;
  const std::uint32_t* kept[2];  ///< S and dS
  const token_notes* notes;
  int stages;
  row_moves moves;
};

struct gradient_notes {
  token_notes of_stages[most_gradient_stages];
  token_numbers changes[3], d_beta, written;
  float at_end[4];
  std::uint64_t loaded[most_gradient_stages];
};

static_assert(sizeof(gradient_notes) <= gradient_notes_bytes);

template <class T, int Panels>
class gradient_stages {
 public:
  const chunk_gradients<T>& problem;
  gradient_notes& notes;
  token_range tokens;
  int key_head, team = own_team();
  bool bulk = has_wgmma && problem.moves == row_moves::bulk && tokens.size() == chunk_tokens;

  KERNELS_DEVICE gradient_stages(const chunk_gradients<T>& given, std::byte* memory, int chunk, token_range own)
      : problem(given),
        notes(*reinterpret_cast<gradient_notes*>(memory)),
        tokens(own),
        key_head(block_index() - chunk * given.layer.key_heads),
        first_panel_(ptx::shared_address(memory) + gradient_notes_bytes),
        chunk_(chunk) {}

  /// The panels of q, or of k.
  [[nodiscard]] KERNELS_DEVICE std::uint32_t keys(int which) const { return panel_after(first_panel_, which * Panels); }
  [[nodiscard]] KERNELS_DEVICE std::uint32_t operand(int which) const { return operand(position_.index, which); }
  /// The panels of S, or of dS.
  [[nodiscard]] KERNELS_DEVICE std::uint32_t states(int which) const { return operand(3 + which * Panels); }
  [[nodiscard]] KERNELS_DEVICE const token_notes& of_tokens() const { return notes.of_stages[position_.index]; }

  KERNELS_DEVICE void start() {
    if (bulk && thread_index() < problem.stages) {
      loaded(thread_index()).init(gradient_teams);
      publish_panels();
    }
    __syncthreads();
#pragma unroll 1
    for (int stage = 0; stage < problem.stages; ++stage) load_next(stage, stage == 0);
  }

  /// Waits for the present stage.
  KERNELS_DEVICE void await() const {
    if (bulk) return loaded(position_.index).wait(position_.parity);
    static_assert(most_gradient_stages == 3);
    if (problem.stages == 1) ptx::wait_copies<0>();
    if (problem.stages == 2) ptx::wait_copies<1>();
    if (problem.stages == 3) ptx::wait_copies<2>();
    publish_panels();
    __syncthreads();
  }

  /// After a barrier behind the last use of the present stage.
  KERNELS_DEVICE void advance() {
    load_next(position_.index, false);
    position_.advance(1, problem.stages);
  }

 private:
  [[nodiscard]] KERNELS_DEVICE std::uint32_t operand(int stage, int which) const {
    return panel_after(first_panel_, 2 * Panels + which) + stage * gradient_stage_bytes(Panels);
  }
  [[nodiscard]] KERNELS_DEVICE ptx::mbarrier loaded(int stage) const {
    return {ptx::shared_address(&notes.loaded[stage])};
  }

  /// Starts to load the next 64 values, if there are any. Each team loads its operand. The first two also load a state,
  /// and q or k, and the last the notes.
  KERNELS_DEVICE void load_next(int stage, bool with_keys) {
    const layer_problem<T>& layer = problem.layer;
    if (next_head_ < layer.group && (!bulk || leads_)) {
      const panel_place place = {tokens, key_head * layer.group + next_head_, next_panel_};
      const std::int64_t kept = kept_index<Panels>(layer, chunk_, place.head, next_panel_);
      const token_notes* given = problem.notes + std::int64_t{chunk_} * layer.heads + place.head;
      bulk ? load_in_bulk(stage, with_keys, place, kept, given) : load_by_lanes(stage, with_keys, place, kept, given);
      if (++next_panel_ * panel_width >= layer.values) {
        next_panel_ = 0;
        ++next_head_;
      }
    }
    if (!bulk) ptx::commit_copies();
    __syncwarp();
  }

  KERNELS_DEVICE void load_in_bulk(int stage, bool with_keys, panel_place place, std::int64_t kept,
                                   const token_notes* given) const {
    if constexpr (has_wgmma) {
      if (!ptx::is_elected()) return;
      const ptx::mbarrier done = loaded(stage);
      done.arrive_expecting(panel_bytes +
                            (team == of_writes ? sizeof(token_notes) : (with_keys ? 2 : 1) * Panels * panel_bytes));
      problem.operands[team].load(place, operand(stage, team), done);
      if (team == of_writes)
        return ptx::load_bytes(ptx::shared_address(&notes.of_stages[stage]), given, sizeof(token_notes), done);
      ptx::load_bytes(operand(stage, 3 + team * Panels), problem.kept[team] + kept, Panels * panel_bytes, done);
#pragma unroll
      for (int p = 0; p < Panels && with_keys; ++p)
        problem.keys[team].load({tokens, key_head, p}, panel_after(keys(team), p), done);
    }
  }

  KERNELS_DEVICE void load_by_lanes(int stage, bool with_keys, panel_place place, std::int64_t kept,
                                    const token_notes* given) const {
    const int own = team_thread() * vector_bytes;
    problem.operands[team].by_lanes(place, problem.moves).load(operand(stage, team));
    if (team == of_writes) {
      if (own < sizeof(token_notes))
        ptx::copy_or_zero(ptx::shared_address(&notes.of_stages[stage]) + own,
                          reinterpret_cast<const std::byte*>(given) + own, true);
      return;
    }
    const auto* source = reinterpret_cast<const std::byte*>(problem.kept[team] + kept) + own;
#pragma unroll
    for (int byte = 0; byte < Panels * panel_bytes; byte += team_threads * vector_bytes)
      ptx::copy_or_zero(operand(stage, 3 + team * Panels) + own + byte, source + byte, true);
#pragma unroll 1
    for (int p = 0; p < Panels && with_keys; ++p)
      problem.keys[team].by_lanes({tokens, key_head, p}, problem.moves).load(panel_after(keys(team), p));
  }

  std::uint32_t first_panel_;
  int chunk_, next_head_ = 0, next_panel_ = 0;
  bool leads_ = __shfl_sync(all_lanes, team_warp(), 0) == 3;
  ring_position position_ = {0};
};

}  // namespace kernels::detail::recurrent_state
