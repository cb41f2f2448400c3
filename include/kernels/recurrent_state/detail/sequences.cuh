// Which tokens belong to which sequence, in a uniform or a ragged batch.
#pragma once

#include <cstdint>

#include <kernels/detail/host/launcher.cuh>

namespace kernels::detail::recurrent_state {

struct token_range {
  std::int64_t begin, end;

  [[nodiscard]] KERNELS_DEVICE int size() const { return static_cast<int>(end - begin); }
};

struct sequence_list {
  const std::int32_t* offsets;
  int count;
  int tokens;  ///< of each, or with offsets of all

  template <class Args>
  explicit sequence_list(const Args& args)
      : offsets(args.offsets),
        count(static_cast<int>(args.shape.sequences)),
        tokens(static_cast<int>(args.shape.tokens)) {}

  /// One sequence.
  explicit sequence_list(int length) : offsets(nullptr), count(1), tokens(length) {}

  /// A ragged batch may have tokens and no sequence, and then none is visited.
  [[nodiscard]] std::int64_t all_tokens() const {
    return offsets != nullptr && count > 0 ? tokens : std::int64_t{count} * tokens;
  }

  [[nodiscard]] std::int64_t mean_length() const { return count > 0 ? ceil_div(all_tokens(), count) : 0; }

  KERNELS_DEVICE token_range operator[](int s) const {
    if (offsets == nullptr) return {std::int64_t{s} * tokens, std::int64_t{s + 1} * tokens};
    const int begin = min(max(offsets[s], 0), tokens);
    return {begin, min(max(offsets[s + 1], begin), tokens)};
  }

  /// From the first sequence's first token to the last one's last.
  [[nodiscard]] KERNELS_DEVICE token_range covered() const {
    if (offsets == nullptr) return {0, std::int64_t{count} * tokens};
    const int begin = min(max(offsets[0], 0), tokens);
    return {begin, min(max(offsets[count], begin), tokens)};
  }

  /// Calls use(s, the sequence, its tokens within `chunk`) for each sequence that has some.
  template <class Use>
  KERNELS_DEVICE void each_within(token_range chunk, Use use) const {
    int s = 0;
    if (offsets == nullptr) {
      s = static_cast<int>(min(chunk.begin / tokens, std::int64_t{count}));
    } else {
      for (int high = count; high - s > 1;) {
        const int middle = s + (high - s) / 2;
        (offsets[middle] <= chunk.begin ? s : high) = middle;
      }
    }
    for (; s < count; ++s) {
      const token_range whole = (*this)[s];
      const token_range part = {max(whole.begin, chunk.begin), min(whole.end, chunk.end)};
      if (part.begin < part.end) use(s, whole, part);
      if (whole.end >= chunk.end) break;
    }
  }
};

}  // namespace kernels::detail::recurrent_state
