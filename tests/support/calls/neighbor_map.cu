#include <kernels/neighbor_map.cuh>
#include <support/calls/define.cuh>
#include <support/calls/neighbor_map.hpp>

namespace kernels::support {

template struct gpu_entry<neighbor_map_args>;
template struct gpu_entry<coordinate_table_args>;
template struct gpu_entry<coordinate_lookup_args>;
template struct gpu_entry<strided_map_args>;
template struct gpu_entry<map_onto_args>;
template struct gpu_entry<transpose_map_args>;
template struct gpu_entry<subdivide_args>;
template struct gpu_entry<voxelize_args<float16>>;
template struct gpu_entry<voxelize_args<float>>;
template struct gpu_entry<voxelize_args<double>>;

}  // namespace kernels::support
