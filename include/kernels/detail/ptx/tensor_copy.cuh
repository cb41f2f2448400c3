// The bulk tensor copy engine (TMA), from sm_90 on: describing a tensor on the host, moving boxes of it.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <array>
#include <cstdint>

#include <kernels/detail/ptx/mbarrier.cuh>

namespace kernels::detail::ptx {

/// Describes a 3D array, innermost size first, which is packed but for an `outer_stride` other than 0. Its boxes land
/// in the 128-byte swizzle. What a box reaches outside the array reads as zero, and floats are rounded to TF32 on the
/// way. The driver is found at run time, so users need not link libcuda.
template <class T>
static cudaError_t describe_tensor(CUtensorMap& map, const T* data, std::array<cuuint64_t, 3> sizes,
                                   std::array<cuuint32_t, 3> box, cuuint64_t outer_stride = 0) {
  static_assert(sizeof(T) == 2 || sizeof(T) == 4);
  thread_local void* entry = nullptr;  // finding it takes longer than calling it
  if (entry == nullptr) {
#if CUDART_VERSION >= 13000  // which has only this form; 12.4 has only the other
    const cudaError_t error =
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &entry, 12000, cudaEnableDefault);
#else
    const cudaError_t error = cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &entry, cudaEnableDefault);
#endif
    if (error != cudaSuccess) return error;
  }
  if (entry == nullptr) return cudaErrorSymbolNotFound;

  const std::array<cuuint64_t, 2> pitches = {sizes[0] * sizeof(T),
                                             (outer_stride != 0 ? outer_stride : sizes[0] * sizes[1]) * sizeof(T)};
  const std::array<cuuint32_t, 3> steps = {1, 1, 1};
  const CUresult result = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(entry)(
      &map, sizeof(T) == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, 3, const_cast<T*>(data),
      sizes.data(), pitches.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

/// True in one lane of a whole warp. Under a test of the lane's index, the compiler would put a loop around each copy.
KERNELS_DEVICE bool is_elected() {
  std::uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

/// Loads the box whose corner is (i0, i1, i2), and credits its bytes to `done`.
KERNELS_DEVICE void load_box(std::uint32_t target, const CUtensorMap& map, int i0, int i1, int i2, mbarrier done) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];" ::
          "r"(target),
      "l"(&map), "r"(i0), "r"(i1), "r"(i2), "r"(done.address)
      : "memory");
}

/// Likewise for adjacent bytes. Their addresses and their count are multiples of 16.
KERNELS_DEVICE void load_bytes(std::uint32_t target, const void* source, std::uint32_t count, mbarrier done) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :
               : "r"(target), "l"(source), "r"(count), "r"(done.address)
               : "memory");
}

/// Asks the L2 cache for a box.
KERNELS_DEVICE void prefetch_box(const CUtensorMap& map, int i0, int i1, int i2) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map), "r"(i0), "r"(i1), "r"(i2));
}

/// Writes as much of the box as is in the array.
KERNELS_DEVICE void store_box(const CUtensorMap& map, int i0, int i1, int i2, std::uint32_t source) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(&map), "r"(i0),
               "r"(i1), "r"(i2), "r"(source)
               : "memory");
}

/// Waits until this thread's stores have read their shared memory.
KERNELS_DEVICE void await_stored_boxes() {
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}

}  // namespace kernels::detail::ptx
