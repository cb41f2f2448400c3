// Every GPU kernel against the reference.
#include <sparse_conv/forward/layer.hpp>

namespace kernels::support {

TEMPLATE_TEST_CASE("stems and odd channel counts match the reference", "[sparse_conv]", float16, bfloat16, float,
                   double) {
  require_gpu();
  random_source random(1);
  const coordinates coords = random_voxels(random, 300, 9);
  for (const int in_channels : {3, 4, 5, 6, 8, 13, 16, 20, 28, 32, 67, 96, 104}) {
    auto host = random_layer<TestType>(random, coords, in_channels, 7);
    host.allow_tf32 = in_channels % 2 == 0;
    host.room_for_copies = in_channels != 6 && in_channels != 67;
    require_gpu_matches_reference(host);
  }
  for (const int in_channels : {3, 7})
    require_gpu_matches_reference(random_layer<TestType>(random, coords, in_channels, 32, 5));
}

TEMPLATE_TEST_CASE("every tile width matches the reference, whole and split", "[sparse_conv][long]", float16, bfloat16,
                   float) {
  require_gpu();
  random_source random(2);
  const coordinates coords = random_voxels(random, 200, 10);
  for (const auto& [in_channels, out_channels] : {std::pair{16, 16},
                                                  {16, 32},
                                                  {32, 16},
                                                  {24, 32},
                                                  {64, 64},
                                                  {72, 96},
                                                  {128, 128},
                                                  {88, 160},
                                                  {40, 192},
                                                  {136, 256},
                                                  {64, 504}}) {
    auto host = random_layer<TestType>(random, coords, in_channels, out_channels);
    add_epilogue(random, host, activation::leaky_relu);
    const auto expected = output_of<cpu_reference>(host);
    for (const int split_k : {1, 3}) {
      host.force.split_k = split_k;
      host.allow_tf32 = true;
      require_on_every_path<compiled_gpu>(host, expected);
      host.allow_tf32 = false;
      if (std::is_same_v<TestType, float>) require_on_every_path<compiled_gpu>(host, expected);
    }
  }
}

// Ten taps take each pipeline round its stages, and the wgmma kernel through two batches of taps.
TEMPLATE_TEST_CASE("every kernel matches the reference at a size that racecheck can afford", "[sparse_conv]", float16,
                   bfloat16, float) {
  require_gpu();
  random_source random(7);
  for (const int out_channels : {16, 32, 64, 96, 128, 160, 192, 256}) {
    auto host = random_layer<TestType>(random, std::vector<std::int32_t>(30, 1), 2, 10, out_channels == 32 ? 24 : 8,
                                       out_channels);
    host.allow_tf32 = true;
    host.force.split_k = out_channels == 96 ? 2 : 1;
    require_gpu_matches_reference(host);
    host.allow_tf32 = false;
    if (std::is_same_v<TestType, float> && out_channels <= 128) require_gpu_matches_reference(host);
  }
}

TEST_CASE("wgmma blocks carry their pipeline from tile to tile", "[sparse_conv]") {
  require_gpu();
  if (!this_gpu().has_wgmma) skip("no wgmma: not sm_90a");
  random_source random(8);
  for (const int out_channels : {16, 264}) {
    const int rows = (this_gpu().multiprocessors * (out_channels == 16 ? 2 : 1) + 9) * 128;
    auto host = random_layer<float16>(random, std::vector<std::int32_t>(rows, 1), 2, 1, 8, out_channels);
    host.force.path = sparse_conv_path::wgmma;
    require_matches<float16>(output_of<compiled_gpu>(host), output_of<cpu_reference>(host));
  }
}

TEMPLATE_TEST_CASE("random layers match the reference", "[sparse_conv][long]", float16, bfloat16, float, double) {
  require_gpu();
  random_source random(sizeof(TestType));
  for (int trial = 0; trial < 24; ++trial) {
    const int granule = trial % 2 == 0 ? 8 : 1;
    const int in_rows = random.between(1, 400);
    const int taps = random.one_of({1, 2, 8, 9, 27, 27, 32, 33, 125});
    const auto channels = [&] { return granule * random.between(1, random.one_of({32, 150}) / granule); };
    const int in_channels = channels();
    auto host = random_layer<TestType>(random, random_map(random, random.between(1, 400), in_rows, taps), in_rows, taps,
                                       in_channels, channels());
    if (trial % 3 != 0) add_epilogue(random, host, static_cast<activation>(trial % 5));
    if (random.chance(0.3)) host.bias.clear();
    host.allow_tf32 = random.chance(0.7);
    host.padding = granule * random.between(0, 2);
    host.misalign = granule * random.between(0, 2);
    host.plan = random.one_of({planning::none, planning::sorted, planning::unsorted});
    host.force.split_k = random.one_of({0, 0, 1, 1, 2, 32});
    host.room_for_copies = trial % 4 != 3;
    CAPTURE(trial);
    require_gpu_matches_reference(host);
  }
}

TEST_CASE("blocks that take several tiles each match the reference", "[sparse_conv][long]") {
  require_gpu();
  random_source random(3);
  constexpr int rows = 70'000;
  for (const int out_channels : {16, 136}) {
    require_gpu_matches_reference(
        random_layer<float16>(random, random_map(random, rows, 1000, 3), 1000, 3, 16, out_channels));
  }
}

TEMPLATE_TEST_CASE("every path gives the same bits twice", "[sparse_conv][long]", float16, float) {
  require_gpu();
  random_source random(4);
  auto host = random_layer<TestType>(random, shuffled(shell(32)), 32, 64);
  host.allow_tf32 = true;
  for (const int split_k : {0, 4}) {
    host.force = sparse_conv_kernel{.split_k = split_k};
    for (const sparse_conv_path path : paths_for<compiled_gpu>(host)) {
      host.force.path = path;
      CHECK(same_bits(output_of<compiled_gpu>(host), output_of<compiled_gpu>(host)));
    }
  }
}

TEMPLATE_TEST_CASE("a layer can read and write columns of one matrix, and add in place", "[sparse_conv]", cpu_reference,
                   compiled_gpu) {
  constexpr int channels = 16;
  random_source random(5);
  auto host = random_layer<float16>(random, shell(12), channels, channels);
  host.residual = random.normal<float16>(host.out_rows() * channels);
  const auto side_by_side = [&](const std::vector<float16>& right) {
    std::vector<float16> both;
    for (std::ptrdiff_t i = 0; i < std::ssize(right); i += channels) {
      both.insert(both.end(), host.input.begin() + i, host.input.begin() + i + channels);
      both.insert(both.end(), right.begin() + i, right.begin() + i + channels);
    }
    return both;
  };
  const auto expected = doubles(side_by_side(loaded_layer<cpu_reference, float16>(host).run()));

  for (const sparse_conv_path path : paths_for<TestType>(host)) {
    host.force.path = path;
    loaded_layer<TestType, float16> loaded(host);
    const auto matrix = loaded.on.input(side_by_side(host.residual));
    loaded.args.input = matrix;
    loaded.args.residual = loaded.args.output = matrix.data() + channels;
    loaded.args.input_stride = loaded.args.output_stride = loaded.args.residual_stride = 2 * channels;
    loaded.on.run(loaded.args);
    require_matches<float16>(doubles(matrix.read()), expected);
  }
}

TEST_CASE("map, plan and convolution replay from one graph on new coordinates", "[sparse_conv]") {
  require_gpu();
  random_source random(6);
  constexpr int rows = 3000;
  auto host = random_layer<float16>(random, random_voxels(random, rows, 20), 64, 64);
  host.plan = planning::none;
  loaded_layer<compiled_gpu, float16> loaded(host);
  const auto coords = loaded.on.output<std::int32_t>(std::int64_t{rows} * 4);
  const auto neighbors = loaded.on.output<std::int32_t>(std::int64_t{rows} * 27);
  const neighbor_map_args map = {.rows = rows, .coords = coords, .neighbors = neighbors};
  loaded.args.neighbors = neighbors;
  const compiled_gpu for_map = loaded.on.executor(map);
  const compiled_gpu for_conv = loaded.on.executor(loaded.args);
  const auto replay = capture([&] {
    throw_on_failure(kernels::run(for_map, map));
    throw_on_failure(kernels::run(for_conv, loaded.args));
  });

  for (const int size : {12, 30}) {
    const coordinates scene = random_voxels(random, rows, size);
    coords.write(scene);
    replay();
    host.neighbors = map_of<cpu_reference>(scene).neighbors;
    CHECK(same_bits(doubles(loaded.output()), output_of<compiled_gpu>(host)));
  }
}

TEST_CASE("a layer launches the kernel that the docs give for it, and reports that one", "[sparse_conv]") {
  require_gpu();
  if (!this_gpu().has_mma) skip("no mma: older than sm_80");
  random_source random(9);
  const sparse_conv_path wide = this_gpu().has_wgmma ? sparse_conv_path::wgmma : sparse_conv_path::mma;
  const auto check = [&]<class T>(T, int in_channels, int out_channels, bool allow_tf32, sparse_conv_path expected) {
    CAPTURE(in_channels, out_channels, allow_tf32);
    auto host = random_layer<T>(random, shell(8), in_channels, out_channels);
    host.allow_tf32 = allow_tf32;
    loaded_layer<compiled_gpu, T> loaded(host);
    loaded.on.check_launches(loaded.args, std::string("conv_") + to_string(expected) + "<");
    CHECK(loaded.launched.path == expected);
  };
  check(float16{}, 4, 128, false, sparse_conv_path::narrow);
  check(bfloat16{}, 32, 32, false, sparse_conv_path::narrow);
  check(float16{}, 64, 64, false, wide);
  check(bfloat16{}, 20, 20, false, sparse_conv_path::narrow);
  check(bfloat16{}, 100, 64, false, wide);
  check(float16{}, 131, 13, false, wide);
  check(float{}, 64, 64, true, wide);
  check(float{}, 4, 64, false, sparse_conv_path::simt);
  check(float{}, 64, 64, false, wide);
  check(float{}, 65, 64, false, wide);
  check(double{}, 64, 64, true, sparse_conv_path::simt);
}

TEST_CASE("rows that are not whole vectors are copied if the workspace has room, and else read in place",
          "[sparse_conv]") {
  require_gpu();
  if (!this_gpu().has_mma) skip("no mma: older than sm_80");
  random_source random(11);
  auto stem = random_layer<float16>(random, shell(8), 3, 32, 5);
  loaded_layer<compiled_gpu, float16> loaded_stem(stem);
  loaded_stem.on.check_launches(loaded_stem.args, "conv_narrow<narrow_tiling<4");

  auto slice = random_layer<float16>(random, shell(8), 64, 64);
  slice.padding = 8;
  slice.misalign = 3;
  slice.force.split_k = 1;
  loaded_layer<compiled_gpu, float16> loaded(slice);
  loaded.on.check_launches(loaded.args, "pad_rows<");
  auto sizes_alone = loaded.args;
  sizes_alone.input = sizes_alone.weight = nullptr;
  CHECK(workspace_bytes(compiled_gpu{}, sizes_alone) == workspace_bytes(compiled_gpu{}, loaded.args));

  loaded.on.finish(kernels::run(make_executor<compiled_gpu>(buffer{}), loaded.args));
  CHECK(loaded.launched.path == sparse_conv_path::mma);
  require_matches<float16>(doubles(loaded.output()), output_of<cpu_reference>(slice));
  if (!this_gpu().has_wgmma) return;
  loaded.args.force.path = sparse_conv_path::wgmma;
  loaded.on.refuses(make_executor<compiled_gpu>(buffer{}), loaded.args, "workspace", errc::workspace_too_small);
}

// The tensor-core kernels take GELU, and rows that do not move as vectors, through a loop of their own.
TEMPLATE_TEST_CASE("every activation matches the reference at every tile width, aligned or not", "[sparse_conv][long]",
                   float16, bfloat16, float) {
  require_gpu();
  random_source random(10);
  const coordinates coords = random_voxels(random, 150, 8);
  for (const int out_channels : {13, 32, 64, 91, 96, 128, 155, 160, 190, 192, 256, 499}) {
    for (const activation kind :
         {activation::none, activation::relu, activation::leaky_relu, activation::silu, activation::gelu}) {
      CAPTURE(static_cast<int>(kind));
      auto host = random_layer<TestType>(random, coords, 16, out_channels);
      add_epilogue(random, host, kind);
      host.allow_tf32 = true;
      host.force.split_k = 1;
      require_gpu_matches_reference(host);
    }
  }
}

}  // namespace kernels::support
