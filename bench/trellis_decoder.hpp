// The 35 convolutions of TRELLIS.2's decoder, with their maps and plans.
#pragma once

#include <deque>
#include <functional>
#include <tuple>
#include <vector>

#include <support/scene.hpp>

namespace kernels::support {

struct decoder_stage {
  const scene<compiled_gpu>& set;
  int channels, layers;
  double taps_per_row;
};

/// add_layers(a stage, the calls) adds that stage's. Each layer has weights of its own, and reads the last one's
/// output.
template <class AddLayers>
measurement measure_decoder(AddLayers add_layers) {
  std::deque<scene<compiled_gpu>> scenes;
  std::vector<std::function<void()>> calls;
  double flops = 0;
  for (const auto& [voxels, channels, layers] :
       {std::tuple{"spot_64", 1024, 4}, {"spot_128", 512, 17}, {"spot_256", 256, 9}, {"spot_512", 128, 5}}) {
    const scene<compiled_gpu>& set = scenes.emplace_back(voxels);
    calls.insert(calls.end(), {set.build_map, set.build_plan});
    set.build_map();
    const double pairs = set.pairs();
    add_layers(decoder_stage{set, channels, layers, pairs / static_cast<double>(set.rows)}, calls);
    flops += 2 * pairs * channels * channels * layers;
  }
  const auto decode = [&] {
    for (const auto& next : calls) next();
  };
  return {.seconds = seconds_per_call(true, decode), .flops = flops};
}

}  // namespace kernels::support
