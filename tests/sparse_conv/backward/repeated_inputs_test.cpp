// Maps in which several rows name one input under one tap.
#include <sparse_conv/backward/gradients.hpp>

namespace kernels::support {
namespace {

template <class Executor, class T>
gradients gradients_with_repeats(backward_problem<T> host) {
  host.plan = planning::none;
  loaded_backward<Executor, T> loaded(host);
  loaded.args.repeated_inputs = true;
  return loaded.run();
}

}  // namespace

TEMPLATE_TEST_CASE("eight rows that read one input all add to its gradient", "[sparse_conv]", cpu_reference,
                   compiled_gpu) {
  require_executor<TestType>();
  const backward_problem<float16> host = {.map = row_pairs{3, 1, {1, 1, 1, 1, 2, 1, 1, 1, 1}},
                                          .input = elements<float16>({1, 2, 3}),
                                          .weight = elements<float16>({1}),
                                          .d_output = elements<float16>(std::vector<double>(9, 1))};
  CHECK(gradients_with_repeats<TestType>(host).d_input == std::vector<double>{0, 8, 1});

  loaded_backward<TestType, float16> planned(host);
  planned.args.repeated_inputs = true;
  planned.on.refuses(planned.args, "repeated_inputs");
}

TEMPLATE_TEST_CASE("any map at all has the reference's gradients", "[sparse_conv]", float16, float) {
  require_gpu();
  random_source random(5);
  for (int trial = 0; trial < 30; ++trial) {
    row_pairs map = {random.one_of({1, 7, 300, 3000}), random.one_of({1, 2, 27})};
    map.neighbors.resize(std::size_t{1} * random.one_of({1, 50, 700}) * map.taps);
    for (std::int32_t& entry : map.neighbors) entry = random.chance(0.3) ? no_neighbor : random.between(0, map.in_rows);
    auto host = random_backward<TestType>(random, map, random.one_of({3, 16, 136}), random.one_of({5, 32, 130}));
    host.weight = random.normal<TestType>(std::ssize(host.weight), 1 / std::sqrt(map.taps * host.out_channels));
    host.padding = random.one_of({0, 3});
    if (random.chance(0.3)) host.out_count = map.out_rows() / 2;
    if (sizeof(TestType) == 4 && random.chance(0.5)) host.d_input = random.normal<TestType>(std::ssize(host.input));
    CAPTURE(trial);
    require_same_gradients<TestType>(gradients_with_repeats<compiled_gpu>(host),
                                     gradients_with_repeats<cpu_reference>(host));
  }
}

}  // namespace kernels::support
