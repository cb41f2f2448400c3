// Builds the neighbour map and the plan of a voxel set, runs a few fp16 layers, and checks them.
//
//   sparse_layers [FILE.i32]      little-endian int32 rows of (batch, x, y, z); a sphere's surface by default
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <random>
#include <vector>

#if defined(__CUDACC__) && !defined(EXAMPLE_LINKS_COMPILED)
#include <kernels/sparse_conv.cuh>
#else
#include <kernels/sparse_conv.hpp>
#endif

#include "support/data.hpp"
#include "support/files.hpp"
#include "support/machine.hpp"

namespace {

using example::check;
using example::executor_for;
using kernels::float16;
constexpr std::size_t taps = 27;

/// Runs some of a layer's rows again on the CPU reference, and returns the largest error.
template <class Machine>
double check_rows(const Machine& machine, kernels::sparse_conv_forward_args<float16> layer,
                  const std::vector<std::int32_t>& map) {
  const std::size_t rows = layer.out_rows;
  const std::size_t channels = layer.out_channels;
  const auto input = machine.download(layer.input, rows * layer.in_channels);
  const auto weight = machine.download(layer.weight, channels * taps * layer.in_channels);
  const auto bias = machine.download(layer.bias, channels);
  const auto output = machine.download(layer.output, rows * channels);

  const std::size_t step = rows / 200 + 1;
  std::vector<std::int32_t> sampled_map;
  for (std::size_t row = 0; row < rows; row += step) {
    sampled_map.insert(sampled_map.end(), map.data() + row * taps, map.data() + (row + 1) * taps);
  }
  std::vector<float16> expected(sampled_map.size() / taps * channels);
  layer.out_rows = sampled_map.size() / taps;
  layer.input = input.data();
  layer.weight = weight.data();
  layer.bias = bias.data();
  layer.neighbors = sampled_map.data();
  layer.output = expected.data();
  layer.plan = nullptr;
  layer.launched = nullptr;
  check(kernels::sparse_conv_forward(kernels::cpu_reference{}, layer));

  double worst = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double right = kernels::to_compute(expected[i]);
    const double error = std::abs(kernels::to_compute(output[i / channels * step * channels + i % channels]) - right);
    if (!(error <= 2e-4 + std::abs(right) / 1024)) throw std::runtime_error("a layer disagrees with the reference");
    worst = std::max(worst, error);
  }
  return worst;
}

template <class Machine>
void run(Machine& machine, const std::vector<std::int32_t>& coords) {
  const std::size_t rows = coords.size() / 4;
  std::mt19937_64 engine(1);
  const auto random_values = [&](std::size_t count, double deviation) {
    return example::normal_values<float16>(engine, count, deviation);
  };

  // The map and the plan depend only on the coordinates: all the layers of a resolution share them.
  auto* neighbors = machine.template allocate<std::int32_t>(rows * taps);
  const kernels::neighbor_map_args map_args = {.rows = rows, .coords = machine.upload(coords), .neighbors = neighbors};
  const auto for_map = executor_for(machine, map_args);
  const double map_time = Machine::seconds([&] { check(kernels::build_neighbor_map(for_map, map_args)); });

  kernels::sparse_conv_plan plan;
  kernels::sparse_conv_plan_args plan_args = {.rows = rows, .taps = taps, .neighbors = neighbors, .plan = &plan};
  plan_args.storage = machine.buffer(kernels::plan_bytes(Machine::executor(), plan_args));
  const auto for_plan = executor_for(machine, plan_args);
  const double plan_time = Machine::seconds([&] { check(kernels::build_sparse_conv_plan(for_plan, plan_args)); });

  const auto map = machine.download(neighbors, rows * taps);
  const auto pairs =
      std::count_if(map.begin(), map.end(), [](std::int32_t row) { return row != kernels::no_neighbor; });
  std::printf("%zu voxels, %td pairs\n\n%-16s %12s %9s  %-10s %s\n", rows, pairs, "step", "time, us", "TFLOP/s",
              "kernel", Machine::is_gpu ? "largest error" : "");
  std::printf("%-16s %12.1f\n%-16s %12.1f\n", "neighbour map", map_time * 1e6, "plan", plan_time * 1e6);

  const std::vector<std::size_t> channels =
      Machine::is_gpu ? std::vector<std::size_t>{4, 32, 64, 128, 256, 256} : std::vector<std::size_t>{4, 16, 32, 32};
  const float16* features = machine.upload(random_values(rows * channels[0], 1));
  for (std::size_t i = 1; i < channels.size(); ++i) {
    const std::size_t in = channels[i - 1];
    const std::size_t out = channels[i];
    kernels::sparse_conv_kernel launched;
    const kernels::sparse_conv_forward_args<float16> layer = {
        .in_rows = rows,
        .out_rows = rows,
        .in_channels = in,
        .out_channels = out,
        .taps = taps,
        .input = features,
        .weight = machine.upload(random_values(out * taps * in, std::sqrt(2.0 / static_cast<double>(taps * in)))),
        .bias = machine.upload(random_values(out, 0.1)),
        .neighbors = neighbors,
        .output = machine.template allocate<float16>(rows * out),
        .plan = &plan,
        .activation = kernels::activation::relu,
        .launched = &launched};
    const auto for_layer = executor_for(machine, layer);
    const double time = Machine::seconds([&] { check(kernels::sparse_conv_forward(for_layer, layer)); });
    std::printf("conv %3zu to %-4zu %12.1f %9.3f  %-10s", in, out, time * 1e6,
                2e-12 * static_cast<double>(pairs) * static_cast<double>(in * out) / time,
                Machine::is_gpu ? to_string(launched.path) : "reference");
    if constexpr (Machine::is_gpu) std::printf(" %.1e", check_rows(machine, layer, map));
    std::puts("");
    features = layer.output;
  }
  std::printf("\n%s\n",
              Machine::is_gpu ? "The sampled rows of every layer match the reference." : example::nothing_compared);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
    std::fputs("usage: sparse_layers [FILE.i32]\n", stderr);
    return 2;
  }
  return example::run_example([&](auto&& machine) {
    run(machine, argc == 2 ? example::read_voxels(argv[1]) : example::sphere(machine.is_gpu ? 100 : 32));
  });
}
