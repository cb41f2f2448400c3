// The whole networks of bench_sparse_network, and the scenes that its files share.
#pragma once

#include <kernels/sparse_network/builder.hpp>
#include <support/voxels.hpp>

namespace kernels::support {

void register_whole_networks();
void register_network_training();

/// A batch of offices, each with its axes rotated once more and one cell further out. Rows are shuffled, as by a data
/// loader.
coordinates offices(int count);

network_builder unet_for(const coordinates& rooms);

}  // namespace kernels::support
