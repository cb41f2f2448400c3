#include <kernels/neighbor_map.cuh>
#include <support/calls/define.cuh>
#include <support/calls/neighbor_map.hpp>

namespace kernels::support {

template struct gpu_entry<neighbor_map_args>;
template struct gpu_entry<coordinate_table_args>;
template struct gpu_entry<coordinate_lookup_args>;

}  // namespace kernels::support
