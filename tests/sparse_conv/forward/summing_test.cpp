// The convolution that also takes the sums for a BatchNorm.
#include <sparse_conv/forward/layer.hpp>

namespace kernels::support {
namespace {

/// The output must be the plain call's, and its sums must give the statistics that BatchNorm finds by itself.
template <class Executor, class T>
void require_sums(const layer<T>& host) {
  loaded_layer<Executor, T> loaded(host);
  harness<Executor>& on = loaded.on;
  summing_conv_args<T> args = {.layer = loaded.args};
  const auto parts = static_cast<std::int64_t>(summing_parts(Executor{}, args));
  REQUIRE(parts > 0);
  const auto sums = on.template output<double>(parts * batch_norm_sums_length(host.out_channels));
  args.sums = sums;
  on.run(args);
  const std::vector<T> output = loaded.output();
  const std::vector<double> first_sums = sums.read();
  on.run(args);
  REQUIRE(same_bits(sums.read(), first_sums));
  require_matches<T>(doubles(output), output_of<Executor>(host));

  const auto statistics = [&](const double* all_sums) {
    const auto saved = on.template output<float>(2 * host.out_channels);
    on.run(batch_norm_forward_args<T, float>{.rows = host.out_rows(),
                                             .channels = host.out_channels,
                                             .input = on.input(output),
                                             .output = on.template output<T>(std::ssize(output)),
                                             .saved = saved,
                                             .all_sums = all_sums,
                                             .devices = all_sums != nullptr ? parts : 1});
    return doubles(saved.read());
  };
  require_close(statistics(sums), statistics(nullptr), 1e-4, 1e-5);
}

}  // namespace

TEST_CASE("the reference's sums are those of its output", "[sparse_conv][summing]") {
  random_source random(1);
  require_sums<cpu_reference>(random_layer<float16>(random, shell(8), 5, 3));
}

TEMPLATE_TEST_CASE("narrow and wgmma kernels take the sums of their outputs, whatever the mean",
                   "[sparse_conv][summing]", float16, bfloat16) {
  require_gpu();
  random_source random(2);
  for (const int size : {4, 30, 120}) {
    for (const int channels : {8, 16, 32, 40, 64, 96}) {
      for (const sparse_conv_path path : {sparse_conv_path::narrow, sparse_conv_path::wgmma}) {
        if (path == sparse_conv_path::narrow ? channels > 32 || !this_gpu().has_mma : !this_gpu().has_wgmma) continue;
        CAPTURE(size, channels, to_string(path));
        layer<TestType> host = random_layer<TestType>(random, shuffled(shell(size)), channels == 8 ? 4 : 32, channels);
        host.shift = random.normal<float>(channels, size == 30 ? 300 : 0.1);
        host.padding = size == 30 && channels > 8 ? 8 : 0;
        host.force = sparse_conv_kernel{.path = path, .split_k = 1};
        require_sums<compiled_gpu>(host);
      }
    }
  }
}

TEMPLATE_TEST_CASE("the kernels over halos take the sums of their outputs", "[sparse_conv][summing][halos]", float16,
                   bfloat16) {
  require_gpu();
  random_source random(4);
  for (const int size : {4, 30, 120}) {
    for (const int channels : {8, 32, 40, 96}) {
      layer<TestType> host = random_layer<TestType>(random, shuffled(shell(size)), channels == 8 ? 16 : 40, channels);
      host.shift = random.normal<float>(channels, size == 30 ? 300 : 0.1);
      host.plan = planning::with_halos;
      for (const sparse_conv_path path : halo_paths_for(host)) {
        CAPTURE(size, channels, to_string(path));
        host.force = sparse_conv_kernel{.path = path, .shared_bytes = size == 30 ? 99 * 1024 : 0};
        require_sums<compiled_gpu>(host);
      }
    }
  }
}

TEMPLATE_TEST_CASE("a summing convolution names a bad argument", "[sparse_conv][summing]", cpu_reference,
                   compiled_gpu) {
  random_source random(3);
  loaded_layer<TestType, float16> loaded(random_layer<float16>(random, shell(8), 16, 16));
  summing_conv_args<float16> args = {.layer = loaded.args};
  args.sums = loaded.on.template output<double>(static_cast<std::int64_t>(summing_parts(TestType{}, args)) * 33);
  const auto refuses = loaded.on.refusals_of(args);
  refuses("plan", [](auto& call) { call.layer.plan = nullptr; });
  refuses("activation", [](auto& call) { call.layer.activation = activation::relu; });
  refuses("residual", [](auto& call) { call.layer.residual = call.layer.output; });
}

}  // namespace kernels::support
