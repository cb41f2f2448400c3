// A tensor and its optimiser state on the host, and the same in an executor's memory.
#pragma once

#include <cstdint>
#include <vector>

#include <support/compare.hpp>
#include <support/harness.hpp>
#include <support/random.hpp>

namespace kernels::support {

/// An empty array is absent, except that absent moments are zeros.
template <class T, class Grad = T, class State = compute_t<T>>
struct tensor {
  std::vector<T> param = {};
  std::vector<Grad> grad = {};
  std::vector<State> exp_avg = {}, exp_avg_sq = {}, max_exp_avg_sq = {};
  std::vector<float> master = {};
  std::vector<std::int16_t> moments = {};  ///< with these, there are no others
  std::vector<std::int8_t> correction = {};
  std::vector<compute_t<T>> lr_scale = {};
  std::vector<std::uint8_t> visible = {};
  std::vector<std::int32_t> row_steps = {};
  adam_args<T, Grad, State> settings = {.step = 1};  ///< all but the count and the arrays
  int misalign = 0, grad_misalign = 0;

  using args_type = adam_args<T, Grad, State>;
  using list_type = adam_list_args<T, Grad, State>;
  using norm_type = adam_grad_norm_args<T, Grad, State>;

  [[nodiscard]] bool has_bits_of(const tensor& other) const {
    return same_bits(param, other.param) && same_bits(grad, other.grad) && same_bits(exp_avg, other.exp_avg) &&
           same_bits(exp_avg_sq, other.exp_avg_sq) && same_bits(max_exp_avg_sq, other.max_exp_avg_sq) &&
           same_bits(master, other.master) && moments == other.moments && correction == other.correction;
  }

  /// Every array random, and `settings` as given.
  static tensor random(random_source& source, int count, const args_type& settings = {.step = 3}) {
    const auto squares = [&] {
      std::vector<State> values = source.normal<State>(count);
      for (State& value : values) value = round_to<State>(0.1 + to_compute(value) * to_compute(value));
      return values;
    };
    return {.param = source.normal<T>(count),
            .grad = source.normal<Grad>(count),
            .exp_avg = source.normal<State>(count),
            .exp_avg_sq = squares(),
            .max_exp_avg_sq = settings.options.amsgrad ? squares() : std::vector<State>(),
            .settings = settings};
  }

  void hide_rows(random_source& source, double share) {
    visible.resize(param.size() / settings.row_width);
    for (std::uint8_t& row : visible)
      row = source.chance(share) ? 0 : static_cast<std::uint8_t>(source.between(1, 255));
  }
};

/// Every feature, each with some chance.
template <class T, class Grad, class State>
tensor<T, Grad, State> random_tensor(random_source& random) {
  const int width = random.one_of({1, 1, 3, 4, 45, 700, 5000});
  const int count = width * random.between(0, random.one_of({20, 20'000}) / width + 1);
  auto host = tensor<T, Grad, State>::random(
      random, count,
      {.step = random.one_of({1, 2, 50, 100'000}),
       .options = {.lr = 0.05,
                   .beta1 = random.one_of({0.0, 0.9}),
                   .beta2 = random.one_of({0.0, 0.95, 0.999}),
                   .eps = 0.01,
                   .weight_decay = random.one_of({0.0, 0.3}),
                   .form = static_cast<adam_form>(random.between(0, 2)),
                   .decay = static_cast<adam_decay>(random.between(0, 1)),
                   .skip_zero_grad = random.chance(0.5),
                   .amsgrad = random.chance(0.3),
                   .maximize = random.chance(0.3),
                   .grad_scale = random.one_of({1.0, 0.3})},
       .row_width = width,
       .zero_grad = random.chance(0.3),
       .rounding = {.stochastic = (detail::is_bfloat16<T> || detail::is_bfloat16<State>) && random.chance(0.5),
                    .tensor_id = 1}});
  const double zeros = random.one_of({0.0, 0.5, 0.99});
  for (Grad& value : host.grad) value = random.chance(zeros) ? Grad{} : value;
  if (sizeof(T) == 2 && random.chance(0.5)) host.master = random.normal<float>(count);
  for (std::size_t i = 0; i < host.master.size(); ++i) {
    if (random.chance(0.8)) host.param[i] = round_to<T>(host.master[i]);  // the others have been written since
  }
  if (random.chance(0.3)) host.lr_scale = random.normal<compute_t<T>>(count);
  if (random.chance(0.5)) host.hide_rows(random, random.one_of({0.2, 0.98}));
  if (random.chance(0.3)) host.row_steps.resize(count / width);
  for (std::int32_t& steps : host.row_steps) steps = random.one_of({0, 1, 2, 3, 1000});
  host.misalign = random.one_of({0, 0, 1, 3, 7});
  host.grad_misalign = random.one_of({0, 0, 1});
  return host;
}

template <class Executor, class T, class Grad, class State>
struct loaded_tensor {
  array<Executor, T> param;
  array<Executor, Grad> grad;
  array<Executor, State> exp_avg, exp_avg_sq, max_exp_avg_sq;
  array<Executor, float> master;
  array<Executor, std::int16_t> moments;
  array<Executor, std::int8_t> correction;
  adam_args<T, Grad, State> args;

  loaded_tensor(harness<Executor>& on, const tensor<T, Grad, State>& host) : args(host.settings) {
    const auto moment = [&](std::vector<State> values, bool present) {
      if (present) values.resize(host.param.size());
      return on.input(values, host.misalign);
    };
    args.count = host.param.size();
    args.param = param = on.input(host.param, host.misalign);
    args.grad = grad = on.input(host.grad, host.misalign + host.grad_misalign);
    args.exp_avg = exp_avg = moment(host.exp_avg, host.moments.empty());
    args.exp_avg_sq = exp_avg_sq = moment(host.exp_avg_sq, host.moments.empty());
    args.max_exp_avg_sq = max_exp_avg_sq = moment(host.max_exp_avg_sq, args.options.amsgrad);
    args.master = master = on.input(host.master, host.misalign);
    args.moments = moments = on.input(host.moments, host.misalign);
    args.correction = correction = on.input(host.correction, host.misalign);
    args.lr_scale = on.input(host.lr_scale, host.misalign);
    args.visible = on.input(host.visible, host.misalign);
    args.row_steps = on.input(host.row_steps);
  }

  [[nodiscard]] tensor<T, Grad, State> read() const {
    return {param.read(),          grad.read(),   exp_avg.read(), exp_avg_sq.read(),
            max_exp_avg_sq.read(), master.read(), moments.read(), correction.read()};
  }
};

/// A call that needs no workspace, without the harness's checks: for long loops and for graphs.
template <class Executor, class Args>
void issue(const Args& args) {
  throw_on_failure(kernels::run(make_executor<Executor>({}), args));
}

/// The tensor after `steps` steps with the same gradient.
template <class Executor, class Tensor>
Tensor stepped(const Tensor& host, int steps = 1) {
  harness<Executor> on;
  loaded_tensor loaded(on, host);
  for (int i = 0; i < steps; ++i) {
    issue<Executor>(loaded.args);
    loaded.args.step = loaded.args.step + 1;
  }
  on.finish({});
  return loaded.read();
}

}  // namespace kernels::support
