// sparse_network/TYPE/MODEL/INPUT[/one_stream]: a whole forward pass, maps included. i8 and f8 are fp16 networks that
// were calibrated on that input, with the default budget. Each capacity is a quarter more than the rows, and the number
// of rows is read on the device.
#include "whole_networks.hpp"

#include <iomanip>
#include <sstream>

#include <support/scene.hpp>

#include "../examples/support/models.hpp"

namespace kernels::support {
namespace {

struct variant {
  const char *type, *suffix;
  kernels::precision precision = kernels::precision::full;
  int side_streams = build_network_args<float16>{}.side_streams;
};

/// Replaces `network`, and says how many layers have 8 bits.
std::string calibrate(calibrated_network& network, const network_forward_args<float16>& input, precision wanted) {
  const std::array inputs = {calibration_input<float16>{
      .rows = input.rows, .coords = input.coords, .features = input.features, .points = input.points}};
  const calibrated_network full = network;
  throw_on_failure(calibrate_network<float16>(make_executor<compiled_gpu>({}), {.builder = &full.builder,
                                                                                .tensors = full.tensors,
                                                                                .precision = wanted,
                                                                                .inputs = inputs,
                                                                                .allocate = allocate<compiled_gpu>,
                                                                                .result = &network}));
  std::ostringstream text;
  text << std::ranges::count(network.layers, wanted, &calibrated_layer::precision) << " of " << network.layers.size()
       << " layers, error " << std::fixed << std::setprecision(1) << 100 * network.error << "%";
  return text.str();
}

measurement measure_network(const network_builder& described, network_forward_args<float16> input,
                            const variant& kind) {
  const array<compiled_gpu, std::int32_t> count(std::vector{static_cast<std::int32_t>(input.rows)});
  const example::random_weights weights(described, described.takes_points() ? 0.2 : 1);
  calibrated_network own = {described, weights.tensors()};
  const std::string label = kind.precision != precision::full ? calibrate(own, input, kind.precision) : "";
  network_builder& layers = own.builder;
  const auto executor = make_executor<compiled_gpu>({});
  network<float16> net;
  array<compiled_gpu, std::byte> storage;
  input.network = &net;
  input.row_count = count;
  const auto forward = [&] { throw_on_failure(network_forward(executor, input)); };
  network_report report;
  for (const bool fitted : {false, true}) {
    if (fitted) layers.fit(report);
    build_network_args<float16> args = {.builder = &layers, .network = &net, .side_streams = kind.side_streams};
    args.storage = storage = array<compiled_gpu, std::byte>(network_bytes(executor, args));
    throw_on_failure(build_network(executor, args));
    throw_on_failure(load_weights(executor, {.network = &net, .tensors = own.tensors}));
    forward();
    throw_on_failure(read_network_report(executor, {.network = &net, .report = &report}));
    if (report.overflow) throw std::runtime_error("the network overflowed");
  }
  return {.seconds = seconds_per_call(true, forward), .kernel = label};
}

measurement measure_backbone(const variant& kind) {
  const array<compiled_gpu, float> points(required(point_set("lidar_merged")));
  const auto rows = static_cast<std::int64_t>(points.size() / 4);
  return measure_network(example::lidar_backbone(rows), {.rows = rows, .points = points}, kind);
}

measurement measure_unet(const variant& kind) {
  const coordinates rooms = required(voxel_set("office_x2"));
  const std::int64_t rows = row_count(rooms);
  const array<compiled_gpu, std::int32_t> coords(rooms);
  const auto features = random_array<compiled_gpu, float16>(6 * rows);
  return measure_network(unet_for(rooms), {.rows = rows, .coords = coords, .features = features}, kind);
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
  for (const variant kind : {variant{"f16", ""},
                             {"f16", "/one_stream", precision::full, 0},
                             {"i8", "", precision::int8},
                             {"f8", "", precision::fp8}}) {
    const std::string start = std::string("sparse_network/") + kind.type;
    add<compiled_gpu>(start + "/backbone/lidar_merged" + kind.suffix, [=] { return measure_backbone(kind); });
    add<compiled_gpu>(start + "/unet/office_x2" + kind.suffix, [=] { return measure_unet(kind); });
  }
}

}  // namespace kernels::support
