// The epilogue of a layer in 8 bits. It takes the steps of forward/epilogue.cuh, but learns the types of its arrays at
// run time, so that each kernel is compiled once for all of them. A share of one type is viewed `as` another for that.
//
// The sums of int8 stay integers until here, in the bits of floats. So those of a split tile are exact too.
#pragma once

#include <cstdint>

#include <kernels/detail/device/codes.cuh>
#include <kernels/detail/host/codes.hpp>
#include <kernels/sparse_conv/detail/forward/epilogue.cuh>

namespace kernels::detail::sparse_conv {

template <element_format Format>
struct conv_output<code_pair<Format>, no_epilogue> {
  using pair = code_pair<Format>;
  static constexpr const float* bias = nullptr;

  typed_pointer<void> output;
  code* codes;
  typed_pointer<const void> residual;
  const float *scale, *shift, *residual_scale, *code_factor;
  float* partial_sums;
  std::int32_t* not_finite;
  std::int64_t output_stride, codes_stride, residual_stride;
  int channels;
  bool aligned;  ///< every array, and each of its rows, starts at a multiple of 8 elements, or of 16 bytes
  kernels::activation activation;
  float leaky_slope;
  no_epilogue functor = {};

  KERNELS_DEVICE bool has_vectors() const { return aligned && channels % 8 == 0; }

  KERNELS_DEVICE bool is_usual() const {
    return (has_vectors() || (residual.data == nullptr && codes == nullptr)) && activation != activation::gelu &&
           output.type != tensor_type::float32 && residual.type != tensor_type::float32;
  }

  KERNELS_DEVICE static float add_sums(float a, float b) {
    return is_e4m3<pair> ? a + b : __int_as_float(__float_as_int(a) + __float_as_int(b));
  }

  template <bool Unusual = true, class Share, int Parts>
  KERNELS_DEVICE void finish(Share share, float (&sums)[Parts][Share::run]) const {
    if constexpr (!is_e4m3<pair>)
      update_each(sums, [](float bits, int, int) { return __int2float_rn(__float_as_int(bits)); });
    apply_terms(*this, share.template as<float>(), sums);
    if (residual.data != nullptr) add_residual<Unusual>(share, sums);
    activate<true, Unusual>(activation, leaky_slope, sums);
    if (output.data != nullptr) store_output<Unusual>(share, sums);
    if (codes == nullptr) return;
    if constexpr (!Unusual) share.stores_vectors = true;
    if (code_factor != nullptr) {
      const auto factors = factors_of<Unusual>(share, code_factor);
      update_each(sums, [&](float x, int part, int i) { return x * factors.get(part % Share::runs * Share::run + i); });
    }
    store_rows(share.template as<code>(), codes, codes_stride, channels, sums,
               [](const auto& run) { return round_to_codes<pair>(run); });
  }

  /// One for each value of a row.
  template <bool Unusual, class Share>
  KERNELS_DEVICE auto factors_of(const Share& share, const float* all) const {
    pack<float, Share::runs * Share::run> own;
#pragma unroll
    for (int k = 0; k < Share::runs * Share::run; k += Unusual ? 1 : 2) {
      const int column = share.column + share.column_of(k / Share::run, k % Share::run);
      if constexpr (Unusual) {
        own.set(k, __ldg(all + min(column, channels - 1)));
      } else {
        const float2 two = __ldg(reinterpret_cast<const float2*>(all + min(column, channels - 2)));
        own.set(k, two.x);
        own.set(k + 1, two.y);
      }
    }
    return own;
  }

  template <bool Unusual, class Share, int Parts>
  KERNELS_DEVICE void add_residual(const Share& share, float (&sums)[Parts][Share::run]) const {
    const auto each_run = [&]<class U>(const U* matrix, auto use) {
      load_rows<Parts>(share.template as<U>(), matrix, residual_stride, channels, use);
    };
    if (is_code_type(residual.type)) {
      pack<float, Share::runs * Share::run> factors;
#pragma unroll
      for (int k = 0; k < Share::runs * Share::run; ++k) factors.set(k, 1);
      if (residual_scale != nullptr) factors = factors_of<Unusual>(share, residual_scale);
      return each_run(static_cast<const code*>(residual.data), [&](int part, const auto& run) {
#pragma unroll
        for (int i = 0; i < Share::run; ++i)
          sums[part][i] += value_of_code<pair>(run, i) * factors.get(part % Share::runs * Share::run + i);
      });
    }
    finite_watch watch;
    const auto add = [&](int part, const auto& run) {
#pragma unroll
      for (int i = 0; i < Share::run; ++i) sums[part][i] += watch(to_compute(run.get(i)));
    };
    if (Unusual && residual.type == tensor_type::float32) {
      if constexpr (Unusual) each_run(static_cast<const float*>(residual.data), add);
    } else {
      each_run(static_cast<const float16*>(residual.data), [&](int part, const pack<float16, Share::run>& run) {
        residual.type == tensor_type::float16 ? add(part, run) : add(part, bit_cast<pack<bfloat16, Share::run>>(run));
      });
    }
    watch.report(not_finite);
  }

  template <bool Unusual, class Share, int Parts>
  KERNELS_DEVICE void store_output(const Share& share, const float (&sums)[Parts][Share::run]) const {
    if constexpr (Unusual) {
      if (output.type == tensor_type::float32) {
        return store_rows(share.template as<float>(), static_cast<float*>(output.data), output_stride, channels, sums,
                          [](const auto& run) { return round_pack<float>(run); });
      }
    }
    store_rows(share.template as<float16>(), static_cast<float16*>(output.data), output_stride, channels, sums,
               [&](const auto& run) {
                 return output.type == tensor_type::float16
                            ? round_saturating<float16>(run)
                            : bit_cast<pack<float16, Share::run>>(round_saturating<bfloat16>(run));
               });
  }
};

}  // namespace kernels::detail::sparse_conv
