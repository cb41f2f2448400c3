// What the references of the norms share: a call's rows in use and its parameters, in double.
#pragma once

#include <cstdint>
#include <vector>

#include <kernels/detail/counted_rows.hpp>
#include <kernels/detail/host/reference.hpp>

namespace kernels::detail::sparse_norm {

struct reference_norm {
  std::int64_t rows, channels;
  std::vector<double> input, gamma, beta;

  template <class Args>
  explicit reference_norm(const Args& args)
      : rows(counted_rows{args.rows, args.row_count}.used()),
        channels(args.channels),
        input(matrix(args.input, args.input_stride)),
        gamma(per_channel(args.gamma, 1)),
        beta(per_channel(args.beta, 0)) {}

  /// Zeros, if it is absent.
  template <class T>
  [[nodiscard]] std::vector<double> matrix(const T* data, std::int64_t stride) const {
    return data != nullptr ? packed_doubles(data, {rows, channels, stride})
                           : std::vector<double>(static_cast<std::size_t>(rows * channels));
  }

  template <class W>
  [[nodiscard]] std::vector<double> per_channel(const W* data, double absent) const {
    return data != nullptr ? packed_doubles(data, {.cols = channels})
                           : std::vector<double>(static_cast<std::size_t>(channels), absent);
  }

  template <class T>
  void store(const std::vector<double>& values, T* data, std::int64_t stride) const {
    if (data != nullptr) store_doubles(values, data, {rows, channels, stride}, false);
  }

  template <class Args>
  void store_parameter_gradients(const Args& args, const std::vector<double>& d_gamma,
                                 const std::vector<double>& d_beta) const {
    if (args.d_gamma != nullptr) store_doubles(d_gamma, args.d_gamma, {.cols = channels}, args.accumulate);
    if (args.d_beta != nullptr) store_doubles(d_beta, args.d_beta, {.cols = channels}, args.accumulate);
  }
};

}  // namespace kernels::detail::sparse_norm
