// The calls that merge, prune and group rows, and that move features between points and voxels, as CALL/VOXELS[/...].
// Features are fp16. The bytes are those of the inputs and outputs.
#include <support/random.hpp>
#include <support/scene.hpp>

namespace kernels::support {
namespace {

template <class T>
using device_array = array<compiled_gpu, T>;
using indices = device_array<std::int32_t>;

template <class Args>
measurement timed(const Args& args, std::int64_t bytes) {
  return {.seconds = seconds_per_call(true, prepare<compiled_gpu>(args)), .bytes = static_cast<double>(bytes)};
}

struct kept_scene {
  coordinates host;
  std::int64_t rows = row_count(host);
  indices coords{host}, out_coords{host.size()}, kept_rows{host.size() / 4}, row_voxels{host.size() / 4};
  device_array<produced_rows> produced{1};

  template <class Args>
  measurement keep(Args args) const {
    args.rows = args.out_capacity = rows;
    args.coords = coords;
    args.out_coords = out_coords;
    args.kept_rows = kept_rows;
    args.row_voxels = row_voxels;
    args.produced = produced;
    const double seconds = timed(args, 0).seconds;
    return {.seconds = seconds, .bytes = 20 * static_cast<double>(rows + produced.read()[0].count)};
  }
};

/// The rows of a set, in its batches or in the voxels of twice its cells' size.
struct segmented_scene {
  kept_scene voxels;
  indices members{voxels.host.size() / 4}, starts{voxels.host.size() / 4 + 1};
  list_segments_args listing = {
      .rows = voxels.rows, .segment_of = voxels.row_voxels, .members = members, .starts = starts};
  row_segments segments = {};

  segmented_scene(const std::string& name, bool by_batch) : voxels{required(voxel_set(name))} {
    coordinates keys = voxels.host;
    for (std::size_t i = 0; i < keys.size() && by_batch; ++i) keys[i] = i % 4 == 0 ? keys[i] : 0;
    voxels.coords.write(keys);
    voxels.keep(distinct_voxels_args{.stride = {2, 2, 2}});
    listing.segments = voxels.produced.read()[0].count;
    prepare<compiled_gpu>(listing)();
    segments = row_segments{.rows = voxels.rows,
                            .segments = listing.segments,
                            .segment_of = voxels.row_voxels,
                            .members = members,
                            .starts = starts};
  }
};

void add_segments(const std::string& name, bool by_batch, int channels) {
  const std::string own = "/" + name + (by_batch ? "/samples/" : "/cells/") + std::to_string(channels);
  const auto with_features = [=](const std::string& call, auto measure) {
    add<compiled_gpu>(call + own, [=] {
      const segmented_scene set(name, by_batch);
      const auto features = [&] { return random_array<compiled_gpu, float16>(set.voxels.rows * channels); };
      return measure(set.segments, features(), features(), features(), 2 * channels * set.voxels.rows);
    });
  };
  add<compiled_gpu>("list_segments" + own, [=] {
    const segmented_scene set(name, by_batch);
    return timed(set.listing, 8 * set.voxels.rows + 4 * set.segments.segments);
  });
  const auto reduce = [=]<class Args>(const std::string& call, Args args) {
    with_features(call,
                  [=](const row_segments& segments, const auto& x, const auto& y, const auto&, std::int64_t bytes) {
                    Args whole = args;
                    whole.segments = segments;
                    whole.input = x;
                    whole.output = y;
                    return timed(whole, bytes + 4 * segments.rows + std::int64_t{2} * channels * segments.segments);
                  });
  };
  reduce("reduce_segments", reduce_segments_args<float16>{.channels = channels, .kind = reduction::average});
  reduce("spread_segments", spread_segments_args<float16>{.channels = channels});
  for (const bool backward : {false, true}) {
    if (!by_batch) return;
    with_features(
        backward ? "sample_norm_backward" : "sample_norm_forward",
        [=](const row_segments& samples, const auto& x, const auto& y, const auto& dx, std::int64_t bytes) {
          const auto saved = random_array<compiled_gpu, float>(2 * samples.segments * channels);
          if (!backward)
            return timed(
                sample_norm_forward_args<float16>{
                    .segments = samples, .channels = channels, .input = x, .output = y, .saved = saved},
                2 * bytes);
          return timed(
              sample_norm_backward_args<float16>{
                  .segments = samples, .channels = channels, .d_output = y, .input = x, .saved = saved, .d_input = dx},
              3 * bytes);
        });
  }
}

/// A point at a random place in the cell of each voxel. `step` is 0 for its map, 1 for gathering and 2 for the
/// gradient.
measurement measure_points(const std::string& name, int channels, int step) {
  const coordinates host = required(voxel_set(name));
  const std::int64_t rows = row_count(host);
  random_source random(1);
  std::vector<float> positions;
  std::vector<std::int32_t> batches;
  for (std::size_t i = 0; i < host.size(); ++i) {
    i % 4 == 0 ? batches.push_back(host[i])
               : positions.push_back(static_cast<float>(host[i]) + static_cast<float>(random.between(-49, 49)) / 100);
  }
  const indices coords(host), point_batches(batches), neighbors(2 * host.size());
  const device_array<float> points(positions), weights(2 * host.size());
  coordinate_table table;
  coordinate_table_args build = {.rows = rows, .coords = coords, .table = &table};
  const device_array<std::byte> storage(table_bytes(compiled_gpu{}, build));
  build.storage = storage;
  prepare<compiled_gpu>(build)();
  const point_map_args<float16> map = {.table = &table,
                                       .points = rows,
                                       .positions = points,
                                       .point_batches = point_batches,
                                       .neighbors = neighbors,
                                       .weights = weights};
  if (step == 0) return timed(map, 80 * rows);
  prepare<compiled_gpu>(map)();
  const auto x = random_array<compiled_gpu, float16>(rows * channels),
             y = random_array<compiled_gpu, float16>(rows * channels);
  const auto over_map = [&](auto args) {
    args.in_rows = args.out_rows = rows;
    args.channels = channels;
    args.taps = 8;
    args.neighbors = neighbors;
    args.weights = weights;
    return timed(args, rows * (64 + 4 * channels));
  };
  return step == 1 ? over_map(gather_rows_args<float16>{.input = x, .output = y})
                   : over_map(gather_rows_backward_args<float16>{.d_output = y, .d_input = x});
}

}  // namespace

void register_benchmarks() {
  for (const std::string name : {"office", "lidar_x6", "spot_512", "spot_512_shuffled"}) {
    for (const int stride : {1, 2}) {
      add<compiled_gpu>("distinct_voxels/" + name + "/stride_" + std::to_string(stride), [=] {
        return kept_scene{required(voxel_set(name))}.keep(distinct_voxels_args{.stride = {stride, stride, stride}});
      });
    }
    add<compiled_gpu>("prune_voxels/" + name, [=] {
      const kept_scene set = {required(voxel_set(name))};
      const device_array<std::uint8_t> keep(set.host.size() / 4);
      keep.tile({1, 0, 1});
      return set.keep(prune_voxels_args{.keep = keep});
    });
    for (const bool by_batch : {true, false}) add_segments(name, by_batch, 64);
    for (int step = 0; const char* call : {"build_point_map/", "gather_rows/", "gather_rows_backward/"})
      add<compiled_gpu>(call + name + "/64", [=, own = step++] { return measure_points(name, 64, own); });
  }
}

}  // namespace kernels::support
