// How the groups of a convolution are bundled. Plain host code.
#pragma once

#include <algorithm>
#include <cstdint>

namespace kernels::detail::sparse_conv {

/// A bundle is some neighbouring groups, which run as one ordinary layer on column slices. Its weights are theirs along
/// the diagonal, and zeros.
struct bundling {
  int bundles, groups;  ///< `groups` in each
  int group_ins, group_outs;
  int taps;

  template <class Args>
  bundling(const Args& args, std::int64_t count)
      : bundles(static_cast<int>(count)),
        groups(static_cast<int>(args.groups / count)),
        group_ins(static_cast<int>(args.layer.in_channels / args.groups)),
        group_outs(static_cast<int>(args.layer.out_channels / args.groups)),
        taps(static_cast<int>(args.layer.taps)) {}

  [[nodiscard]] std::int64_t ins() const { return groups * group_ins; }
  [[nodiscard]] std::int64_t outs() const { return groups * group_outs; }
  [[nodiscard]] std::int64_t weights() const { return outs() * taps * ins(); }

  /// A layer narrower than this is bound by its gather, so zeros cost nothing; one with less work, by its launch.
  [[nodiscard]] bool pays(std::int64_t rows) const {
    constexpr std::int64_t least_width = 128, least_products = std::int64_t{1} << 31;
    return bundles == 1 || (std::min(ins(), outs()) >= least_width && rows >= least_products / weights());
  }
};

/// Calls use(bundling) for each that pays, from the fewest bundles to the most, which is the best. A call without its
/// plans has one bundle, since each would build them again.
template <class Args, class Use>
void for_each_bundling(const Args& args, bool has_plans, Use use) {
  for (std::int64_t count = 1; count <= (has_plans ? std::int64_t{args.groups} : 1); ++count) {
    if (args.groups % count != 0) continue;
    const bundling each(args, count);
    if (!each.pays(args.layer.out_rows)) return;
    use(each);
  }
}

template <class Args>
bundling best_bundling(const Args& args, bool has_plans) {
  bundling best(args, 1);
  for_each_bundling(args, has_plans, [&](const bundling& each) { best = each; });
  return best;
}

}  // namespace kernels::detail::sparse_conv
