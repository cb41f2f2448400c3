#include <sparse_conv/forward/layer.hpp>

namespace kernels::support {
namespace {

template <class T>
struct round_trip {
  std::vector<T> dense, gathered;
};

/// `args` gives the tensor's shape and layout.
template <class Executor, class T>
round_trip<T> scatter_and_gather(const coordinates& coords, const std::vector<T>& features,
                                 sparse_to_dense_args<T> args, std::optional<int> count = {}, int padding = 0) {
  harness<Executor> on;
  const auto dense =
      on.template output<T>(args.batches * args.grid.x * args.grid.y * args.grid.z * args.channels, padding);
  args.rows = row_count(coords);
  args.coords = on.input(coords);
  args.features = on.input(padded(features, args.channels, padding));
  args.dense = dense;
  args.features_stride = args.channels + padding;
  args.row_count = on.count(count);
  on.run(args);
  const auto gathered = on.template output<T>(args.rows * args.features_stride);
  on.run(dense_to_sparse_args<T>{.rows = args.rows,
                                 .channels = args.channels,
                                 .batches = args.batches,
                                 .grid = args.grid,
                                 .coords = args.coords,
                                 .dense = dense,
                                 .features = gathered,
                                 .layout = args.layout,
                                 .features_stride = args.features_stride,
                                 .row_count = args.row_count,
                                 .axis_order = args.axis_order});
  return {dense.read(),
          written_part(unpadded(gathered.read(), args.channels, padding), count.value_or(args.rows) * args.channels)};
}

}  // namespace

TEMPLATE_TEST_CASE("a dense tensor has the lowest row of each cell, and zeros", "[sparse_conv]", cpu_reference,
                   compiled_gpu) {
  using values = std::vector<float>;
  const coordinates coords = {1, 0, 0, 1, 0, 1, 0, 0, 1, 0, 0, 1, 0, 2, 0, 0};
  const values features = {1, 2, 3, 4, 5, 6, 7, 8};
  sparse_to_dense_args<float> args = {.channels = 2, .batches = 2, .grid = {2, 1, 2}};
  const auto planes = scatter_and_gather<TestType>(coords, features, args);
  CHECK(planes.dense == values{0, 0, 3, 0, 0, 0, 4, 0, 0, 1, 0, 0, 0, 2, 0, 0});
  CHECK(planes.gathered == values{1, 2, 3, 4, 1, 2, 0, 0});
  args.layout = dense_layout::channels_last;
  const auto cells = scatter_and_gather<TestType>(coords, features, args);
  CHECK(cells.dense == values{0, 0, 0, 0, 3, 4, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0});
  CHECK(cells.gathered == planes.gathered);
  CHECK(scatter_and_gather<TestType>({}, values{}, args).dense == values(16));
  CHECK(scatter_and_gather<TestType>(coords, features, args, 0).dense == values(16));
  args.axis_order = size3{2, 0, 1};
  const auto turned = scatter_and_gather<TestType>(coords, features, args);
  CHECK(turned.dense == values{0, 0, 3, 4, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 0, 0});
  CHECK(turned.gathered == planes.gathered);
}

TEMPLATE_TEST_CASE("random dense copies match the reference", "[sparse_conv][long]", float16, float, double) {
  require_gpu();
  random_source random(1);
  for (int trial = 0; trial < 12; ++trial) {
    const sparse_to_dense_args<TestType> args = {
        .channels = random.one_of({1, 5, 8, 40, 67}),
        .batches = 2,
        .grid = {random.between(1, 9), random.between(1, 9), random.between(1, 9)},
        .layout = static_cast<dense_layout>(trial % 2),
        .axis_order = random.one_of({size3{0, 1, 2}, size3{2, 0, 1}, size3{1, 2, 0}, size3{0, 2, 1}})};
    const coordinates coords = voxels_in_grid(random, 400, 8);
    const auto features = random.normal<TestType>(400 * args.channels);
    const int count = random.between(0, 400);
    const auto actual = scatter_and_gather<compiled_gpu>(coords, features, args, count, trial % 3);
    const auto expected = scatter_and_gather<cpu_reference>(coords, features, args, count);
    CHECK(same_bits(actual.dense, expected.dense));
    CHECK(same_bits(actual.gathered, expected.gathered));
  }
}

TEMPLATE_TEST_CASE("dense copies name a bad argument and write nothing", "[sparse_conv]", cpu_reference, compiled_gpu) {
  harness<TestType> on;
  const auto coords = on.input(along_x({0}));
  const auto features = on.template output<float>(2);
  const auto dense = on.template output<float>(4);
  const auto check_all = [&](const auto& refuses, const char* written) {
    refuses("rows", [](auto& args) { args.rows = integer(); });
    refuses("batches", [](auto& args) { args.batches = integer(); });
    refuses("grid", [](auto& args) { args.grid.z = -1; });
    refuses("dense", [](auto& args) { args.grid = size3{INT32_MAX, INT32_MAX, 2}; });
    refuses("layout", [](auto& args) { args.layout = detail::bit_cast<dense_layout>(2); });
    refuses("axis_order", [](auto& args) { args.axis_order.y = 0; });
    refuses("axis_order", [](auto& args) { args.axis_order.z = 3; });
    refuses("features_stride", [](auto& args) { args.features_stride = 1; });
    refuses("dense", [](auto& args) { args.dense = nullptr; });
    refuses(written, [&](auto& args) { args.features = dense; });
  };
  check_all(on.refusals_of(sparse_to_dense_args<float>{.rows = 1,
                                                       .channels = 2,
                                                       .batches = 1,
                                                       .grid = {2, 1, 1},
                                                       .coords = coords,
                                                       .features = features,
                                                       .dense = dense}),
            "dense");
  check_all(on.refusals_of(dense_to_sparse_args<float>{.rows = 1,
                                                       .channels = 2,
                                                       .batches = 1,
                                                       .grid = {2, 1, 1},
                                                       .coords = coords,
                                                       .dense = dense,
                                                       .features = features}),
            "features");
}

}  // namespace kernels::support
