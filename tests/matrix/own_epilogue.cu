// What needs nvcc in the caller: the toolkit's own 16-bit types, and a user's epilogue.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <kernels/sparse_conv.cuh>
#include <sparse_conv/forward/layer.hpp>

namespace kernels::support {

static_assert(element<__half> && element<__nv_bfloat16>);

struct add_position {
  float row_weight;

  __host__ __device__ float operator()(float value, std::int64_t row, int channel) const {
    return value + row_weight * static_cast<float>(row) - static_cast<float>(channel % 3);
  }
};

TEST_CASE("__half works as it is, and a user's epilogue runs after the activation", "[sparse_conv]") {
  require_gpu();
  random_source random(1);
  auto host = random_layer<__half>(random, shell(12), 32, 44);
  host.activation = activation::relu;
  const add_position epilogue = {0.01F};

  loaded_layer<cpu_reference, __half> reference(host);
  std::vector<double> expected = doubles(reference.run());
  for (int i = 0; i < std::ssize(expected); ++i)
    expected[i] = epilogue(static_cast<float>(expected[i]), i / 44, i % 44);
  reference.on.finish(sparse_conv_forward(cpu_reference{}, reference.args, epilogue));
  require_close(doubles(reference.output()), expected, epsilon<__half>, 2e-3);

  for (const int split_k : {1, 2}) {
    host.force = sparse_conv_kernel{.split_k = split_k};
    for (const sparse_conv_path path : paths_for<compiled_gpu>(host)) {
      host.force.path = path;
      loaded_layer<compiled_gpu, __half> loaded(host);
      const gpu executor = {stream(), loaded.on.bytes(workspace_bytes(gpu{}, loaded.args))};
      loaded.on.finish(sparse_conv_forward(executor, loaded.args, epilogue));
      require_matches<__half>(doubles(loaded.output()), doubles(reference.output()));
    }
  }
}

}  // namespace kernels::support
