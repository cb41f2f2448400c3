// Stochastic rounding to bfloat16. The noise is a hash of its key, so it needs no state and ignores launch shapes.
// A change here changes the bits of resumed runs.
#pragma once

#include <cstdint>

#include <kernels/core.hpp>
#include <kernels/detail/format.hpp>

namespace kernels::detail::adam {

/// The bits of an element's noise that each array takes. The two second moments share theirs, and so keep their order.
enum class noise_field { param = 48, exp_avg = 32, exp_avg_sq = 16 };

class rounding_noise {
 public:
  KERNELS_HOST_DEVICE rounding_noise(std::uint64_t seed, std::int64_t step, std::int64_t tensor_id)
      : key_(mix(mix(mix(seed, 1), step), tensor_id)) {}

  [[nodiscard]] KERNELS_HOST_DEVICE std::uint64_t at(std::int64_t index) const { return mix(key_, index); }

 private:
  /// The output of SplitMix64 at a position of the stream that starts from `state`.
  KERNELS_HOST_DEVICE static std::uint64_t mix(std::uint64_t state, std::int64_t position) {
    std::uint64_t bits = state + static_cast<std::uint64_t>(position) * 0x9e3779b97f4a7c15U;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31);
  }

  std::uint64_t key_;
};

/// One of the two bfloat16 values around `value`, as a float.
KERNELS_HOST_DEVICE inline float dither(float value, std::uint64_t noise, noise_field field) {
  const auto bits = bit_cast<std::uint32_t>(value);
  if ((bits & 0x7f800000U) == 0x7f800000U) return value;
  return bit_cast<float>((bits + static_cast<std::uint16_t>(noise >> static_cast<int>(field))) & 0xffff0000U);
}

/// Whether a step may have rounded `master` to `param`. A stochastic one gives either of the two values around it.
template <class T>
KERNELS_HOST_DEVICE bool rounds_to(float master, T param, bool stochastic) {
  const auto value = to_compute(param);
  if (!is_bfloat16<T> || !stochastic) return value == to_compute(round_to<T>(master));
  return value == dither(master, 0, noise_field::param) || value == dither(master, UINT64_MAX, noise_field::param);
}

}  // namespace kernels::detail::adam
