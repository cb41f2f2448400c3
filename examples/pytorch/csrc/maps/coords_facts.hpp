// What is known of coordinates that this package made.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "map_facts.hpp"

namespace kernels_torch {

/// A submanifold map in which repeats share their neighbours.
struct held_map {
  at::Tensor neighbors;  ///< absent on the GPU if `facts` has a plan, which is then all that a convolution reads
  std::int64_t taps;
  map_facts facts;
};

/// Held coordinates are a copy that nobody edits. They keep their submanifold maps, and since those can always be built
/// from them again, autograd saves the coordinates and not the maps.
class held_facts {
 public:
  held_facts(at::Device device, bool distinct) : queue_(device), distinct_(distinct) {}

  [[nodiscard]] bool keeps_maps(at::Device device) const { return queue_ == work_queue(device); }

  [[nodiscard]] bool is_distinct() const {
    const std::scoped_lock lock(kept_->mutex);
    const auto says_none = [](const auto& entry) { return entry.second->facts.repeated_rows.says_none(); };
    return distinct_ || std::ranges::any_of(kept_->maps, says_none);
  }

  template <class Build>
  [[nodiscard]] std::shared_ptr<const held_map> map(at::IntArrayRef window, bool planned, const Build& build) const {
    const std::scoped_lock lock(kept_->mutex);
    const std::pair key(window.vec(), planned);
    const auto found = kept_->maps.find(key);
    return found != kept_->maps.end() ? found->second : kept_->maps.emplace(key, build()).first->second;
  }

 private:
  struct kept {
    std::recursive_mutex mutex;  ///< building a map asks is_distinct
    std::map<std::pair<std::vector<std::int64_t>, bool>, std::shared_ptr<const held_map>> maps;
  };

  work_queue queue_;
  bool distinct_;
  std::shared_ptr<kept> kept_ = std::make_shared<kept>();
};

/// Whether no coordinate repeats. That is known only of held ones: others may be edited where PyTorch does not count
/// it.
inline bool is_distinct(const at::Tensor& coords) {
  const auto* held = facts_of<held_facts>(coords);
  return held != nullptr && held->is_distinct();
}

}  // namespace kernels_torch
