// The calls in 8 bits. The reference is anchored by known results, and by the ordinary layer.
#include <catch2/generators/catch_generators.hpp>

#include <kernels/sparse_conv/detail/forward/tuning.hpp>
#include <kernels/sparse_conv/detail/quantized/devices.hpp>
#include <sparse_conv/forward/layer.hpp>
#include <support/known_devices.hpp>

namespace kernels::support {
namespace {

constexpr tensor_type int8 = tensor_type::int8, e4m3 = tensor_type::float8_e4m3, absent = tensor_type::other;

void require_codes(tensor_type type) {
  require_gpu();
  if (!(type == int8 ? this_gpu().has_mma : this_gpu().has_e4m3)) skip("no such codes: older than sm_80 or sm_89");
}

/// The values of a matrix in its type, which it holds as bytes.
struct typed_matrix {
  tensor_type type = absent;
  std::vector<std::byte> bytes = {};

  typed_matrix() = default;
  typed_matrix(tensor_type own, const std::vector<double>& values) : type(own), bytes(values.size() * width()) {
    for (std::int64_t i = 0; i < std::ssize(values); ++i)
      detail::sparse_conv::store_saturating({bytes.data(), type}, i, values[i]);
  }

  [[nodiscard]] int width() const { return detail::is_code_type(type) ? 1 : type == tensor_type::float32 ? 4 : 2; }
  [[nodiscard]] std::vector<double> values() const {
    return detail::sparse_conv::values_of({bytes.data(), type}, {.cols = std::ssize(bytes) / width()});
  }
};

struct coded_layer {
  layer<double> shape;  ///< for its sizes, map, plan, activation and layout
  typed_matrix input, weight, residual = {};
  std::vector<float> scale = {}, shift = {}, residual_scale = {}, code_factor = {};
  tensor_type output = tensor_type::float32;
  bool codes = false;
  std::optional<std::int32_t> count = {};
};

struct coded_results {
  std::vector<double> output, codes;
  std::int32_t not_finite = 0;
};

template <class Executor>
struct loaded_codes {
  static constexpr std::byte unwritten{0xff};
  harness<Executor> on;
  const coded_layer& host;
  array<Executor, std::byte> output, codes;
  array<Executor, std::int32_t> flag = on.input(std::vector{0});
  sparse_conv_plan plan;
  sparse_conv_kernel launched;
  quantized_conv_args args;

  explicit loaded_codes(const coded_layer& given) : host(given) {
    const layer<double>& own = host.shape;
    const std::int64_t rows = own.out_rows(), stride = own.out_channels + own.padding;
    const auto upload = [&](const typed_matrix& matrix, std::int64_t columns, int padding) {
      const int width = matrix.width();
      return typed_pointer<const void>(
          on.input(padded(matrix.bytes, columns * width, padding * width), own.misalign * width).data(), matrix.type);
    };
    const auto blank = [&](tensor_type type) {
      const int width = typed_matrix(type, {}).width();
      const std::vector bytes(rows * own.out_channels * width, unwritten);
      return on.input(padded(bytes, own.out_channels * width, own.padding * width), own.misalign * width);
    };
    if (host.output != absent) output = blank(host.output);
    if (host.codes) codes = blank(host.weight.type);
    args = quantized_conv_args{.in_rows = own.in_rows,
                               .out_rows = rows,
                               .in_channels = own.in_channels,
                               .out_channels = own.out_channels,
                               .taps = own.taps,
                               .input = upload(host.input, own.in_channels, own.padding),
                               .weight = upload(host.weight, own.in_channels, 0),
                               .neighbors = on.input(own.neighbors),
                               .scale = on.input(host.scale, own.misalign),
                               .shift = on.input(host.shift, own.misalign),
                               .residual = upload(host.residual, own.out_channels, own.padding),
                               .residual_scale = on.input(host.residual_scale, own.misalign),
                               .activation = own.activation,
                               .leaky_slope = 0.25,
                               .output = {output.data(), host.output},
                               .codes = {codes.data(), host.weight.type},
                               .code_factor = on.input(host.code_factor, own.misalign),
                               .input_stride = own.in_channels + own.padding,
                               .residual_stride = stride,
                               .output_stride = stride,
                               .codes_stride = stride,
                               .force = own.force,
                               .launched = &launched,
                               .out_count = on.count(host.count),
                               .not_finite = flag};
    if (own.plan == planning::none) return;
    build_plan(
        on, {.rows = rows, .taps = own.taps, .neighbors = args.neighbors, .plan = &plan, .row_count = args.out_count},
        own.plan, own.coords);
    args.plan = &plan;
  }

