#include <algorithm>
#include <array>
#include <span>
#include <string>

#include <kernels/detail/host/carver.hpp>
#include <kernels/detail/host/checker.hpp>
#include <support/harness.hpp>
#include <support/random.hpp>

namespace kernels::support {

TEST_CASE("slices of one matrix are refused only if they share an element or interleave across rows", "[detail]") {
  std::array<float, 256> memory{};
  random_source random(1);
  for (int trial = 0; trial < 5000; ++trial) {
    const int stride = random.between(1, 12);
    std::array<int, memory.size()> uses{};
    std::array<int, 12> column_uses{};
    detail::checker check("call");
    for (const char* name : {"a", "b"}) {
      const int first = random.between(0, 60);
      const detail::extent shape = {random.between(1, 6), random.between(1, stride), stride};
      for (int i = 0; i < shape.rows * shape.cols; ++i) ++uses.at(first + i / shape.cols * stride + i % shape.cols);
      for (int i = 0; i < shape.cols; ++i) ++column_uses.at((first + i) % stride);
      check.writes(name, memory.data() + first, shape);
    }
    if (std::ranges::max(uses) > 1) REQUIRE_FALSE(check.ok());
    if (std::ranges::max(column_uses) == 1) REQUIRE(check.ok());
  }
}

TEST_CASE("the first broken rule is the one reported", "[detail]") {
  detail::checker check("call");
  check.size("rows", -1);
  check.size("cols", integer());
  CHECK(check.result().message() == std::string("call: rows must be at least 0"));
}

TEST_CASE("an array whose size overflows is refused", "[detail]") {
  const float value = 0;
  detail::checker check("call");
  check.reads("x", &value, {std::int64_t{1} << 31, std::int64_t{1} << 31});
  CHECK(check.result().message() == std::string("call: x is too large: its size in bytes overflows"));
}

TEST_CASE("an array past the checker's capacity is refused, and not left unchecked", "[detail]") {
  std::array<float, 26> values{};
  detail::checker check("call");
  for (float& value : std::span(values).first(25)) check.writes("fits", &value, {});
  REQUIRE(check.ok());
  check.writes("extra", &values.back(), {});
  CHECK(check.result().code() == errc::unsupported);
  CHECK(check.result().argument() == std::string("extra"));
}

TEST_CASE("carved arrays are aligned and fit, wherever the buffer starts", "[detail]") {
  std::array<std::byte, 2048> memory{};
  for (std::size_t offset = 0; offset < 300; ++offset) {
    detail::carver carve(memory.data() + offset);
    const char* first = carve.take<char>(3);
    const double* second = carve.take<double>(64);
    REQUIRE((detail::is_aligned(first, 256) && detail::is_aligned(second, 256)));
    REQUIRE(static_cast<const void*>(second + 64) <= memory.data() + offset + carve.bytes());
  }
}

}  // namespace kernels::support
