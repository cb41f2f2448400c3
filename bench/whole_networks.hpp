// The whole networks of bench_sparse_network, and the scenes that its files share.
#pragma once

#include <kernels/sparse_network/builder.hpp>
#include <support/voxels.hpp>

namespace kernels::support {

void register_whole_networks();
void register_network_training();

network_builder unet_for(const coordinates& rooms);

}  // namespace kernels::support
