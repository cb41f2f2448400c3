// A DyT layer on the host, and both its passes on either executor.
#pragma once

#include <array>
#include <vector>

#include <support/compare.hpp>
#include <support/harness.hpp>
#include <support/random.hpp>

namespace kernels::support {

/// An empty array is absent.
template <class T, class W = T>
struct dyt_layer {
  int cols = 1, inner = 1;
  std::vector<T> x = {}, dy = {};
  std::vector<W> alpha = {}, gamma = {}, beta = {}, shift = {};
  dyt_function function = dyt_function::tanh;
  int padding = 0;
  std::array<int, 5> misalign = {};  ///< of x, dy, y and dx, gamma and beta, their gradients
  bool in_place = false;
  dyt_accumulate accumulate = {};  ///< onto ones
  std::vector<T> residual = {};    ///< also serves as dsum

  static dyt_layer random(random_source& source, int rows, int cols, int inner = 1,
                          dyt_function function = dyt_function::tanh) {
    const std::int64_t count = std::int64_t{rows} * cols * inner;
    return {.cols = cols,
            .inner = inner,
            .x = source.normal<T>(count, 2),
            .dy = source.normal<T>(count),
            .alpha = elements<W>({0.7}),
            .gamma = source.normal<W>(cols),
            .beta = source.normal<W>(cols),
            .shift = source.normal<W>(function == dyt_function::erf ? 1 : 0),
            .function = function};
  }
};

struct dyt_results {
  std::vector<double> y, dx, dalpha, dgamma, dbeta, dshift, sum = {};
  bool operator==(const dyt_results&) const = default;
};

template <class Executor, class T, class W>
dyt_results results_of(const dyt_layer<T, W>& host) {
  harness<Executor> on;
  const int width = host.cols * host.inner;
  const std::int64_t rows = std::ssize(host.x) / width;
  const int stride = host.padding == 0 ? 0 : width + host.padding;
  const auto matrix = [&](const std::vector<T>& values, int misalign) {
    return on.input(padded(values, width, host.padding), misalign);
  };
  const auto read = [&](const auto& values) { return doubles(unpadded(values.read(), width, host.padding)); };
  const auto start = []<class Element>(Element one, std::size_t count, bool accumulate) {
    return accumulate ? std::vector(count, one) : poison<Element>(count);
  };
  const auto sums = [&](int count, bool accumulate) {
    return on.input(start(round_to<W>(1.0), count, accumulate), host.misalign[4]);
  };

  const auto x = matrix(host.x, host.misalign[0]);
  const auto dy = matrix(host.dy, host.misalign[1]);
  const auto y = host.in_place ? x : matrix(poison<T>(host.x.size()), host.misalign[2]);
  const auto dx =
      host.in_place ? dy : matrix(start(round_to<T>(1.0), host.x.size(), host.accumulate.dx), host.misalign[2]);
  const auto residual = matrix(host.residual, host.misalign[1]);
  const auto sum = host.in_place ? residual : matrix(poison<T>(host.residual.size()), host.misalign[2]);
  const auto alpha = on.input(host.alpha);
  const auto shift = on.input(host.shift);
  const auto gamma = on.input(host.gamma, host.misalign[3]);
  const auto dalpha = sums(1, host.accumulate.dalpha);
  const auto dgamma = sums(host.cols, host.accumulate.dgamma);
  const auto dbeta = sums(host.cols, host.accumulate.dbeta);
  const auto dshift = sums(host.function == dyt_function::erf ? 1 : 0, host.accumulate.dshift);
  on.run(dyt_backward_args<T, W>{.rows = rows,
                                 .cols = host.cols,
                                 .x = x,
                                 .dy = dy,
                                 .alpha = alpha,
                                 .gamma = gamma,
                                 .dx = dx,
                                 .dalpha = dalpha,
                                 .dgamma = dgamma,
                                 .dbeta = dbeta,
                                 .x_stride = stride,
                                 .dy_stride = stride,
                                 .dx_stride = stride,
                                 .inner = host.inner,
                                 .function = host.function,
                                 .shift = shift,
                                 .dshift = dshift,
                                 .accumulate = host.accumulate,
                                 .dsum = host.accumulate.dx ? nullptr : residual.data(),
                                 .dsum_stride = stride});
  on.run(dyt_forward_args<T, W>{.rows = rows,
                                .cols = host.cols,
                                .x = x,
                                .alpha = alpha,
                                .gamma = gamma,
                                .beta = on.input(host.beta, host.misalign[3]),
                                .y = y,
                                .x_stride = stride,
                                .y_stride = stride,
                                .inner = host.inner,
                                .function = host.function,
                                .shift = shift,
                                .residual = residual,
                                .sum = sum,
                                .residual_stride = stride,
                                .sum_stride = stride});
  return {
      read(y),  read(dx), doubles(dalpha.read()), doubles(dgamma.read()), doubles(dbeta.read()), doubles(dshift.read()),
      read(sum)};
}

}  // namespace kernels::support
