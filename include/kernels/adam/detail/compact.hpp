// The compact state: two moments in 16 bits, and a master weight in 8 more than its bfloat16. Each element stands
// alone, with no scale that it shares, so elements of any sizes can be neighbours. docs/reference/adam.md has both
// formats, which users store. A change to the rounding changes the bits of resumed runs.
#pragma once

#include <cmath>
#include <cstdint>

#include <kernels/adam/args.hpp>
#include <kernels/detail/device/rounded.hpp>
#include <kernels/detail/format.hpp>
#include <kernels/detail/ptx/approximate.hpp>

namespace kernels::detail::adam {

struct packed_moments {
  std::uint16_t bits;
};

struct correction_byte {
  std::uint8_t bits;
};

struct moment_pair {
  float first, second;
};

/// Beyond these, what a step takes from a moment is lost in the rounding.
inline constexpr double most_compact_beta1 = 0.99, most_compact_beta2 = 0.9999;

/// Fractions of 2^32 that are added to a number before it is cut short. By default it is rounded to the nearest.
struct compact_noise {
  std::uint32_t first = 1U << 31, second = 1U << 31, master = 1U << 31;

  /// Each advances by an irrational share of a turn. So an element's fractions spread evenly over any span of steps,
  /// and its second moment cannot lag for long, as it now and then would under independent ones.
  KERNELS_HOST_DEVICE static compact_noise at(std::int64_t step, std::int64_t index) {
    const auto t = static_cast<std::uint32_t>(step), i = static_cast<std::uint32_t>(index);
    return {t * 0x6a09e667U + i * 0x91e10da5U, t * 0x9e3779b9U + i * 0xc13fa9a9U, t * 0xbb67ae85U + i * 0xd1b54a33U};
  }
};

/// The second moment is 2^((level - 300) / 2.5). The first is +-2 sqrt(second) (share / (80 - share))^2.
inline constexpr int level_bits = 9, share_bits = 6;
inline constexpr float levels_of_octave = 2.5F, level_of_one = 300, share_pole = 80;

/// A whole number of `Bits` bits, with 2^Bits added. That leaves it in the first bits of a float's fraction, where no
/// conversion is needed.
template <int Bits>
struct raised_code {
  static constexpr int fraction = 23 - Bits;
  static constexpr std::uint32_t largest = (1U << Bits) - 1;
  static constexpr float rise = 1 << Bits;
  std::uint32_t bits;

  /// From the lowest bits of `stored`.
  KERNELS_HOST_DEVICE static raised_code of(std::uint32_t stored) {
    return {(127U + Bits) << 23 | (stored & largest) << fraction};
  }

  /// From a code over the largest, which is first brought between 0 and 1.
  KERNELS_HOST_DEVICE static raised_code rounded_from(float part, std::uint32_t noise) {
    const float raised = rounded::multiply_add(rounded::saturate(part), static_cast<float>(largest), rise);
    return {(bit_cast<std::uint32_t>(raised) + (noise >> (32 - fraction))) >> fraction << fraction};
  }

