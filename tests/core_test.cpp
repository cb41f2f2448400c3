#include <cmath>
#include <string>
#include <type_traits>

#include <kernels/kernels.hpp>
#include <support/harness.hpp>

namespace {
struct foreign_half {
  std::uint16_t payload;
};

template <class Args, class First>
concept positional = requires(First first) { Args{first}; } || requires(First first) { Args{{}, first}; };
}  // namespace

template <>
struct kernels::element_traits<foreign_half> {
  using format = kernels::float16;
};

namespace kernels::support {

static_assert(std::is_trivially_copyable_v<status>);
static_assert(!positional<neighbor_map_args, int> && !positional<sparse_conv_forward_args<float>, int>);
static_assert(positional<size3, int>);
static_assert(element<foreign_half> && !element<int>);

TEST_CASE("a status owns its text, and cuts what does not fit", "[core]") {
  CHECK(status().ok());
  CHECK(status().message() == std::string("ok"));
  const status failure(errc::cuda_error, "x", {"call: ", std::string(500, 'a').c_str()}, 7);
  CHECK_FALSE(failure.ok());
  CHECK(failure.cuda_error() == 7);
  CHECK(failure.argument() == std::string("x"));
  CHECK(std::string(failure.message()).starts_with("call: aaaa"));
  CHECK(std::string(failure.message()).size() < 500);
}

TEST_CASE("integer takes any integer type, and saturates", "[core]") {
  CHECK(std::int64_t{integer(std::size_t{5})} == 5);
  CHECK(std::int64_t{integer(std::int8_t{-5})} == -5);
  CHECK(std::int64_t{integer(UINT64_MAX)} == INT64_MAX);
  CHECK(std::int64_t{integer()} == integer::unset);
}

TEST_CASE("16-bit formats have their known values", "[core]") {
  CHECK(to_compute(float16{0x3c00}) == 1);
  CHECK(to_compute(float16{0xfbff}) == -65504);
  CHECK(to_compute(float16{0x0001}) == 0x1p-24F);
  CHECK(to_compute(bfloat16{0xc020}) == -2.5F);
  CHECK(to_compute(foreign_half{0x4000}) == 2);
  CHECK(round_to<foreign_half>(0.5).payload == 0x3800);
  CHECK(round_to<float16>(65519.99).bits == 0x7bff);
  CHECK(round_to<float16>(65520.0).bits == 0x7c00);
  CHECK(round_to<bfloat16>(-1e300).bits == 0xff80);
  CHECK(round_to<float16>(-1e-300).bits == 0x8000);
}

TEMPLATE_TEST_CASE("every 16-bit value converts back, and every midpoint rounds once, to even", "[core]", float16,
                   bfloat16) {
  int wrong = 0;
  for (unsigned bits = 0; bits < 0x10000; ++bits) {
    const double value = to_compute(TestType{static_cast<std::uint16_t>(bits)});
    const double next = to_compute(TestType{static_cast<std::uint16_t>(bits + 1)});
    if (std::isnan(value)) {
      wrong += std::isnan(to_compute(round_to<TestType>(value))) ? 0 : 1;
      continue;
    }
    wrong += round_to<TestType>(value).bits == bits ? 0 : 1;
    if (!std::isfinite(next)) continue;
    const double middle = (value + next) / 2;
    wrong += round_to<TestType>(middle).bits == bits + bits % 2 ? 0 : 1;
    wrong += round_to<TestType>(std::nextafter(middle, value)).bits == bits ? 0 : 1;
    wrong += round_to<TestType>(std::nextafter(middle, next)).bits == bits + 1 ? 0 : 1;
  }
  CHECK(wrong == 0);
}

}  // namespace kernels::support
