// neighbor_map/VOXELS[/VARIANT], map_and_plan/VOXELS[/unsorted], strided_map_and_plan/VOXELS/WINDOW, voxelize/POINTS
// and subdivide_voxels/VOXELS. The bytes are those of the inputs and outputs.
#include <sstream>

#include <support/random.hpp>
#include <support/scene.hpp>

namespace kernels::support {
namespace {

template <class Executor = compiled_gpu>
void add_map(const std::string& voxels, const std::string& variant = "", int kernel = 3, int dilation = 1) {
  add<Executor>("neighbor_map/" + voxels + variant, [=] {
    const scene<Executor> set(voxels, kernel, dilation);
    return measurement{.seconds = seconds_per_call(is_gpu<Executor>, set.build_map), .bytes = set.map_bytes()};
  });
}

void add_map_and_plan(const std::string& voxels, planning kind = planning::sorted) {
  const char* variant = kind == planning::unsorted ? "/unsorted" : kind == planning::with_halos ? "/halos" : "";
  add<compiled_gpu>("map_and_plan/" + voxels + variant, [=] {
    const scene<compiled_gpu> set(voxels, 3, 1, kind);
    const auto both = [&] {
      set.build_map();
      set.build_plan();
    };
    return measurement{.seconds = seconds_per_call(true, both), .bytes = set.map_bytes()};
  });
}

template <class Executor = compiled_gpu>
void add_strided(const std::string& voxels, integer batches, size3 grid, int kernel, int padding) {
  std::ostringstream name;
  name << "strided_map_and_plan/" << voxels << "/k" << kernel << "s2p" << padding
       << (batches == integer::unset ? "/no_grid" : "");
  add<Executor>(name.str(), [=] {
    const strided_scene<Executor> set(voxels, batches, grid, kernel, padding);
    const double seconds = seconds_per_call(is_gpu<Executor>, [&] {
      set.build_map();
      set.build_plan();
    });
    const double words = 4 * static_cast<double>(set.rows) + set.outputs() * static_cast<double>(4 + set.taps);
    return measurement{.seconds = seconds, .bytes = 4 * words};
  });
}

/// Two million points, spread evenly but for a share at the origin, as a sensor's empty returns are.
std::vector<float> generated_points(int channels, double at_origin) {
  random_source random(1);
  std::vector<float> points(std::size_t{2'000'000} * channels);
  for (std::size_t i = 0; i < points.size(); i += channels) {
    if (random.chance(at_origin)) continue;
    for (int axis = 0; axis < 3; ++axis)
      points[i + axis] = static_cast<float>(random.between(-2000, 2000)) / (axis < 2 ? 40.0F : 700.0F);
  }
  return points;
}

measurement measure_voxelize(const std::vector<float>& values, std::size_t channels) {
  const array<compiled_gpu, float> points(values);
  const std::size_t rows = points.size() / channels;
  const array<compiled_gpu, std::int32_t> coords(4 * rows);
  const array<compiled_gpu, float16> features(channels * rows);
  const array<compiled_gpu, produced_rows> produced(1);
  const double seconds =
      seconds_per_call(true, prepare<compiled_gpu>(voxelize_args<float16>{.rows = rows,
                                                                          .channels = channels,
                                                                          .points = points,
                                                                          .position = {2, 1, 0},
                                                                          .origin = {-5, -54, -54},
                                                                          .cell_size = {0.2F, 0.075F, 0.075F},
                                                                          .grid = {40, 1440, 1440},
                                                                          .out_capacity = rows,
                                                                          .out_coords = coords,
                                                                          .features = features,
                                                                          .produced = produced}));
  return {.seconds = seconds,
          .bytes = static_cast<double>(4 * points.size() + (16 + 2 * channels) * produced.read()[0].count)};
}

/// Half of every voxel's children.
measurement measure_subdivide() {
  const array<compiled_gpu, std::int32_t> coords(required(voxel_set("spot_256")));
  const std::size_t rows = coords.size() / 4;
  const array<compiled_gpu, std::uint8_t> masks(std::vector<std::uint8_t>(rows, 0x5a));
  const array<compiled_gpu, std::int32_t> children(16 * rows), parents(4 * rows);
  const array<compiled_gpu, produced_rows> produced(1);
  const auto subdivide = prepare<compiled_gpu>(subdivide_args{.in_rows = rows,
                                                              .in_coords = coords,
                                                              .masks = masks,
                                                              .out_capacity = 4 * rows,
                                                              .out_coords = children,
                                                              .parents = parents,
                                                              .produced = produced});
  return {.seconds = seconds_per_call(true, subdivide), .bytes = (17 + 4 * 20) * static_cast<double>(rows)};
}

}  // namespace

void register_benchmarks() {
  for (const char* voxels : {"spot_64", "spot_256", "spot_512", "shell_512", "lidar_x6", "spot_256_shuffled",
                             "spot_512_shuffled", "shell_512_shuffled", "lidar_x6_shuffled"}) {
    add_map(voxels);
    add_map_and_plan(voxels);
  }
  add_map_and_plan("spot_64", planning::unsorted);
  add_map_and_plan("lidar_x6", planning::unsorted);
  add_map_and_plan("office_x16");
  for (const char* voxels : {"lidar_x6", "spot_256", "spot_512", "office_x16"})
    add_map_and_plan(voxels, planning::with_halos);
  add_map("office", "/5x5x5", 5);
  add_map("lidar_x6", "/5x5x5", 5);
  add_map("lidar_x6", "/7x7x7", 7);
  add_map("lidar_x6", "/9x9x9", 9);
  add_map("spot_256", "/dilation_2", 3, 2);
  add_map("spot_256", "/dilation_3", 3, 3);

  // Sets of 1M and of 10M rows.
  for (const char* voxels : {"shell_1600", "copies_1000000", "copies_10000000", "lattice_100", "lattice_216",
                             "scattered_1000000", "scattered_10000000"}) {
    add_map(voxels);
    add_map_and_plan(voxels);
  }
  // Sets that are awkward for a hash table, beside a random one of their size.
  for (const char* voxels : {"scattered_97336", "colliding_46", "lattice_46_2", "lattice_46_8", "lattice_46_16",
                             "lattice_46_18", "lattice_46_25"})
    add_map(voxels);
  add_map<cpu_reference>("shell_64");

  add_strided("lidar_x6", 6, {41, 1440, 1440}, 3, 1);
  add_strided("lidar_x6_shuffled", 6, {41, 1440, 1440}, 3, 1);
  add_strided("spot_256", 1, {256, 256, 256}, 2, 0);
  add_strided("shell_512", 1, {512, 512, 512}, 3, 1);
  add_strided("lidar_x6", {}, {}, 3, 1);
  add_strided("spot_256", {}, {}, 2, 0);
  add_strided("shell_512", {}, {}, 3, 1);
  add_strided<cpu_reference>("shell_64", 1, {64, 64, 64}, 3, 1);
  for (const std::string points : {"lidar_sweep", "lidar_merged"}) {
    add<compiled_gpu>("voxelize/" + points, [=] { return measure_voxelize(required(point_set(points)), 4); });
  }
  for (const int channels : {4, 64}) {
    for (const int percent : {0, 30, 100}) {
      add<compiled_gpu>("voxelize/2Mx" + std::to_string(channels) + "/" + std::to_string(percent) + "pct_at_origin",
                        [=] { return measure_voxelize(generated_points(channels, percent / 100.0), channels); });
    }
  }
  add<compiled_gpu>("subdivide_voxels/spot_256", measure_subdivide);
}

}  // namespace kernels::support
