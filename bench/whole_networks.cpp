// sparse_network/f16/MODEL/INPUT[/one_stream]: a whole forward pass, maps included. Each capacity is a quarter more
// than the rows, and the number of rows is read on the device.
#include "whole_networks.hpp"

#include <support/scene.hpp>

#include "../examples/support/models.hpp"

namespace kernels::support {
namespace {

measurement measure_network(network_builder layers, network_forward_args<float16> input, int side_streams) {
  const array<compiled_gpu, std::int32_t> count(std::vector{static_cast<std::int32_t>(input.rows)});
  const example::random_weights weights(layers, layers.takes_points() ? 0.2 : 1);
  const auto executor = make_executor<compiled_gpu>({});
  network<float16> net;
  array<compiled_gpu, std::byte> storage;
  input.network = &net;
  input.row_count = count;
  const auto forward = [&] { throw_on_failure(network_forward(executor, input)); };
  network_report report;
  for (const bool fitted : {false, true}) {
    if (fitted) layers.fit(report);
    build_network_args<float16> args = {.builder = &layers, .network = &net, .side_streams = side_streams};
    args.storage = storage = array<compiled_gpu, std::byte>(network_bytes(executor, args));
    throw_on_failure(build_network(executor, args));
    throw_on_failure(load_weights(executor, {.network = &net, .tensors = weights.tensors()}));
    forward();
    throw_on_failure(read_network_report(executor, {.network = &net, .report = &report}));
    if (report.overflow) throw std::runtime_error("the network overflowed");
  }
  return {.seconds = seconds_per_call(true, forward)};
}

measurement measure_backbone(int side_streams) {
  const array<compiled_gpu, float> points(required(point_set("lidar_merged")));
  const auto rows = static_cast<std::int64_t>(points.size() / 4);
  return measure_network(example::lidar_backbone(rows), {.rows = rows, .points = points}, side_streams);
}

measurement measure_unet(int side_streams) {
  const coordinates rooms = required(voxel_set("office_x2"));
  const std::int64_t rows = row_count(rooms);
  const array<compiled_gpu, std::int32_t> coords(rooms);
  const auto features = random_array<compiled_gpu, float16>(6 * rows);
  return measure_network(unet_for(rooms), {.rows = rows, .coords = coords, .features = features}, side_streams);
}

}  // namespace

network_builder unet_for(const coordinates& rooms) {
  std::array<std::int32_t, 4> largest = {};
  for (std::size_t i = 0; i < rooms.size(); ++i) largest[i % 4] = std::max(largest[i % 4], rooms[i]);
  return example::segmentation_unet({.channels = 6,
                                     .grid = {largest[1] + 96, largest[2] + 96, largest[3] + 96},
                                     .capacity = row_count(rooms),
                                     .batches = largest[0] + 1});
}

void register_whole_networks() {
  for (const int streams : {build_network_args<float16>{}.side_streams, 0}) {
    const std::string variant = streams == 0 ? "/one_stream" : "";
    add<compiled_gpu>("sparse_network/f16/backbone/lidar_merged" + variant, [=] { return measure_backbone(streams); });
    add<compiled_gpu>("sparse_network/f16/unet/office_x2" + variant, [=] { return measure_unet(streams); });
  }
}

}  // namespace kernels::support
