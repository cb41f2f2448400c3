// A scan's producer: all the work on a chunk that needs no state. scan_kernel.cuh has the formulas. For each of its
// chunks it
//   1. waits for a stage, writes out the results that the consumers left there, and loads q, k and the values;
//   2. multiplies k and q by k, and meanwhile finds the decays and the lengths;
//   3. weighs both products by the decays, inverts the first, and leaves the consumers their scales.
#pragma once

#include <kernels/recurrent_state/detail/delta_layer/chunks/inverse.cuh>
#include <kernels/recurrent_state/detail/delta_layer/chunks/scan_stage.cuh>

namespace kernels::detail::recurrent_state {

template <class T, int Panels, scan_kind Kind>
struct scan_producer {
  static constexpr bool reverse = Kind == scan_kind::sensitivities, has_queries = Kind != scan_kind::residuals;
  static constexpr int key_panels = has_queries ? 2 * Panels : Panels;
  using stage = scan_stage<Panels>;

  const scan_block<T>& block;
  int producer;
  const chunk_scans<T>& problem = block.problem;
  const layer_problem<T>& layer = problem.layer;
  int chunks = block.own.chunks();
  /// Before the products, each warp has a duty of its own, since one alone would keep the others waiting.
  enum duty { for_gates, for_keys, for_values, for_prefetching };
  int warp = __shfl_sync(all_lanes, team_warp(), 0);

  [[nodiscard]] KERNELS_DEVICE int chunk_of(int step) const { return reverse ? chunks - 1 - step : step; }
  [[nodiscard]] KERNELS_DEVICE token_range tokens_of(int step) const { return block.own.chunk(chunk_of(step)); }

  /// The copy engine moves whole chunks alone. Only a sequence's last can be shorter.
  [[nodiscard]] KERNELS_DEVICE bool is_bulk(int step) const {
    return has_wgmma && problem.moves == row_moves::bulk && chunk_of(step) < block.own.tokens.size() / chunk_tokens;
  }

  /// Calls use(rows, its place, panel) for the panels of k and q.
  template <bool Unrolled, class Use>
  KERNELS_DEVICE void each_key_panel(const stage& at, int step, Use use) const {
    const token_range tokens = tokens_of(step);
#pragma unroll(Unrolled ? key_panels : 1)
    for (int p = 0; p < key_panels; ++p)
      use(problem.keys[p / Panels], panel_place{tokens, block.own.key_head, p % Panels}, at.keys(p));
  }

  template <class Use>
  KERNELS_DEVICE void each_value_panel(const stage& at, const head_rows<T>& rows, int step, Use use) const {
    const token_range tokens = tokens_of(step);
#pragma unroll 1
    for (int c = 0; c < problem.teams.consumers; ++c)
      use(rows, panel_place{tokens, block.own.head, block.first_value_panel + c}, at.values(c));
  }

  /// An exchange writes the results of the step that had the stage before, and starts to load this one, if each exists.
  [[nodiscard]] KERNELS_DEVICE bool exchanges_in_bulk(int step) const {
    const int earlier = step - problem.teams.stages;
    return has_wgmma && (earlier < 0 || is_bulk(earlier)) && (step >= chunks || is_bulk(step));
  }

  KERNELS_DEVICE void exchange_by_lanes(const stage& at, int step) const {
    const auto load = [&](const auto& rows, panel_place place, std::uint32_t panel) {
      rows.by_lanes(place, problem.moves).load(panel);
    };
    const auto store = [&](const auto& rows, panel_place place, std::uint32_t panel) {
      rows.by_lanes(place, problem.moves).store(panel);
    };
    if (step < chunks) each_key_panel<false>(at, step, load);
    if (step >= problem.teams.stages) each_value_panel(at, block.scan.results, step - problem.teams.stages, store);
    if (step >= chunks) return;
    each_value_panel(at, block.scan.inputs, step, load);
    ptx::commit_copies();
    if (team_thread() == 0) {
      at.loaded().arrive();
      at.full().arrive();
    }
  }

  KERNELS_DEVICE void exchange_in_bulk(const stage& at, int step) const {
    if constexpr (has_wgmma) {
      const auto load_for = [](ptx::mbarrier done) {
        return [=](const auto& rows, panel_place place, std::uint32_t panel) { rows.load(place, panel, done); };
      };
      if (warp == for_keys && step < chunks && ptx::is_elected()) {
        at.loaded().arrive_expecting(key_panels * panel_bytes);
        each_key_panel<true>(at, step, load_for(at.loaded()));
      } else if (warp == for_values && ptx::is_elected()) {
        const auto store = [](const auto& rows, panel_place place, std::uint32_t panel) { rows.store(place, panel); };
        if (step >= problem.teams.stages) each_value_panel(at, block.scan.results, step - problem.teams.stages, store);
        await_bulk_stores();
        if (step < chunks) {
          at.full().arrive_expecting(problem.teams.consumers * panel_bytes);
          each_value_panel(at, block.scan.inputs, step, load_for(at.full()));
        }
      } else if (const int next = step + problem.teams.producers;
                 warp == for_prefetching && next < chunks && ptx::is_elected()) {
        each_key_panel<true>(at, next,
                             [](const auto& rows, panel_place place, std::uint32_t) { rows.prefetch(place); });
      }
    }
  }

