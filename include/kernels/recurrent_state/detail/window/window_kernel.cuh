// The state update on the GPU. A block transposes a tile through shared memory. The first tile of a window also
// finishes its ends, close in time to its neighbours, so that the cache can join their partial sectors. Without
// tiles, that is all there is to do, with a thread per channel.
//
// Windows are rarely aligned. So each is placed in shared memory with the same misalignment that it has in global
// memory, and moves between the two in aligned vectors. Writing part of a 32-byte sector makes the cache fetch the
// rest, so going forward a tile's edges move back, in each window, to the start of a sector.
#pragma once

#include <cstdint>

#include <kernels/detail/device/pack.cuh>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/recurrent_state/detail/window/problem.hpp>

namespace kernels::detail::recurrent_state {

inline constexpr int window_threads = 256;

template <class T, bool Forward>
struct window_tile {
  static constexpr int size = vector_elements<T>;
  static constexpr int channels = 8 * size;  ///< 128 bytes of a token
  static constexpr int granule = Forward ? 2 * size : size;
  static constexpr int overhang = Forward ? granule : 0;          ///< the tokens before a tile that it may need
  static constexpr int most_tokens = warp_size * size - granule;  ///< with its misalignment, a vector per lane
  static constexpr int passes = size;                             ///< of the whole block, on either side
  using values = pack<T, size>;
  using problem_type = window_problem<T, Forward>;

  T (&shared)[channels][warp_size * size];
  bulk_tiling::tile tile;
  typename problem_type::token* tokens;
  typename problem_type::entry* windows;
  std::int64_t token_stride, window_stride;
  bool aligned;  ///< whether q, k and v move as vectors
  int span;      ///< the tokens of a whole tile

  KERNELS_DEVICE int lead(int channel) const {
    return static_cast<int>((static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(windows) / sizeof(T)) +
                             channel * static_cast<unsigned>(window_stride)) %
                            granule);
  }

  KERNELS_DEVICE int first_token() const { return tile.token > 0 ? -overhang : 0; }

  /// The swizzle keeps a token's eight vectors in different banks.
  KERNELS_DEVICE T& cell(int channel, int position) const {
    return shared[channel][position ^ (channel / size * size)];
  }

  /// Calls use(pass, address, mask, whole, token, first channel) for this thread's vectors of the tokens.
  template <class Use>
  KERNELS_DEVICE void each_token_vector(Use use) const {
    const int channel = thread_index() % 8 * size;
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      const int token = pass * warp_size + thread_index() / 8 - overhang;
      const unsigned mask =
          token >= first_token() && token < tile.tokens ? mask_between<size>(0, tile.channels - channel) : 0;
      if (mask != 0)
        use(pass, tokens + token * token_stride + channel, mask, aligned && mask == all_of<size>, token, channel);
    }
  }

  /// Calls use(pass, address, mask, its place in shared memory) for this thread's vectors of the windows.
  template <class Use>
  KERNELS_DEVICE void each_window_vector(Use use) const {
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      const int channel = pass * 8 + warp_index();
      const int token = lane_index() * size - lead(channel);
      const unsigned mask = channel < tile.channels && (!Forward || lane_index() * size < span)
                                ? mask_between<size>(first_token() - token, tile.tokens - token)
                                : 0;
      if (mask != 0) use(pass, windows + channel * window_stride + token, mask, &cell(channel, lane_index() * size));
    }
  }

  KERNELS_DEVICE void transpose() const {
    values held[passes];
    if constexpr (Forward) {
      each_token_vector([&](int pass, const T* at, unsigned mask, bool whole, int, int) {
        held[pass] = load_masked<size>(at, mask, whole);
      });
      each_token_vector([&](int pass, const T*, unsigned, bool, int token, int channel) {
#pragma unroll
        for (int i = 0; i < size; ++i) {
          const int position = token + lead(channel + i);
          if (position >= 0) cell(channel + i, position) = held[pass].get(i);
        }
      });
      __syncthreads();
      each_window_vector([&](int, T* at, unsigned mask, const T* place) {
        if (mask == all_of<size>) {
          store_global<size, true>(at, load_aligned<size>(place));
        } else {
          store_masked<size>(at, load_aligned<size>(place), mask, false);
        }
      });
    } else {
      // A partial vector is read whole unless it could reach outside the array.
      each_window_vector(
          [&](int pass, const T* at, unsigned mask, T*) { held[pass] = load_masked<size>(at, mask, inside(at)); });
      each_window_vector([&](int pass, const T*, unsigned, T* place) { store_aligned<size>(place, held[pass]); });
      __syncthreads();
      each_token_vector([&](int, T* at, unsigned mask, bool whole, int token, int channel) {
        values gathered = {};
#pragma unroll
        for (int i = 0; i < size; ++i) gathered.set(i, cell(channel + i, token + lead(i)));
        store_masked<size>(at, gathered, mask, whole);
      });
    }
  }

  KERNELS_DEVICE bool inside(const T* vector) const { return vector >= array_begin && vector + size <= array_end; }
  const T *array_begin, *array_end;
};

template <class T, bool Forward>
static __global__ void __launch_bounds__(window_threads, 4)
    window_kernel(const __grid_constant__ window_problem<T, Forward> problem,
                  const __grid_constant__ bulk_tiling tiling) {
  using tile_type = window_tile<T, Forward>;
  __shared__ alignas(vector_bytes) T shared[tile_type::channels][warp_size * tile_type::size];
  await_previous_kernel();
  if (tiling.down == 0) {
    const std::int64_t s = grid_thread_index() / problem.channels;
    if (s < problem.sequences) problem.finish_ends(s, static_cast<int>(grid_thread_index() - s * problem.channels));
    return;
  }
  const auto tile = tiling.at(problem, blockIdx.x);
  const auto& part = problem.parts.of[tile.part];
  tile_type{shared,
            tile,
            part.data + (tile.sequence * problem.tokens + tile.token) * part.stride + tile.column,
            problem.window(tile.sequence, part.first + tile.column) + problem.history + tile.token,
            part.stride,
            problem.history + problem.tokens,
            is_aligned(part.data, vector_bytes) && part.stride % tile_type::size == 0,
            tiling.tokens,
            problem.windows,
            problem.window(problem.sequences, 0)}
      .transpose();
  if (tile.token == 0 && thread_index() < tile.channels)
    problem.finish_ends(tile.sequence, part.first + tile.column + thread_index());
}

}  // namespace kernels::detail::recurrent_state
