#include <adam/tensor.hpp>

namespace kernels::support {
namespace {

/// The parameters after steps 10 and 100.
template <class Executor, class T>
std::vector<double> trajectory(const adam_options& options) {
  harness<Executor> on;
  loaded_tensor loaded(on, tensor<T>{.param = {1, -0.5, 0.25}, .grad = {0, 0, 0}, .settings = {.options = options}});
  std::vector<double> seen;
  for (int t = 1; t <= 100; ++t) {
    std::vector<T> grad(3);
    for (int i = 0; i < 3; ++i) grad[i] = static_cast<T>(t * (7 + 4 * i) % 13 - 5) / 8;
    loaded.grad.write(grad);
    loaded.args.step = t;
    issue<Executor>(loaded.args);
    if (t != 10 && t != 100) continue;
    for (const T value : loaded.param.read()) seen.push_back(value);
  }
  return seen;
}

}  // namespace

// The values are those of torch.optim in PyTorch 2.10, in float64 on the CPU.
TEMPLATE_TEST_CASE("100 steps follow PyTorch's", "[adam]", cpu_reference, compiled_gpu) {
  const auto expect = [](const adam_options& options, const std::vector<double>& expected) {
    require_close(trajectory<TestType, double>(options), expected, 0, 1e-13);
    require_close(trajectory<TestType, float>(options), expected, 0, 2e-6);
  };
  // Adam()
  expect(adam_options{}, {0.9980612049363085, -0.5061746099848411, 0.2501088105460615, 0.9745232250036666,
                          -0.5298100470803381, 0.2265436969802864});
  // Adam(lr=0.02, weight_decay=0.1)
  expect(adam_options{.lr = 0.02, .weight_decay = 0.1, .decay = adam_decay::l2},
         {0.9223667400675668, -0.6103832773163413, 0.24163541924919463, 0.2515244798452359, -0.8287187681986221,
          -0.23801587859520199});
  // AdamW(lr=0.02, betas=(0.8, 0.95), eps=0.001, weight_decay=0.1)
  expect(adam_options{.lr = 0.02, .beta1 = 0.8, .beta2 = 0.95, .eps = 1e-3, .weight_decay = 0.1},
         {0.9368984881208361, -0.6053924050256684, 0.23883326943475364, 0.36089928157309387, -0.9236978103283775,
          -0.22562443075582866});
  // AdamW(lr=0.02, betas=(0.9, 0.5), weight_decay=0.1, amsgrad=True)
  expect(adam_options{.lr = 0.02, .beta2 = 0.5, .weight_decay = 0.1, .amsgrad = true},
         {0.9468319856048406, -0.5986073096146269, 0.25695007964764244, 0.4901639674727992, -0.8091165232161859,
          -0.07513220128750948});
  // Adam(lr=0.02, weight_decay=0.1, amsgrad=True, maximize=True)
  expect(adam_options{.lr = 0.02, .weight_decay = 0.1, .decay = adam_decay::l2, .amsgrad = true, .maximize = true},
         {0.9969571830569809, -0.36778305565734737, 0.2392104543148673, 1.0805961316250856, 0.14739685764259952,
          0.5706790192730077});
}

}  // namespace kernels::support
