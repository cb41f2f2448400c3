// A lane's positions in a line, and how it reads and writes them.
#pragma once

#include <cstdint>

#include <kernels/detail/device/pack.cuh>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/dyt/detail/tuning.hpp>

namespace kernels::detail::dyt {

template <class T>
struct strided {
  T* data;
  std::int64_t stride;
};

/// With `Vectors`, a lane's N positions are adjacent and move as one. Without, they are 32 apart, so that the warp's
/// accesses to single elements still coalesce.
template <class T, bool Vectors>
class dyt_lane {
 public:
  static constexpr int size = vector_elements<T>;
  static constexpr int strip = size * warp_size;
  using values = pack<T, size>;

  /// Of the lane's i-th element, within the strip.
  KERNELS_DEVICE static int offset(int i) { return Vectors ? lane_index() * size + i : lane_index() + i * warp_size; }

  KERNELS_DEVICE dyt_lane(const dyt_lines& lines, int strip_index) : lines_(lines), first_(strip_index * strip) {
#pragma unroll
    for (int i = 0; i < size; ++i) {
      full_mask_ |= (position(i) < lines.length ? 1U : 0U) << i;
      last_mask_ |= (position(i) < lines.last_length ? 1U : 0U) << i;
      if (i == 0 || !Vectors) segment_[Vectors ? 0 : i] = lines.fold == 1 ? 0 : position(i) / lines.width;
    }
  }

  /// An optional array's value for each position's channel. They are left unconverted, so that nothing waits for them.
  template <class W>
  KERNELS_DEVICE pack<W, size> gather(const W* array, float absent) const {
    pack<W, size> result = {};
#pragma unroll
    for (int i = 0; i < size; ++i) result.set(i, round_to<W>(absent));
    if (array == nullptr || full_mask_ == 0) return result;
    if (Vectors && lines_.inner == 1 && lines_.cols % size == 0 && is_aligned(array, vector_bytes))
      return load_aligned<size>(array + column(0));
    int channel = 0;
    int within = 0;
#pragma unroll
    for (int i = 0; i < size; ++i) {
      if (i == 0 || !Vectors) {
        channel = lines_.inner == 1 ? column(i) : column(i) / lines_.inner;
        within = column(i) - channel * lines_.inner;
      } else if (++within == lines_.inner) {
        within = 0;
        channel = channel + 1 == lines_.cols ? 0 : channel + 1;
      }
      if ((full_mask_ >> i & 1U) != 0) result.set(i, array[channel]);
    }
    return result;
  }

  /// Whether the lines before `end` have all of this lane's positions; load and store may then be told `Whole`.
  KERNELS_DEVICE bool whole_before(std::int64_t end) const {
    return end <= lines_.full_lines && full_mask_ == all_of<size>;
  }

  /// Zeros where the line has no such position, or there is no such line.
  template <bool Whole, class Element>
  KERNELS_DEVICE values load(strided<Element> array, std::int64_t line) const {
    const unsigned present = mask<Whole>(line);
    if constexpr (Vectors) {
      return load_masked<size>(address(array, line, 0), present, present == all_of<size>);
    } else {
      values loaded = {};
#pragma unroll
      for (int i = 0; i < size; ++i) {
        if ((present >> i & 1U) != 0) loaded.set(i, *address(array, line, i));
      }
      return loaded;
    }
  }

  template <bool Whole>
  KERNELS_DEVICE void store(strided<T> array, std::int64_t line, const values& results) const {
    const unsigned present = mask<Whole>(line);
    if constexpr (Vectors) {
      store_masked<size>(address(array, line, 0), results, present, present == all_of<size>);
    } else {
#pragma unroll
      for (int i = 0; i < size; ++i) {
        if ((present >> i & 1U) != 0) *address(array, line, i) = results.get(i);
      }
    }
  }

  template <bool Whole>
  KERNELS_DEVICE unsigned mask(std::int64_t line) const {
    if constexpr (Whole) {
      return all_of<size>;
    } else {
      return line < lines_.full_lines ? full_mask_ : line == lines_.full_lines ? last_mask_ : 0;
    }
  }

 private:
  KERNELS_DEVICE int position(int i) const { return first_ + offset(i); }
  KERNELS_DEVICE int segment(int i) const { return segment_[Vectors ? 0 : i]; }
  KERNELS_DEVICE int column(int i) const { return position(i) - segment(i) * lines_.width; }

  template <class Element>
  KERNELS_DEVICE Element* address(strided<Element> array, std::int64_t line, int i) const {
    // Left to itself, the compiler would keep an offset for each element of each array, and run out of registers.
    int row = segment(i);
    if constexpr (!Vectors) asm volatile("" : "+r"(row));
    return array.data + line * (lines_.fold * array.stride) + position(i) + row * (array.stride - lines_.width);
  }

  const dyt_lines& lines_;
  int first_;
  unsigned full_mask_ = 0, last_mask_ = 0;
  int segment_[Vectors ? 1 : size];  ///< which of the line's rows
};

}  // namespace kernels::detail::dyt
