// neighbor_map/VOXELS[/VARIANT] and map_and_plan/VOXELS[/unsorted]. The bytes are the coordinates and the map.
#include <support/scene.hpp>

namespace kernels::support {
namespace {

template <class Executor = gpu>
void add_map(const std::string& voxels, const std::string& variant = "", int kernel = 3, int dilation = 1) {
  add<Executor>("neighbor_map/" + voxels + variant, [=] {
    const scene<Executor> set(voxels, kernel, dilation);
    return measurement{.seconds = seconds_per_call(is_gpu<Executor>, set.build_map), .bytes = set.map_bytes()};
  });
}

void add_map_and_plan(const std::string& voxels, bool sort_rows = true) {
  add<gpu>("map_and_plan/" + voxels + (sort_rows ? "" : "/unsorted"), [=] {
    const scene<gpu> set(voxels, 3, 1, sort_rows);
    const auto both = [&] {
      set.build_map();
      set.build_plan();
    };
    return measurement{.seconds = seconds_per_call(true, both), .bytes = set.map_bytes()};
  });
}

}  // namespace

void register_benchmarks() {
  for (const char* voxels : {"spot_64", "spot_256", "spot_512", "shell_512", "lidar_x6", "spot_256_shuffled",
                             "spot_512_shuffled", "shell_512_shuffled", "lidar_x6_shuffled"}) {
    add_map(voxels);
    add_map_and_plan(voxels);
  }
  add_map_and_plan("spot_64", false);
  add_map_and_plan("lidar_x6", false);
  add_map("office", "/5x5x5", 5);
  add_map("spot_256", "/dilation_2", 3, 2);
  add_map("spot_256", "/dilation_3", 3, 3);

  // Sets of 1M and of 10M rows.
  for (const char* voxels : {"shell_1600", "copies_1000000", "copies_10000000", "lattice_100", "lattice_216",
                             "scattered_1000000", "scattered_10000000"}) {
    add_map(voxels);
    add_map_and_plan(voxels);
  }
  add_map<cpu_reference>("shell_64");
}

}  // namespace kernels::support
