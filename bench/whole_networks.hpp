#pragma once

namespace kernels::support {

/// For bench_sparse_network.
void register_whole_networks();

}  // namespace kernels::support
