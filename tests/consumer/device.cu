#include <kernels/kernels.cuh>

kernels::status build_map(const kernels::gpu& executor, const kernels::neighbor_map_args& args) {
  return kernels::build_neighbor_map(executor, args);
}
