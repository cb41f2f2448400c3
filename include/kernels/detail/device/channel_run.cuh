// A run of adjacent elements that is one aligned access: a pack, or a single element.
#pragma once

#include <type_traits>

#include <kernels/detail/device/pack.cuh>

namespace kernels::detail {

template <class T>
struct single {
  T value;

  KERNELS_DEVICE T get(int) const { return value; }
  KERNELS_DEVICE void set(int, T to) { value = to; }
};

template <class T, int Run>
using channel_run = std::conditional_t<Run == 1, single<T>, pack<T, Run == 1 ? 2 : Run>>;

template <int Run, class T>
KERNELS_DEVICE channel_run<T, Run> load_channel_run(const T* source) {
  return *reinterpret_cast<const channel_run<T, Run>*>(source);
}

template <class T, int Run>
KERNELS_DEVICE void store_channel_run(T* target, const float (&values)[Run]) {
  if constexpr (Run == 1) {
    *target = round_to<T>(values[0]);
  } else {
    store_global<Run>(target, round_pack<T>(values));
  }
}

template <class Values, int Run>
KERNELS_DEVICE void widen_run(const Values& run, float (&values)[Run]) {
#pragma unroll
  for (int i = 0; i < Run; ++i) values[i] = static_cast<float>(to_compute(run.get(i)));
}

}  // namespace kernels::detail
