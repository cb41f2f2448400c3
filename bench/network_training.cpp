// sparse_network_train/TYPE/MODEL/INPUT[/VARIANT]: maps, forward and backward, with every parameter's gradient in
// float. Each output serves as its own gradient. The label is the memory that a pass takes.
//
//   no variant    one graph, at capacities of a quarter more than the rows
//   one_stream    the same, without side streams
//   exact         wall time with no graph, each pass waited for, over eight inputs that lack 0% to 7% of the rows
#include <algorithm>

#include <support/parameters.hpp>
#include <support/scene.hpp>

#include "../examples/support/models.hpp"
#include "whole_networks.hpp"

namespace kernels::support {
namespace {

template <class T>
using on_device = array<compiled_gpu, T>;

struct training_case {
  network_builder layers;
  coordinates coords;
};

training_case unet_on(int rooms) {
  const coordinates coords = required(voxel_set("office_x" + std::to_string(rooms)));
  return {unet_for(coords), coords};
}

training_case backbone_on_sweeps() {
  training_case made = {example::lidar_backbone(1), required(voxel_set("lidar_x6"))};
  made.layers.skip_voxelizing();
  made.layers.resize({.batches = 6, .capacity = row_count(made.coords)});
  return made;
}

std::string mebibytes(std::size_t bytes) { return std::to_string(bytes >> 20U) + " MiB"; }

template <class T>
measurement measure_at_capacity(training_case work, int side_streams) {
  const auto executor = make_executor<compiled_gpu>({});
  const parameter_arrays<compiled_gpu, float> parameters(example::random_weights(work.layers).tensors());
  const std::int64_t rows = row_count(work.coords);
  const on_device<std::int32_t> coords(work.coords), count(std::vector{static_cast<std::int32_t>(rows)});
  const auto features = random_array<compiled_gpu, T>(rows * work.layers.in_channels());
  network<T> net;
  on_device<std::byte> storage;
  const auto step = [&] {
    throw_on_failure(network_forward(
        executor, {.network = &net, .rows = rows, .coords = coords, .features = features, .row_count = count}));
    const T* gradient = net.outputs()[0].data();
    throw_on_failure(network_backward(executor, {.network = &net, .d_outputs = {&gradient, 1}}));
  };
  network_report report;
  for (const bool fitted : {false, true}) {
    if (fitted) work.layers.fit(report);
    build_network_args<T> args = {
        .builder = &work.layers, .network = &net, .side_streams = side_streams, .training = true};
    args.storage = storage = on_device<std::byte>(network_bytes(executor, args));
    throw_on_failure(build_network(executor, args));
    throw_on_failure(bind_parameters(executor, {.network = &net, .parameters = parameters.list}));
    step();
    throw_on_failure(read_network_report(executor, {.network = &net, .report = &report}));
    if (report.overflow) throw std::runtime_error("the network overflowed");
  }
  return {.seconds = seconds_per_call(true, step), .kernel = mebibytes(storage.size())};
}

/// As a caching allocator does, it keeps the largest block that was asked for.
template <class T>
const on_device<T>& at_least(on_device<T>& block, std::size_t size) {
  if (block.size() < size) block = on_device<T>(size);
  return block;
}

template <class T>
measurement measure_exactly(const training_case& work) {
  const auto executor = make_executor<compiled_gpu>({});
  const parameter_arrays<compiled_gpu, float> parameters(example::random_weights(work.layers).tensors());
  const auto features = random_array<compiled_gpu, T>(row_count(work.coords) * work.layers.in_channels());
  std::vector<on_device<std::int32_t>> inputs;
  for (random_source random(1); inputs.size() < 8;) {
    coordinates kept;
    for (auto at = work.coords.begin(); at != work.coords.end(); at += 4) {
      if (!random.chance(static_cast<double>(inputs.size()) / 100)) kept.insert(kept.end(), at, at + 4);
    }
    inputs.emplace_back(kept);
  }
  network<T> net;
  throw_on_failure(
      build_network(executor, {.builder = &work.layers, .network = &net, .training = true, .exact = true}));
  throw_on_failure(bind_parameters(executor, {.network = &net, .parameters = parameters.list}));

  on_device<std::byte> scratch, storage;
  on_device<T> result;
  const auto step = [&](const on_device<std::int32_t>& coords) {
    network_pass<T> pass;
    count_network_args<T> voxels = {.network = &net, .pass = &pass, .rows = coords.size() / 4, .coords = coords};
    voxels.scratch = at_least(scratch, counting_bytes(executor, voxels));
    throw_on_failure(count_network_rows(executor, voxels));
    T* output = at_least(result, pass.outputs()[0].elements);
    throw_on_failure(network_forward(executor, {.network = &net,
                                                .features = features,
                                                .pass = &pass,
                                                .storage = at_least(storage, pass.bytes()),
                                                .outputs = {&output, 1}}));
    const T* gradient = output;
    throw_on_failure(network_backward(executor, {.network = &net, .d_outputs = {&gradient, 1}, .pass = &pass}));
    synchronize();
  };
  const auto all_inputs = [&] { std::ranges::for_each(inputs, step); };
  all_inputs();
  return {.seconds = seconds_per_call(false, all_inputs) / static_cast<double>(inputs.size()),
          .kernel = mebibytes(storage.size() + result.size() * sizeof(T))};
}

template <class T>
void add_training(const std::string& name, const std::function<training_case()>& make) {
  const std::string row = "sparse_network_train/" + name;
  add<compiled_gpu>(row, [=] { return measure_at_capacity<T>(make(), build_network_args<T>{}.side_streams); });
  add<compiled_gpu>(row + "/one_stream", [=] { return measure_at_capacity<T>(make(), 0); });
  add<compiled_gpu>(row + "/exact", [=] { return measure_exactly<T>(make()); });
}

}  // namespace

void register_network_training() {
  add_training<float16>("f16/unet/office_x4", [] { return unet_on(4); });
  add_training<float16>("f16/unet/office_x16", [] { return unet_on(16); });
  add_training<float16>("f16/backbone/lidar_x6", backbone_on_sweeps);
  add_training<float>("f32/backbone/lidar_x6", backbone_on_sweeps);
}

}  // namespace kernels::support