  [[nodiscard]] KERNELS_HOST_DEVICE float raised() const { return bit_cast<float>(bits); }
  [[nodiscard]] KERNELS_HOST_DEVICE std::uint32_t stored() const { return bits >> fraction & largest; }
};

using level_code = raised_code<level_bits>;
using share_code = raised_code<share_bits>;

KERNELS_HOST_DEVICE inline moment_pair unpacked(packed_moments stored) {
  using rounded::multiply;
  const float level = level_code::of(stored.bits).raised() - (level_code::rise + level_of_one);
  const float share = share_code::of(stored.bits >> level_bits).raised() - share_code::rise;
  const float root = ptx::approximate_exp2(multiply(level, 0.5F / levels_of_octave));
  const float odds = multiply(share, ptx::approximate_reciprocal(share_pole - share));
  const float size = multiply(multiply(odds, odds), root + root);
  return {bit_cast<float>(bit_cast<std::uint32_t>(size) | std::uint32_t{stored.bits} >> 15 << 31),
          multiply(root, root)};
}

/// A share is lowered by this over itself before it is rounded. An eighth makes up for the curve of its scale. The rest
/// takes from the momentum about the energy that rounding adds, which would slow the last stage of a fit.
KERNELS_HOST_DEVICE inline float share_drag(double beta1) {
  return 0.125F + fminf(4 * static_cast<float>(1 - beta1), 0.375F);
}

KERNELS_HOST_DEVICE inline packed_moments packed(moment_pair moments, const compact_noise& noise = {}, float drag = 0) {
  using rounded::multiply_add;
  constexpr float levels = level_code::largest, shares = share_code::largest, slope = 0.25F / levels_of_octave;
  const float octaves = ptx::approximate_log2(moments.second);
  const auto level =
      level_code::rounded_from(multiply_add(octaves, levels_of_octave / levels, level_of_one / levels), noise.second);
  // The exponent of sqrt(2 sqrt(second)), as it is stored. But above the last level, both moments shrink together.
  const float base = fmaxf(multiply_add(level.raised(), slope, 0.5F - (level_code::rise + level_of_one) * slope),
                           multiply_add(octaves, 0.25F, 0.5F - slope));
  const float pole_over_share =
      1 + ptx::approximate_exp2(multiply_add(ptx::approximate_log2(fabsf(moments.first)), -0.5F, base));
  const float lowering = rounded::multiply(rounded::multiply(drag, -1 / (share_pole * shares)), pole_over_share);
  const auto share = share_code::rounded_from(
      multiply_add(share_pole / shares, ptx::approximate_reciprocal(pole_over_share), lowering), noise.first);
  return {static_cast<std::uint16_t>(level.stored() | share.stored() << level_bits |
                                     bit_cast<std::uint32_t>(moments.first) >> 31 << 15)};
}

/// A master weight of 24 bits. It always rounds to `param`, whatever has been written there since.
struct split_master {
  bfloat16 param;
  correction_byte correction;

  KERNELS_HOST_DEVICE static split_master of(float master, const compact_noise& noise = {}) {
    const std::uint32_t bits =
        (master == master ? bit_cast<std::uint32_t>(master) : 0x7fc00000U) + (noise.master >> 24);
    return {{static_cast<std::uint16_t>((bits + 0x8000U) >> 16)}, {static_cast<std::uint8_t>(bits >> 8)}};
  }

  [[nodiscard]] KERNELS_HOST_DEVICE float value() const {
    const float coarse = to_compute(param);
    const auto fine = static_cast<std::uint32_t>(static_cast<std::int8_t>(correction.bits) * 256);
    return coarse != 0 && fabsf(coarse) < INFINITY ? bit_cast<float>(bit_cast<std::uint32_t>(coarse) + fine) : coarse;
  }
};

/// Element i of adam_convert_state.
KERNELS_HOST_DEVICE inline void convert_element(const adam_convert_args& args, std::int64_t i) {
  const bool packs = args.to == adam_storage::compact;
  if (args.moments != nullptr && packs) {
    args.moments[i] = bit_cast<std::int16_t>(packed({args.exp_avg[i], args.exp_avg_sq[i]}));
  } else if (args.moments != nullptr) {
    const moment_pair own = unpacked(bit_cast<packed_moments>(args.moments[i]));
    args.exp_avg[i] = own.first;
    args.exp_avg_sq[i] = own.second;
  }
  if (args.correction != nullptr && packs) {
    // A master that does not belong to the parameter any more is dropped, as a step would drop it.
    const std::int64_t distance = bit_cast<std::uint32_t>(args.master[i]) - (std::int64_t{args.param[i].bits} << 16);
    const std::int64_t nearest = distance < -0x8000 || distance > 0x8000 ? 0 : (distance + 128) >> 8;
    args.correction[i] = static_cast<std::int8_t>(nearest < INT8_MAX ? nearest : INT8_MAX);
  } else if (args.correction != nullptr) {
    args.master[i] = split_master{args.param[i], bit_cast<correction_byte>(args.correction[i])}.value();
  }
}

}  // namespace kernels::detail::adam
