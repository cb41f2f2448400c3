// tanh and erf with their derivatives, as precise as an element type needs. On the device they are built from named
// instructions, so that --use_fast_math does not change them.
#pragma once

#include <cmath>
#include <numbers>
#include <type_traits>

#include <kernels/detail/device/rounded.hpp>
#include <kernels/detail/format.hpp>
#include <kernels/detail/ptx/approximate.hpp>
#include <kernels/dyt/args.hpp>

namespace kernels::detail::dyt {

template <class Compute>
struct curve_point {
  Compute value, derivative;
};

inline constexpr double erf_derivative_at_zero = 2 * std::numbers::inv_sqrtpi;

/// The derivative of tanh comes from cosh: 1 - tanh^2 would cancel where tanh saturates.
template <dyt_function Function>
KERNELS_HOST_DEVICE curve_point<double> curve_in_double(double u) {
  if constexpr (Function == dyt_function::tanh) {
    const double sech = 1 / ::cosh(u);
    return {::tanh(u), sech * sech};
  } else {
    return {::erf(u), erf_derivative_at_zero * ::exp(-u * u)};
  }
}

#if KERNELS_ARCH
/// exp(-(a + error)), for a >= 0. If `Fine`, it also makes up for rounding a * log2(e), which costs as many units
/// in the last place as that product is large.
template <bool Fine>
KERNELS_DEVICE float exp_of_minus(float a, float error) {
  constexpr auto high = static_cast<float>(std::numbers::log2e);
  constexpr auto low = static_cast<float>(std::numbers::log2e - high);
  const float exponent = rounded::multiply(a, high);
  const float power = ptx::approximate_exp2(-exponent);
  const float missed = fmaf(fmaf(a, low, fmaf(a, high, -exponent)), std::numbers::ln2_v<float>, error);
  return !Fine || power == 0 ? power : fmaf(-power, missed, power);
}

/// For |u| < 1 if `Fine` (a minimax fit of (tanh u - u) / u^3 in u^2), else for |u| < 1/16.
template <bool Fine>
KERNELS_DEVICE float tanh_near_zero(float u) {
  constexpr float fit[] = {-0.000358451303F, 0.00230136258F, -0.00794610381F, 0.0214866567F,
                           -0.0538798012F,   0.133323446F,   -0.333332956F};
  const float square = u * u;
  float sum = -1.0F / 3;
  if constexpr (Fine) {
    sum = fit[0];
#pragma unroll
    for (int i = 1; i < 7; ++i) sum = fmaf(sum, square, fit[i]);
  }
  return fmaf(u * square, sum, u);
}

/// At u + error. Slopes are squares of their roots, so that they underflow gradually.
template <dyt_function Function, bool Fine>
KERNELS_DEVICE curve_point<float> curve_in_float(float u, float error) {
  if constexpr (Function == dyt_function::tanh) {
    const float e = exp_of_minus<Fine>(fabsf(u), u < 0 ? -error : error);
    const float sech = 2 * e * ptx::approximate_reciprocal(fmaf(e, e, 1));
    const bool near_zero = fabsf(u) < (Fine ? 1.0F : 0.0625F);
    return {near_zero ? tanh_near_zero<Fine>(u) : copysignf(fmaf(-e, sech, 1), u), sech * sech};
  } else {
    const float half = u / 2;
    const float half_square = rounded::multiply(half, u);
    const float root = exp_of_minus<Fine>(half_square, fmaf(u, error, fmaf(half, u, -half_square)));
    return {erff(u), static_cast<float>(erf_derivative_at_zero) * root * root};
  }
}
#endif

/// At alpha * x + shift, for elements of type T.
template <class T, dyt_function Function, class Compute = compute_t<T>>
KERNELS_HOST_DEVICE curve_point<Compute> curve_at(Compute alpha, Compute x, Compute shift) {
#if KERNELS_ARCH
  if constexpr (std::is_same_v<Compute, float>) {
    const float u = fmaf(alpha, x, shift);
    return curve_in_float<Function, is_float<T>>(u, fmaf(alpha, x, shift - u));
  } else
#endif
  {
    const auto [value, derivative] = curve_in_double<Function>(static_cast<double>(alpha) * x + shift);
    return {static_cast<Compute>(value), static_cast<Compute>(derivative)};
  }
}

template <class T, dyt_function Function, class Compute = compute_t<T>>
KERNELS_HOST_DEVICE Compute curve_value(Compute alpha, Compute x, Compute shift) {
#if KERNELS_ARCH
  if constexpr (is_16_bit<T> && Function == dyt_function::tanh) {
    return ptx::approximate_tanh(fmaf(alpha, x, shift));  // good to 2^-11
  } else
#endif
  {
    return curve_at<T, Function>(alpha, x, shift).value;
  }
}

}  // namespace kernels::detail::dyt