  /// The squared lengths of the thread's two rows of q.
  KERNELS_DEVICE void measure_queries(const stage& at, float (&squares)[2]) const {
    float sums[2][2] = {};
#pragma unroll
    for (int p = 0; p < Panels; ++p) {
      factor words;
      load_factor(words, at.queries(p));
#pragma unroll
      for (int e = 0; e < 32; ++e) sums[e / 2 % 2][e % 2] += element_of<T>(words, e) * element_of<T>(words, e);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) squares[half] = row_sum(sums[half][0] + sums[half][1]);
  }

  /// What the consumers scale the tokens by.
  KERNELS_DEVICE void leave_scales(stage_notes& notes, int step) const {
    const token_notes& tokens = notes.tokens;
    const int t = tended_row();
    const float early = tokens.since_start(t), late = tokens.until_end(t), beta = tokens.beta[t];
    const float of_key = rest_of_scale<T>(tokens.key_scales[t]);
    if (tends_row()) {
      notes.output[t] = rest_of_scale<T>(tokens.query_scales[t]) * layer.scale * early;
      notes.recall[t] = of_key * (reverse ? late : -early);
      notes.update[t] = of_key * beta * (reverse ? -early : late);
      if (reverse) notes.result[t] = is_tiny<T>(beta) ? 1 : beta;
    }
    // The state is multiplied by it again and again, so it is not approximate.
    if (team_thread() == 0) notes.decay = exp2f(tokens.total());
    if (reverse && block.first_value_panel == 0) {
      token_notes* kept = problem.notes + (block.first_chunk + chunk_of(step)) * layer.heads + block.own.head;
      static_assert(sizeof(token_notes) == team_threads * sizeof(float2));
      reinterpret_cast<float2*>(kept)[team_thread()] = reinterpret_cast<const float2*>(&tokens)[team_thread()];
    }
  }

  KERNELS_DEVICE void prepare(const stage& at, int step) const {
    tile overlaps = {}, scores = {};
#pragma unroll
    for (int p = 0; p < Panels; ++p) {
      multiply_panels<T>(overlaps, at.keys(p), at.keys(p));
      if (has_queries) multiply_panels<T>(scores, at.queries(p), at.keys(p));
    }
    commit_products();
    float of_keys[2], of_queries[2] = {};
    if (has_queries && layer.normalise) measure_queries(at, of_queries);
    await_products<0>(overlaps, scores);
    take_diagonal(of_keys, overlaps);
    const auto to_scales = [&](float (&rows)[2], token_numbers& all) {
#pragma unroll
      for (float& row : rows) row = layer.normalise ? rsqrtf(row + static_cast<float>(key_eps)) : 1;
      if (tends_row()) all[tended_row()] = of_tended_row(rows);
    };
    token_notes& tokens = at.notes.tokens;
    to_scales(of_keys, tokens.key_scales);
    to_scales(of_queries, tokens.query_scales);
    synchronise_team(producer);

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      of_keys[half] *= reverse ? -tokens.beta[own_row(half)] : -1;
      of_queries[half] *= layer.scale;
    }
    tokens.each_element([](float scale, float beta) { return reverse ? scale : scale * beta; }, 0,
                        [&](int e, float weight) {
                          overlaps[e] *= weight * of_keys[e / 2 % 2];
                          scores[e] *= weight * of_queries[e / 2 % 2];
                        });
    factor words;
    round_tile<float16>(words, overlaps);
    store_factor(at.inverse(), words);
    round_tile<T>(words, scores);
    if (has_queries) store_factor(at.scores(), words);
    leave_scales(at.notes, step);
    apply_powers<T, Panels>(at.keys(0), tokens.key_scales);
    if (has_queries) apply_powers<T, Panels>(at.queries(0), tokens.query_scales);
    invert_panel<T>(at.inverse(), producer);
  }

  KERNELS_DEVICE void run() const {
    const int stages = problem.teams.stages, producers = problem.teams.producers;
    const head_gates<T> head(layer, block.own.head);
    token_gates<T> gates[2] = {};
    const auto fetch_gates = [&](int step) {
#pragma unroll
      for (int i = 0; i < 2 && warp == for_gates && step < chunks; ++i) gates[i] = head.fetch(tokens_of(step), i);
    };
    fetch_gates(producer);
    // A lone producer with a stage to spare loads its next chunk while it prepares this one.
    const int ahead = producers == 1 && stages > 2 ? 1 : 0;
    ring_position loading = {producer}, position = loading;
#pragma unroll 1
    for (int next = producer; next < chunks + stages; next += producers, loading.advance(producers, stages)) {
      const stage free(block.memory, problem.teams, loading.index);
      free.empty().wait(loading.parity ^ 1U);
      exchanges_in_bulk(next) ? exchange_in_bulk(free, next) : exchange_by_lanes(free, next);
      __syncwarp();
      const int step = next - ahead;
      if (step < 0 || step >= chunks) continue;
      const stage at(block.memory, problem.teams, position.index);
      if (warp == for_gates) at.notes.tokens.set_gates(head, gates, tokens_of(step).size());
      fetch_gates(step + producers);
      at.loaded().wait(position.parity);
      if (!exchanges_in_bulk(step)) {
        ptx::wait_copies<0>();
        publish_panels();
        synchronise_team(producer);
      }
      prepare(at, step);
      publish_panels();
      at.full().arrive();
      position.advance(producers, stages);
    }
  }
};

}  // namespace kernels::detail::recurrent_state
