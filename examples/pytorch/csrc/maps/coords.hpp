// Coordinates of one to three dimensions, as the library's of three: the axes that are missing come last, with one
// cell.
#pragma once

#include <ATen/ops/_assert_async.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>

#include <cstring>

#include "../core/binding.hpp"

namespace kernels_torch {

/// A tensor of coordinates, as packed rows of four int32.
class cells {
 public:
  /// Wider coordinates must fit int32. Finding that out waits for the GPU, so in a CUDA graph it is a device assertion.
  cells(const operation& op, const char* name, const at::Tensor& coords) : op_(op), name_(name) {
    op.require_dims(name, coords, 2);
    axes_ = coords.size(1) - 1;
    op.require(axes_ >= 1 && axes_ <= 3, name, " must have a batch and one to three axes in each row, but has shape ",
               coords.sizes());
    packed_ = op.as_indices(name, coords, coords.sizes());
    if (coords.element_size() >= 4 && coords.scalar_type() != at::kInt) {
      const at::Tensor fits = coords.to(at::kLong).eq(packed_).all();
      if (coords.is_cuda() && c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None) {
        at::_assert_async(fits, "coordinates must fit int32");
      } else {
        op.require(fits.item<bool>(), name, " must fit int32, but has a value beyond it");
      }
    }
    if (axes_ == 3) return;
    const at::Tensor wide = packed_.new_zeros({rows(), 4});
    wide.narrow(1, 0, axes_ + 1).copy_(packed_);
    packed_ = wide;
  }

  [[nodiscard]] std::int64_t rows() const { return packed_.size(0); }
  [[nodiscard]] std::int64_t axes() const { return axes_; }
  [[nodiscard]] const std::int32_t* data() const { return packed_.const_data_ptr<std::int32_t>(); }

  [[nodiscard]] const at::Tensor& packed() const { return packed_; }

  [[nodiscard]] kernels::size3 per_axis(const char* name, at::IntArrayRef values, std::int64_t missing = 1) const {
    op_.require(std::ssize(values) == axes_, name, " must have an entry for each of the ", axes_, " axes of ", name_,
                ", but is ", values);
    return {values[0], axes_ > 1 ? values[1] : missing, axes_ > 2 ? values[2] : missing};
  }

  [[nodiscard]] kernels::conv_window window(at::IntArrayRef kernel, at::IntArrayRef stride, at::IntArrayRef padding,
                                            at::IntArrayRef dilation, bool transposed) const {
    return {.kernel = per_axis("kernel", kernel),
            .stride = per_axis("stride", stride),
            .padding = per_axis("padding", padding, 0),
            .dilation = per_axis("dilation", dilation),
            .transposed = transposed};
  }

  void require_axes_of(const cells& other) const {
    op_.require(axes_ == other.axes_, name_, " must have the ", other.axes_, " axes of ", other.name_, ", but has ",
                axes_);
  }

 private:
  const operation& op_;
  const char* name_;
  std::int64_t axes_ = 0;
  at::Tensor packed_;
};

/// A coordinate table, with its storage.
struct held_table {
  kernels::coordinate_table table;
  at::Tensor storage;

  held_table(const operation& op, const cells& voxels) {
    kernels::coordinate_table_args build = {.rows = voxels.rows(), .coords = voxels.data(), .table = &table};
    const std::size_t bytes = voxels.packed().is_cpu() ? table_bytes(kernels::cpu_reference{}, build)
                                                       : table_bytes(kernels::compiled_gpu{}, build);
    storage = allocate({static_cast<std::int64_t>(bytes)}, voxels.packed().options().dtype(at::kByte));
    build.storage = kernels::buffer{storage.mutable_data_ptr(), bytes};
    op.run(build);
  }
};

inline std::int64_t taps_of(const operation& op, at::IntArrayRef kernel) {
  std::int64_t taps = 1;
  for (const std::int64_t size : kernel) {
    op.require(size > 0 && size <= kernels::max_taps / taps, "kernel must be positive, with fewer than 2^23 taps");
    taps *= size;
  }
  return taps;
}

/// The first `rows` of a matrix of indices, with the first `columns` of each, holding no more memory than they need.
inline at::Tensor trimmed(const at::Tensor& indices, std::int64_t rows, std::int64_t columns) {
  if (indices.size(0) == rows && indices.size(1) == columns) return indices;
  return empty_indices({rows, columns}, indices).copy_(indices.narrow(0, 0, rows).narrow(1, 0, columns));
}

/// Where a call says how many rows it made.
class row_report {
 public:
  explicit row_report(const at::Tensor& beside)
      : words_(empty_indices({sizeof(kernels::produced_rows) / sizeof(std::int32_t)}, beside)) {}

  [[nodiscard]] kernels::produced_rows* data() const {
    return static_cast<kernels::produced_rows*>(words_.mutable_data_ptr());
  }

  /// Waits for the GPU.
  [[nodiscard]] kernels::produced_rows read() const {
    kernels::produced_rows report{};
    std::memcpy(&report, words_.cpu().const_data_ptr(), sizeof(report));
    return report;
  }

 private:
  at::Tensor words_;
};

}  // namespace kernels_torch
