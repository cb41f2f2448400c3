// Inputs that are awkward for a hash table or for an average take about as long as ordinary ones of their size.
#include <chrono>

#include <support/harness.hpp>
#include <support/random.hpp>

namespace kernels::support {
namespace {

/// The least of several tries. Reading `output` waits for the calls.
template <class Args, class Output>
double seconds_of(harness<compiled_gpu>& on, const Args& args, const Output& output) {
  const compiled_gpu executor = on.executor(args);
  double least = HUGE_VAL;
  for (int attempt = 0; attempt < 6; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < 5; ++call) throw_on_failure(kernels::run(executor, args));
    std::ignore = output.read(0, 1);
    least = std::min(least, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return least;
}

}  // namespace

TEST_CASE("no lattice of coordinates crowds the hash table", "[neighbor_map][large]") {
  constexpr int side = 46, rows = side * side * side;
  const auto seconds = [&](const auto& coordinate) {
    harness<compiled_gpu> on;
    std::vector<std::int32_t> coords(std::size_t{4} * rows);
    for (int i = 0; i < 4 * rows; ++i)
      coords[i] = coordinate(i / 4 % side, i / 4 / side % side, i / 4 / side / side, i % 4);
    const auto neighbors = on.output<std::int32_t>(std::int64_t{rows} * 27);
    return seconds_of(on, neighbor_map_args{.rows = rows, .coords = on.input(coords), .neighbors = neighbors},
                      neighbors);
  };
  require_gpu();
  random_source random(1);
  const double usual = seconds([&](int, int, int, int) { return random.between(0, 1 << 20); });

  // Steps of bricks under which a weighted sum of the coordinates, with the hash's own constants, does not change.
  constexpr int steps[3][4] = {{-209, 31, 1090, -748}, {-359, -1485, 1023, 763}, {-1946, 415, 439, 1494}};
  const auto colliding = [&](int a, int b, int c, int axis) {
    return (axis == 0 ? 1 : 4) * ((1 << 24) + a * steps[0][axis] + b * steps[1][axis] + c * steps[2][axis]);
  };
  CHECK(seconds(colliding) < 3 * usual);
  for (const int shift : {2, 8, 16, 18, 25}) {
    CAPTURE(shift);
    CHECK(seconds([&](int a, int b, int c, int axis) { return std::array{0, a, b, c}[axis] << shift; }) < 3 * usual);
  }
}

TEST_CASE("the time of voxelize follows the bytes", "[neighbor_map][large]") {
  require_gpu(4);
  constexpr int rows = 2'000'000;
  const auto seconds = [&](int channels, double at_origin) {
    harness<compiled_gpu> on;
    random_source random(1);
    std::vector<float> points(std::size_t{rows} * channels);
    for (std::size_t i = 0; i < points.size(); i += channels) {
      if (random.chance(at_origin)) continue;
      for (int axis = 0; axis < 3; ++axis) points[i + axis] = static_cast<float>(random.between(0, 399));
    }
    const auto produced = on.output<produced_rows>(1);
    return seconds_of(on,
                      voxelize_args<float16>{.rows = rows,
                                             .channels = channels,
                                             .points = on.input(points),
                                             .cell_size = {1, 1, 1},
                                             .grid = {400, 400, 400},
                                             .out_capacity = rows,
                                             .out_coords = on.output<std::int32_t>(std::int64_t{rows} * 4),
                                             .features = on.output<float16>(std::ssize(points)),
                                             .produced = produced},
                      produced);
  };
  const double usual = seconds(4, 0);
  CHECK(seconds(4, 0.3) < 1.5 * usual);
  CHECK(seconds(4, 1) < 1.5 * usual);
  CHECK(seconds(64, 0) < 5 * usual);
  CHECK(seconds(64, 1) < 5 * usual);
}

}  // namespace kernels::support