  coded_results run() {
    on.run(args);
    if (is_gpu<Executor> && args.force.path != sparse_conv_path::automatic) REQUIRE(launched.path == args.force.path);
    const auto read = [&](const array<Executor, std::byte>& written, tensor_type type) {
      typed_matrix found(type, {});
      const std::int64_t length = args.out_channels * found.width();
      found.bytes = unpadded(written.read(), length, host.shape.padding * found.width());
      const auto end = found.bytes.begin() + std::min(host.count.value_or(INT32_MAX) * length, std::ssize(found.bytes));
      REQUIRE(std::count(end, found.bytes.end(), unwritten) == found.bytes.end() - end);
      found.bytes.erase(end, found.bytes.end());
      return found.values();
    };
    return {read(output, host.output), read(codes, host.weight.type), flag.read()[0]};
  }
};

/// Its codes fill their range, and its results are about 1.
coded_layer random_codes(random_source& random, tensor_type type, const layer<double>& shape) {
  constexpr double size = 40;
  const auto enlarged = [&](std::vector<double> values, double factor) {
    for (double& value : values) value *= factor;
    return typed_matrix(type, values);
  };
  const double depth = std::sqrt(shape.taps * shape.in_channels);
  coded_layer made = {shape, enlarged(shape.input, size), enlarged(shape.weight, size * depth)};
  made.scale = random.normal<float>(shape.out_channels, 1 / (size * size * depth));
  return made;
}

void add_random_epilogue(random_source& random, coded_layer& host) {
  const std::int64_t outs = host.shape.out_channels, count = host.shape.out_rows() * outs;
  const auto wide = [&] { return random.one_of({tensor_type::float16, tensor_type::bfloat16, tensor_type::float32}); };
  host.shift = random.normal<float>(random.chance(0.7) ? outs : 0);
  host.shape.activation = static_cast<activation>(random.between(0, 4));
  host.codes = random.chance(0.7);
  host.output = host.codes && random.chance(0.5) ? absent : wide();
  if (host.codes && random.chance(0.8)) host.code_factor = random.normal<float>(outs, 60);
  if (random.chance(0.4)) {
    host.residual = typed_matrix(host.weight.type, random.normal<double>(count, 3));
    host.residual_scale = random.normal<float>(random.chance(0.8) ? outs : 0, 0.3);
  } else if (random.chance(0.6)) {
    host.residual = typed_matrix(wide(), random.normal<double>(count));
  }
}

std::vector<sparse_conv_path> coded_paths(const coded_layer& host) {
  const layer<float16> alike = {.out_channels = host.shape.out_channels,
                                .plan = host.weight.type == int8 ? host.shape.plan : planning::none,
                                .force = host.shape.force};
  std::vector<sparse_conv_path> paths = paths_for<compiled_gpu>(alike);
  std::erase_if(paths, [](auto path) { return path == sparse_conv_path::narrow || path == sparse_conv_path::simt; });
  return paths;
}

/// The tensor cores' sums of e4m3 have about 14 bits. A code may be the next one where its value is near a tie.
void require_gpu_matches_codes(coded_layer host) {
  const coded_results expected = loaded_codes<cpu_reference>(host).run();
  const tensor_type type = host.weight.type;
  const double sum_error = type == int8 ? 2e-5 : 1.5e-2;
  const double step = host.output == tensor_type::bfloat16  ? 0x1p-7
                      : host.output == tensor_type::float16 ? 0x1p-10
                                                            : 1e-6;
  for (const sparse_conv_path path : coded_paths(host)) {
    const layer<double>& own = host.shape;
    CAPTURE(to_string(path), type == int8, own.out_rows(), own.in_channels, own.out_channels, own.taps, own.padding,
            own.misalign, own.force.split_k, own.activation, host.output, host.residual.type);
    host.shape.force.path = path;
    const coded_results found = loaded_codes<compiled_gpu>(host).run();
    require_close(found.output, expected.output, step, sum_error);
    require_close(found.codes, expected.codes, type == int8 ? 0 : 0.125, type == int8 ? 1 : 200 * sum_error);
    std::int64_t others = 0;
    for (std::size_t i = 0; i < found.codes.size(); ++i) others += found.codes[i] != expected.codes[i] ? 1 : 0;
    REQUIRE(others <= 2 + std::ssize(found.codes) / (type == int8 ? 2000 : 10));
    REQUIRE(found.not_finite == 0);
  }
}

}  // namespace

TEMPLATE_TEST_CASE("rows become the nearest codes, and saturate", "[sparse_conv][quantized]", cpu_reference,
                   compiled_gpu) {
  if (is_gpu<TestType>) require_codes(e4m3);
  harness<TestType> on;
  const auto input =
      on.input(std::vector<float>{0.5, 1.5, -2.5, 100, 17, 19, 0x1p-10, 0x3p-10, 1000, -1000, 0.4375, 108});
  const auto factors = on.input(std::vector<float>{1, 1, 1, 2, 1, 1, 1, 1, 1, 1, 1, 1});
  const auto flag = on.input(std::vector{0});
  const auto whole = on.template output<std::int8_t>(12);
  const auto small = on.template output<float8_e4m3>(12);
  quantize_rows_args args = {.rows = 1,
                             .channels = 12,
                             .input = input.data(),
                             .code_factor = factors,
                             .codes = whole.data(),
                             .not_finite = flag};
  on.run(args);
  CHECK(whole.read() == std::vector<std::int8_t>{0, 2, -2, 127, 17, 19, 0, 0, 127, -128, 0, 108});
  args.codes = small.data();
  on.run(args);
  CHECK(same_bits(small.read(),
                  {{0x30}, {0x3c}, {0xc2}, {0x74}, {0x58}, {0x5a}, {0}, {2}, {0x7e}, {0xfe}, {0x2e}, {0x6e}}));
  CHECK(flag.read()[0] == 0);
  for (const float bad : {NAN, INFINITY}) {
    flag.write({0});
    input.write({bad}, 5);
    on.run(args);
    CHECK(flag.read()[0] == 1);
  }
}

TEST_CASE("each e4m3 code is the nearest to its own value", "[sparse_conv][quantized]") {
  CHECK(detail::value_of_code(e4m3, {1}) == 0x1p-9);
  CHECK(detail::value_of_code(e4m3, {0xfe}) == -448);
  CHECK(std::isnan(detail::value_of_code(e4m3, {0x7f})));
  for (int bits = 0; bits < 255; ++bits)
    REQUIRE(detail::nearest_code(e4m3, detail::value_of_code(e4m3, {static_cast<std::uint8_t>(bits)})).bits == bits);
}

TEMPLATE_TEST_CASE("random rows become the reference's codes", "[sparse_conv][quantized]", float16, bfloat16, float) {
  const tensor_type type = GENERATE(int8, e4m3);
  require_codes(type);
  random_source random(1);
  for (int trial = 0; trial < 12; ++trial) {
    const int rows = random.between(0, 300), channels = random.one_of({1, 7, 16, 40, 131});
    const int padding = random.one_of({0, 3, 16}), misalign = random.one_of({0, 0, 1}), used = random.between(0, rows);
    const auto values = padded(random.normal<TestType>(std::int64_t{rows} * channels, 50), channels, padding);
    std::vector<float> factors(random.chance(0.7) ? channels : 0);
    for (float& factor : factors) factor = std::ldexp(1.0F, random.between(-9, 2));  // whose products are exact
    const auto run = [&]<class Executor>(harness<Executor> on) {
      const auto codes = on.template output<std::byte>(std::ssize(values), misalign);
      on.run(quantize_rows_args{.rows = rows,
                                .channels = channels,
                                .input = on.input(values, misalign).data(),
                                .code_factor = on.input(factors, misalign),
                                .codes = {codes.data(), type},
                                .input_stride = channels + padding,
                                .codes_stride = channels + padding,
                                .row_count = on.count(used)});
      return codes.read();
    };
    REQUIRE(same_bits(run(harness<compiled_gpu>()), run(harness<cpu_reference>())));
  }
}

TEMPLATE_TEST_CASE("a layer in 8 bits rescales, adds, activates and saturates", "[sparse_conv][quantized]",
                   cpu_reference, compiled_gpu) {
  const tensor_type type = GENERATE(int8, e4m3);
  if (is_gpu<TestType>) require_codes(type);
  // The sums are 5, -28 and 64; and 7, 0 and 96.
  coded_layer host = {
      .shape = {.in_rows = 2, .in_channels = 1, .out_channels = 3, .taps = 2, .neighbors = {0, 1, 1, -1}},
      .input = {type, {1, 2}},
      .weight = {type, {3, 1, 0, -14, 48, 8}},
      .residual = {type, {1, 2, 3, 4, 5, 6}},
      .scale = {2, 1, 1000},
      .shift = {1, 0, 0},
      .residual_scale = {1, 4, 0},
      .code_factor = {1, 0.5, 1},
      .output = tensor_type::float16,
      .codes = true};
  host.shape.activation = activation::leaky_relu;
  const coded_results found = loaded_codes<TestType>(host).run();
  const double most = type == int8 ? 127 : 448;
  CHECK(found.output == std::vector<double>{12, -5, 64000, 17, 20, 65504});
  CHECK(found.codes == std::vector<double>{12, type == int8 ? -2 : -2.5, most, type == int8 ? 17.0 : 16, 10, most});
  CHECK(found.not_finite == 0);

  host.residual_scale.clear();
  host.residual = typed_matrix(tensor_type::float16, {1, 2, 3, 4, NAN, 6});
  CHECK(loaded_codes<TestType>(host).run().not_finite == 1);
}

TEST_CASE("the sums of int8 are exact on every path", "[sparse_conv][quantized][long]") {
  require_codes(int8);
  random_source random(2);
  // Channels of 127 and -127 raise the sums of some taps beyond a float's 24 bits, and others take that away again.
  coded_layer host =
      random_codes(random, int8, random_layer<double>(random, random_map(random, 1, 1, 26), 1, 26, 2048, 32));
  host.shape.neighbors.assign(26, 0);
  std::vector<double> input = host.input.values(), weight = host.weight.values();
  std::fill_n(input.begin(), 2000, 127);
  for (std::size_t i = 0; i < weight.size(); i += 2048) std::fill_n(&weight[i], 2000, i / 2048 % 26 < 13 ? 127 : -127);
  host.input = typed_matrix(int8, input);
  host.weight = typed_matrix(int8, weight);
  host.scale.clear();
  host.shape.plan = planning::with_halos;
  const std::vector<double> expected = loaded_codes<cpu_reference>(host).run().output;
  for (const int splits : {1, 2, 5}) {
    host.shape.force.split_k = splits;
    for (const sparse_conv_path path : coded_paths(host)) {
      host.shape.force.path = path;
      REQUIRE(loaded_codes<compiled_gpu>(host).run().output == expected);
    }
  }
}

TEST_CASE("long sums of e4m3 keep their small terms", "[sparse_conv][quantized][long]") {
  require_codes(e4m3);
  random_source random(3);
  for (const int outs : {64, 96, 128, 256}) {
    coded_layer host = random_codes(random, e4m3, random_layer<double>(random, std::vector(27, 0), 1, 27, 2048, outs));
    for (typed_matrix* matrix : {&host.input, &host.weight}) {
      for (std::byte& value : matrix->bytes) value &= std::byte{0x7f};
    }
    host.shape.force.split_k = 1;
    const std::vector<double> expected = loaded_codes<cpu_reference>(host).run().output;
    for (const sparse_conv_path path : coded_paths(host)) {
      CAPTURE(outs, to_string(path));
      host.shape.force.path = path;
      require_close(loaded_codes<compiled_gpu>(host).run().output, expected, 0.02, 0);
    }
  }
}

TEST_CASE("random layers in 8 bits match the reference", "[sparse_conv][quantized][long]") {
  const tensor_type type = GENERATE(int8, e4m3);
  require_codes(type);
  random_source random(4);
  for (int trial = 0; trial < 90; ++trial) {
    const int rows = random.one_of({0, 1, 130, 300}), in_rows = random.between(1, 200),
              taps = random.one_of({1, 8, 27});
    const int ins = random.one_of({1, 7, 16, 33, 64, 96, 128, 144, 256});
    const int outs = random.one_of({1, 13, 32, 40, 64, 96, 128, 131, 192, 256, 320});
    coded_layer host = random_codes(
        random, type, random_layer<double>(random, random_map(random, rows, in_rows, taps), in_rows, taps, ins, outs));
    add_random_epilogue(random, host);
    host.shape.padding = random.one_of({0, 0, 16, 3});
    host.shape.misalign = random.one_of({0, 0, 0, 1});
    host.shape.plan = random.one_of({planning::none, planning::sorted, planning::with_halos});
    host.shape.force.split_k = random.one_of({0, 1, 1, 3});
    if (random.chance(0.3)) host.count = random.between(0, rows);
    require_gpu_matches_codes(host);
  }
}

TEST_CASE("a layer in 8 bits gives the same bits over many tiles", "[sparse_conv][quantized][long]") {
  const tensor_type type = GENERATE(int8, e4m3);
  require_codes(type);
  random_source random(5);
  coded_layer host = random_codes(random, type, random_layer<double>(random, shell(130), 64, 32));
  host.shape.plan = planning::with_halos;
  host.codes = true;
  host.code_factor = random.normal<float>(32, 60);
  host.output = tensor_type::float16;
  require_gpu_matches_codes(host);
  loaded_codes<compiled_gpu> loaded(host);
  const std::vector<double> first = loaded.run().output;
  REQUIRE((loaded.run().output == first));
}

TEST_CASE("codes run on the tensor cores of each device that has them", "[sparse_conv][quantized]") {
  using namespace detail::sparse_conv;
  using detail::element_format;
  const auto path_on = [](const detail::device_traits& device, element_format format, int pairs, int outs) {
    return choose_config({.rows = 1'000'000,
                          .in_channels = pairs,
                          .out_channels = outs,
                          .taps = 27,
                          .format = format,
                          .halos = true},
                         device)
        .path;
  };
  CHECK(path_on(h100, element_format::int8_pair, 32, 64) == sparse_conv_path::halo_wgmma);
  CHECK(path_on(h100, element_format::int8_pair, 64, 128) == sparse_conv_path::wgmma);
  CHECK(path_on(h100, element_format::e4m3_pair, 8, 16) == sparse_conv_path::wgmma);
  CHECK(path_on(a100, element_format::int8_pair, 8, 64) == sparse_conv_path::mma);
  CHECK(path_on(rtx4090, element_format::e4m3_pair, 32, 64) == sparse_conv_path::mma);
  const auto refusal = [](const detail::device_traits& device, tensor_type type) {
    detail::checker check("call");
    check_format(check, "weight", type, device);
    return std::string(check.result().message());
  };
  CHECK(refusal(t4, int8).find("int8, which needs a GPU of sm_80") != std::string::npos);
  CHECK(refusal(rtx3090, e4m3).find("fp8, which needs a GPU of sm_89") != std::string::npos);
  CHECK(refusal(rtx3090, int8) == "ok");
  CHECK(refusal(rtx5090, e4m3) == "ok");
}

TEMPLATE_TEST_CASE("a layer in 8 bits names a bad argument and writes nothing", "[sparse_conv][quantized]",
                   cpu_reference, compiled_gpu) {
  if (is_gpu<TestType>) require_codes(int8);
  random_source random(6);
  const coded_layer host = random_codes(random, int8, random_layer<double>(random, shell(4), 16, 8));
  loaded_codes<TestType> loaded(host);
  const auto refuses = loaded.on.refusals_of(loaded.args);
  refuses("weight", [](auto& args) { args.weight.type = tensor_type::float16; });
  refuses("input", [](auto& args) { args.input.type = e4m3; });
  refuses("in_channels", [](auto& args) { args.in_channels = 0; });
  refuses("output", [](auto& args) { args.output = nullptr; });
  refuses("output", [](auto& args) { args.output.type = tensor_type::float64; });
  refuses("codes", [](auto& args) { args.codes = {args.output.data, int8}; });
  refuses("residual", [](auto& args) { args.residual = {args.input.data, e4m3}; });
  refuses("residual_scale", [](auto& args) { args.residual_scale = args.scale; });
  refuses("code_factor", [](auto& args) { args.code_factor = args.scale; });
  quantized_conv_args too_long = loaded.args;
  too_long.input_stride = too_long.in_channels = 4855;
  loaded.on.refuses(too_long, "taps", errc::unsupported);
}

}  // namespace kernels::support
