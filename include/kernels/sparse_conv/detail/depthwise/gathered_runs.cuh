// What both depthwise kernels do with a pair of rows.
#pragma once

#include <cstdint>

#include <kernels/detail/device/row_runs.cuh>

namespace kernels::detail::sparse_conv {

/// One run of every row of a matrix. `Whole` says that it has_whole_runs.
template <class T, bool Whole>
class run_column {
 public:
  KERNELS_DEVICE run_column(const T* data, std::int64_t stride, int channel, int channels)
      : top_(data + channel), stride_(stride), count_(channels - channel) {}

  /// Zeros, unless it is `present`. The whole form has no branch, so that a batch of loads is issued together.
  KERNELS_DEVICE run_of<T> load(std::uint32_t row, bool present) const {
    if constexpr (Whole) {
      run_of<T> run = {};
      asm("{ .reg .pred p; .reg .u64 a; setp.ne.u32 p, %7, 0; mad.wide.u32 a, %5, %6, %4;"
          "  @p ld.global.v4.u32 {%0, %1, %2, %3}, [a]; }"
          : "+r"(run.word[0]), "+r"(run.word[1]), "+r"(run.word[2]), "+r"(run.word[3])
          : "l"(top_), "r"(row), "r"(static_cast<std::uint32_t>(stride_ * sizeof(T))),
            "r"(static_cast<unsigned>(present)));
      return run;
    } else {
      return load_elements<vector_elements<T>>(top_ + row * stride_, present ? count_ : 0);
    }
  }

 private:
  const T* top_;
  std::int64_t stride_;
  int count_;
};

template <class T>
KERNELS_DEVICE void add_products(const run_of<T>& a, const run_of<T>& b, compute_t<T> (&sums)[vector_elements<T>]) {
#pragma unroll
  for (int i = 0; i < vector_elements<T>; ++i) sums[i] += to_compute(a.get(i)) * to_compute(b.get(i));
}

}  // namespace kernels::detail::sparse_conv
