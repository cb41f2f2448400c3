#include <numeric>

#include <support/compare.hpp>
#include <support/segments.hpp>

namespace kernels::support {
namespace {

/// Of a call and of its gradient.
struct both_ways {
  std::vector<double> output, d_input;
};

template <class T>
struct moved_features {
  int in_rows, out_rows, channels;
  std::vector<T> input, d_output;
  int padding = 0, misalign = 0;
  std::optional<int> in_count = {}, out_count = {};

  /// Calls make(input, output, d_output, d_input, their stride).
  template <class Executor, class Make>
  both_ways run(harness<Executor>& on, Make make) const {
    const std::int64_t stride = channels + padding;
    const auto output = on.template output<T>(out_rows * stride, misalign);
    const auto d_input = on.template output<T>(in_rows * stride, misalign);
    make(on.input(padded(input, channels, padding), misalign).data(), output.data(),
         on.input(padded(d_output, channels, padding), misalign).data(), d_input.data(), stride);
    const auto rows_of = [&](const array<Executor, T>& matrix, std::int64_t rows) {
      return doubles(written_part(unpadded(matrix.read(), channels, padding), rows * channels));
    };
    return {rows_of(output, out_count.value_or(out_rows)), rows_of(d_input, in_count.value_or(in_rows))};
  }
};

template <class T>
moved_features<T> random_features(random_source& random, int in_rows, int out_rows) {
  const int width = random.one_of({1, 5, 8, 36});
  return {in_rows,
          out_rows,
          width,
          random.normal<T>(std::int64_t{in_rows} * width),
          random.normal<T>(std::int64_t{out_rows} * width),
          random.one_of({0, 0, 3}),
          random.one_of({0, 0, 1}),
          random.chance(0.3) ? std::optional(random.between(0, in_rows)) : std::nullopt};
}

template <class Executor, class T>
both_ways reduced(const moved_features<T>& host, const std::vector<std::int32_t>& segment_of, reduction kind) {
  harness<Executor> on;
  const row_segments segments = listed(on, segment_of, host.out_rows, host.in_count);
  std::int32_t* chosen = on.template output<std::int32_t>(kind == reduction::max ? host.out_rows * host.channels : 0);
  return host.run(on, [&](const T* input, T* output, const T* d_output, T* d_input, std::int64_t stride) {
    reduce_segments_args<T> forward = {.segments = segments,
                                       .channels = host.channels,
                                       .kind = kind,
                                       .input = input,
                                       .output = output,
                                       .chosen_rows = chosen};
    spread_segments_args<T> backward = {.segments = segments,
                                        .channels = host.channels,
                                        .kind = kind,
                                        .input = d_output,
                                        .output = d_input,
                                        .chosen_rows = chosen};
    forward.input_stride = forward.output_stride = backward.input_stride = backward.output_stride = stride;
    on.run(forward);
    on.run(backward);
  });
}

template <class Executor, class T>
both_ways gathered_rows(const moved_features<T>& host, int taps, const std::vector<std::int32_t>& neighbors,
                        const std::vector<compute_t<T>>& weights) {
  harness<Executor> on;
  const auto with_map = [&]<class Args>(Args args) {
    args.in_rows = host.in_rows;
    args.out_rows = host.out_rows;
    args.channels = host.channels;
    args.taps = taps;
    args.neighbors = on.input(neighbors);
    args.weights = on.input(weights);
    args.in_count = on.count(host.in_count);
    args.out_count = on.count(host.out_count);
    on.run(args);
  };
  return host.run(on, [&](const T* input, T* output, const T* d_output, T* d_input, std::int64_t stride) {
    with_map(gather_rows_args<T>{.input = input, .output = output, .input_stride = stride, .output_stride = stride});
    with_map(gather_rows_backward_args<T>{
        .d_output = d_output, .d_input = d_input, .d_output_stride = stride, .d_input_stride = stride});
  });
}

/// `size` is that of a typical sum. The reference adds its terms in turn, so in double its own error counts too.
template <class T>
void require_same_both_ways(const both_ways& found, const both_ways& expected, double size) {
  const double sums = 8 * epsilon<compute_t<T>> * size + epsilon<double> * size * size;
  require_close(found.output, expected.output, epsilon<T>, sums + 1e-7 * (sizeof(T) == 2 ? 1 : 0));
  require_close(found.d_input, expected.d_input, epsilon<T>, sums + 1e-7 * (sizeof(T) == 2 ? 1 : 0));
}

}  // namespace

TEMPLATE_TEST_CASE("segments list their rows in order", "[neighbor_map]", cpu_reference, compiled_gpu) {
  harness<TestType> on;
  const auto members = on.template output<std::int32_t>(7), starts = on.template output<std::int32_t>(5);
  const list_segments_args args = {.rows = 7,
                                   .segments = 4,
                                   .segment_of = on.input(std::vector{2, -1, 0, 2, 4, 0, 1}),
                                   .members = members,
                                   .starts = starts,
                                   .row_count = on.count(6)};
  on.run(args);
  CHECK(written_part(members.read(), 6) == std::vector{2, 5, 0, 3, no_neighbor, no_neighbor});
  CHECK(starts.read() == std::vector{0, 2, 2, 4, 4});
  const auto refuses = on.refusals_of(args);
  refuses("segments", [](auto& own) { own.segments = -1; });
  refuses("starts", [](auto& own) { own.starts = own.members; });
}

TEMPLATE_TEST_CASE("a segment's sum, average and maximum, and their gradients", "[sparse_conv]", cpu_reference,
                   compiled_gpu) {
  require_executor<TestType>();
  const moved_features<float> host = {5, 3, 1, {-3, 9, -1, 4, -1}, {6, 7, 8}};
  const std::vector segment_of = {2, -1, 2, 0, 2};
  const auto check = [&](reduction kind, const both_ways& expected) {
    require_same_both_ways<float>(reduced<TestType>(host, segment_of, kind), expected, 0);
  };
  check(reduction::sum, {{4, 0, -5}, {8, 0, 8, 6, 8}});
  check(reduction::average, {{4, 0, -5 / 3.0}, {8 / 3.0, 0, 8 / 3.0, 6, 8 / 3.0}});
  check(reduction::max, {{4, 0, -1}, {0, 0, 8, 6, 0}});
}

TEMPLATE_TEST_CASE("gathering weighs the rows that exist, and many may read one", "[sparse_conv]", cpu_reference,
                   compiled_gpu) {
  require_executor<TestType>();
  const moved_features<float> host = {3, 3, 1, {1, 10, 100}, {1, 2, 4}};
  const std::vector neighbors = {0, 1, 1, 1, -1, 3};
  const float not_read = std::numeric_limits<float>::infinity();
  require_same_both_ways<float>(gathered_rows<TestType>(host, 2, neighbors, {2, 3, 0.5F, 1, not_read, not_read}),
                                {{32, 15, 0}, {2, 6, 0}}, 0);
  require_same_both_ways<float>(gathered_rows<TestType>(host, 2, neighbors, {}), {{11, 20, 0}, {1, 5, 0}}, 0);
}

TEMPLATE_TEST_CASE("random segments and gatherings match the reference, with the same bits on each run",
                   "[sparse_conv]", float16, bfloat16, float, double) {
  require_gpu();
  for (int seed = 0; seed < 24; ++seed) {
    CAPTURE(seed);
    random_source random(seed);
    const int many = random.one_of({0, 1, 300, 7000}), few = random.one_of({0, 2, 5, 600});
    const auto fine = random_features<TestType>(random, many, few);
    const auto segment_of = random_segments(random, many, few);
    const auto kind = static_cast<reduction>(seed % 3);
    const both_ways found = reduced<compiled_gpu>(fine, segment_of, kind);
    require_same_both_ways<TestType>(found, reduced<cpu_reference>(fine, segment_of, kind), std::sqrt(many));
    CHECK(found.output == reduced<compiled_gpu>(fine, segment_of, kind).output);

    auto coarse = random_features<TestType>(random, few, many);
    if (random.chance(0.3)) coarse.out_count = random.between(0, many);
    const int taps = random.one_of({1, 3, 8});
    const auto neighbors = random_segments(random, many * taps, few);
    const auto weights = random.normal<compute_t<TestType>>(seed % 2 == 0 ? many * taps : 0);
    const both_ways read = gathered_rows<compiled_gpu>(coarse, taps, neighbors, weights);
    require_same_both_ways<TestType>(read, gathered_rows<cpu_reference>(coarse, taps, neighbors, weights),
                                     (std::sqrt(many) + 1) * taps);  // a row's taps can repeat its term
    CHECK(read.d_input == gathered_rows<compiled_gpu>(coarse, taps, neighbors, weights).d_input);
  }
}

TEST_CASE("a gathering's gradient sorts over a million entries", "[sparse_conv][long]") {
  require_gpu();
  random_source random(1);
  constexpr int points = 150'000, voxels = 300'000;
  const moved_features<float> host = {voxels, points, 1, random.normal<float>(voxels), random.normal<float>(points)};
  const auto neighbors = random_segments(random, 8 * points, voxels);
  require_same_both_ways<float>(gathered_rows<compiled_gpu>(host, 8, neighbors, {}),
                                gathered_rows<cpu_reference>(host, 8, neighbors, {}), 8);
}

TEMPLATE_TEST_CASE("the calls on segments refuse bad arguments", "[sparse_conv]", cpu_reference, compiled_gpu) {
  harness<TestType> on;
  const auto rows = on.template output<float>(6), pooled = on.template output<float>(4);
  const reduce_segments_args<float> good = {
      .segments = listed(on, {0, 1, 0}, 2), .channels = 2, .input = rows, .output = pooled};
  const auto refuses = on.refusals_of(good);
  refuses("segments.starts", [](auto& args) { args.segments.starts = nullptr; });
  refuses("kind", [](auto& args) { args.kind = static_cast<reduction>(3); });
  refuses("output", [&](auto& args) { args.output = rows; });
  on.refuses(
      spread_segments_args<float>{
          .segments = good.segments, .channels = 2, .kind = reduction::max, .input = pooled, .output = rows},
      "chosen_rows");
  on.refuses(gather_rows_args<float>{.in_rows = 2, .out_rows = 3, .channels = 2, .input = pooled, .output = rows},
             "neighbors");
  on.refuses(gather_rows_backward_args<float>{.in_rows = 2, .out_rows = 1 << 30, .channels = 2, .taps = 8}, "out_rows");
}

}  // namespace kernels::support
