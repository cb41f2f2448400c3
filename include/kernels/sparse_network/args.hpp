// A network that has been built, and the arguments of its calls. The calls are in sparse_network.hpp.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include <kernels/sparse_conv/level.hpp>
#include <kernels/sparse_network/builder.hpp>
#include <kernels/sparse_network/tensors.hpp>

namespace kernels {

namespace detail::sparse_network {
template <class T>
struct program;
template <class T>
struct pass_state;
struct network_access;
}  // namespace detail::sparse_network

template <class T>
class network_pass;

/// At a capacity, it is in the network's storage, and valid until the next forward pass.
template <class T>
struct network_output {
  std::string name;
  network_rows<const T> rows = {};  ///< packed; for a dense output, `features` is null
  const T* dense = nullptr;         ///< of rows.batches, rows.channels and rows.grid
  dense_layout layout = dense_layout::channels_first;
  int level = 0;                 ///< its place in a network_report, or in the levels of an exact pass
  std::int64_t elements = 0;     ///< of its array, and of its gradient's
  size3 axis_order = {0, 1, 2};  ///< of a dense output
  int axes = 3;                  ///< of its grid; 0 after global pooling

  [[nodiscard]] const T* data() const { return dense != nullptr ? dense : rows.features; }

  /// Of a dense output.
  [[nodiscard]] std::vector<std::int64_t> dense_shape() const {
    const size3 grid = in_order(rows.grid, axis_order);
    std::vector<std::int64_t> sizes = {rows.batches, grid.x, grid.y, grid.z};
    sizes.resize(axes + 1);
    sizes.insert(layout == dense_layout::channels_last ? sizes.end() : sizes.begin() + 1, rows.channels);
    return sizes;
  }
};

/// One call of the forward pass.
struct network_step {
  std::string name;  ///< such as "plan for stem.0"
  int level = 0;     ///< the place in a network_report of the rows that it writes
};

/// A convolution as a network for inference calls it, at a capacity and at full precision. Its input and output hold
/// their values after the forward pass only if they are also outputs of the network. A 16-bit input that only
/// convolutions read is padded with zeros to 4 channels, or a multiple of 8, and so are their weights.
template <class T>
struct network_convolution {
  std::string name;
  sparse_conv_forward_args<T> call = {};
  const std::int32_t* in_count = nullptr;
  T* weight = nullptr;            ///< call.weight, which may be changed between passes
  compute_t<T>* shift = nullptr;  ///< call.shift, likewise. Without a BatchNorm it is the bias
  std::int64_t groups = 1;        ///< above 1, `call` is the `layer` of a grouped_conv_forward
};

/// The calls of a forward pass, and where their data is in the caller's storage. It owns host memory, and on the GPU a
/// few streams and events. It can be moved, and takes one call at a time. Its lists are empty until it is built,
/// and if it is `exact`.
template <class T>
class network {
 public:
  [[nodiscard]] std::span<const network_output<T>> outputs() const;
  /// [1], in the executor's memory: 1 if a level of the last pass had more rows than its capacity, else 0. The outputs
  /// are then NaN, unless the network was built with `keep_what_fits`. In training it is 1 whenever they are NaN for
  /// lost rows. Such a pass changes no running statistic; give this to Adam as `scalars.skip`, and it changes no
  /// parameter.
  [[nodiscard]] const std::int32_t* overflow() const;
  [[nodiscard]] std::span<const network_step> steps() const;
  [[nodiscard]] std::span<const network_convolution<T>> convolutions() const;

 private:
  friend struct detail::sparse_network::network_access;
  std::unique_ptr<detail::sparse_network::program<T>> program_;
};

/// For build_network and network_bytes.
template <class T>
struct build_network_args {
  detail::named_fields named_ = detail::named_fields();
  const network_builder* builder = nullptr;  ///< not needed after the call
  buffer storage = {};                       ///< network_bytes(executor, args) long; its contents are private
  kernels::network<T>* network = nullptr;    ///< on the host
  bool allow_tf32 = false;
  /// How many streams of its own build the later maps while the first convolutions run, up to 16. With 0, all work is
  /// on the executor's stream. The results have the same bits either way.
  int side_streams = 5;
  /// A pass loses rows if a level has more than its capacity, or if a window or `dense` meets a voxel outside the grid
  /// or the batches. All its outputs are then NaN. With this, they are those of the remaining rows instead.
  bool keep_what_fits = false;
  bool training = false;  ///< it has a backward pass and batch statistics, and takes its weights from bind_parameters
  /// Each pass has the sizes of its own input, and memory of its own; see count_network_rows. Capacities are ignored.
  /// `storage` holds only what load_weights puts there, and may be empty if parameters are bound instead.
  bool exact = false;
};

/// For load_weights. Give `tensors` or `from`.
template <class T>
struct load_weights_args {
  detail::named_fields named_ = detail::named_fields();
  kernels::network<T>* network = nullptr;
  std::span<const named_tensor> tensors = {};  ///< those that no layer names are ignored
  weight_layout layout = weight_layout::native;
  const kernels::network<T>* from = nullptr;  ///< the same layers at another size, in other storage
};

/// `input` copies or voxelises the caller's arrays, and `rest` reads only the network's storage. So a graph of `rest`
/// serves inputs that are somewhere else each time, with no copy of your own.
enum class network_part { whole, input, rest };

/// For network_forward. Give `coords` and `features`, or if the network begins with `voxelize`, `points`. With a
/// `pass`, which has its voxels already, give only the features.
template <class T>
struct network_forward_args {
  detail::named_fields named_ = detail::named_fields();
  kernels::network<T>* network = nullptr;
  integer rows = {};                            ///< of the arrays below; unset, they hold the input's capacity
  const std::int32_t* coords = nullptr;         ///< [rows, 4]
  const T* features = nullptr;                  ///< [rows, channels]
  const float* points = nullptr;                ///< [rows, channels]
  const std::int32_t* point_batches = nullptr;  ///< optional [rows]; else all points are in batch 0
  const std::int32_t* row_count = nullptr;      ///< [1]; optional if `rows` is set
  /// Runs only this one of network.steps(), on the executor's stream. Run in order, the steps make a forward pass, and
  /// each may be repeated, to time it.
  integer only_step = {};
  network_part part = network_part::whole;  ///< `rest` needs no other field but `network`

  std::span<const T* const> inputs = {};  ///< in place of `features`: one for each input but the points
  /// In place of `rows`, `coords` and `row_count`: the same, for each set of voxels that the caller gives.
  std::span<const sparse_level> levels = {};

  network_pass<T>* pass = nullptr;  ///< of a network that was built as `exact`. The rest are for that pass
  buffer storage = {};              ///< pass->bytes() long. It holds what the backward pass needs, and outputs' coords
  buffer map_storage = {};          ///< pass->map_bytes() long
  std::span<T* const> outputs =
      {};  ///< one for each of pass->outputs(), aligned to 16 bytes. The backward pass may read them
};

/// For read_network_report.
template <class T>
struct network_report_args {
  detail::named_fields named_ = detail::named_fields();
  const kernels::network<T>* network = nullptr;
  network_report* report = nullptr;  ///< on the host
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
