// dyt_forward/TYPE/SHAPE[/VARIANT] and dyt_backward/...: with gamma and beta, and all four gradients, all of TYPE.
// The bytes are x, y, gamma and beta, or x, dy, gamma and their gradients; with a residual, also that and the sum, or
// dsum.
#include <sstream>

#include <support/measure.hpp>

namespace kernels::support {
namespace {

struct workload {
  std::int64_t rows, cols, inner = 1;
  dyt_function function = dyt_function::tanh;
  int misalign = 0;
  bool residual = false;

  [[nodiscard]] std::string name() const {
    std::ostringstream text;
    text << rows << 'x' << cols;
    if (inner > 1) text << 'x' << inner;
    if (function == dyt_function::erf) text << "/erf";
    if (misalign != 0) text << "/misaligned";
    if (residual) text << "/residual";
    return text.str();
  }
};

template <class Executor, class T>
measurement measure(const workload& work, bool backward) {
  const std::int64_t count = work.rows * work.cols * work.inner;
  const auto x = random_array<Executor, T>(count + work.misalign);
  const auto dy = random_array<Executor, T>(backward ? count : 0);
  const auto residual = random_array<Executor, T>(work.residual ? count : 0);
  const array<Executor, T> result(count), sum(residual.size());
  const array<Executor, T> alpha(std::vector{round_to<T>(0.5)});
  const auto gamma = random_array<Executor, T>(work.cols);
  const auto beta = random_array<Executor, T>(work.cols);
  const array<Executor, T> sums(2 * work.cols + 1);
  const auto pass = backward ? prepare<Executor>(dyt_backward_args<T>{.rows = work.rows,
                                                                      .cols = work.cols,
                                                                      .x = x.data() + work.misalign,
                                                                      .dy = dy,
                                                                      .alpha = alpha,
                                                                      .gamma = gamma,
                                                                      .dx = result,
                                                                      .dalpha = sums.data() + 2 * work.cols,
                                                                      .dgamma = sums,
                                                                      .dbeta = sums.data() + work.cols,
                                                                      .inner = work.inner,
                                                                      .function = work.function,
                                                                      .dsum = residual})
                             : prepare<Executor>(dyt_forward_args<T>{.rows = work.rows,
                                                                     .cols = work.cols,
                                                                     .x = x.data() + work.misalign,
                                                                     .alpha = alpha,
                                                                     .gamma = gamma,
                                                                     .beta = beta,
                                                                     .y = result,
                                                                     .inner = work.inner,
                                                                     .function = work.function,
                                                                     .residual = residual,
                                                                     .sum = sum});
  const std::int64_t passes = backward ? 3 : 2;
  const std::int64_t elements = (work.residual ? 4 : passes) * count + passes * work.cols;
  return {.seconds = seconds_per_call(is_gpu<Executor>, pass), .bytes = sizeof(T) * static_cast<double>(elements)};
}

template <class T, class Executor = compiled_gpu>
void add_passes(const std::string& type, const workload& work) {
  add<Executor>("dyt_forward/" + type + "/" + work.name(), [=] { return measure<Executor, T>(work, false); });
  add<Executor>("dyt_backward/" + type + "/" + work.name(), [=] { return measure<Executor, T>(work, true); });
}

}  // namespace

void register_benchmarks() {
  for (const workload& work : std::vector<workload>{{4096, 4096},
                                                    {16'384, 8192},
                                                    {25'216, 768},
                                                    {32'768, 1152},
                                                    {16, 4096},
                                                    {65'536, 1023},
                                                    {1 << 26, 1},
                                                    {1024, 65'536},
                                                    {128, 96, 3136},
                                                    {1024, 768, 49},
                                                    {2, 96, 262'144},
                                                    {1, 64, 1'046'529},
                                                    {64, 3, 261'121},
                                                    {1, 3, 16'769'025},
                                                    {4, 16'384, 729},
                                                    {2, 400'000, 49},
                                                    {1, 800'000, 49},
                                                    {8, 4'000'001},
                                                    {25'216, 768, 1, dyt_function::tanh, 0, true},
                                                    {16'384, 4096, 1, dyt_function::erf},
                                                    {16'384, 4096, 1, dyt_function::tanh, 1}}) {
    add_passes<bfloat16>("bf16", work);
  }
  add_passes<float>("f32", {16'384, 4096});
  add_passes<float, cpu_reference>("f32", {64, 768});
}

}  // namespace kernels::support
