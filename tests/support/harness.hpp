// Runs one test body on either executor, with guard bands around every array and NaN in everything unwritten.
#pragma once

#include <algorithm>
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cstddef>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include <support/executors.hpp>
#include <support/memory.hpp>

namespace kernels::support {

/// Skips the running test, and counts the reason in the summary.
[[noreturn]] void skip(const std::string& reason);

/// Skips the running test if there is no GPU with this much free memory; under KERNELS_REQUIRE_GPU=1, fails it.
void require_gpu(std::size_t gigabytes = 0);

/// A harness does this itself, but Catch2 cannot skip from inside a CHECK.
template <class Executor>
void require_executor() {
  if constexpr (is_gpu<Executor>) require_gpu();
}

/// Bytes that are a NaN in every floating-point format, and as integers are neither a row, nor -1, nor 0.
template <class T>
std::vector<T> poison(std::size_t count) {
  std::vector<T> values(count);
  auto* bytes = reinterpret_cast<unsigned char*>(values.data());
  for (std::size_t i = 0; i < count * sizeof(T); ++i) bytes[i] = i % 2 == 0 ? 0xfe : 0xff;
  return values;
}

template <class T>
bool same_bits(const std::vector<T>& a, const std::vector<T>& b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size() * sizeof(T)) == 0);
}

/// The first `count` values. Requires that the rest were not written.
template <class T>
std::vector<T> written_part(std::vector<T> values, std::int64_t count) {
  const std::vector<T> rest(values.begin() + count, values.end());
  REQUIRE(same_bits(rest, poison<T>(rest.size())));
  values.resize(count);
  return values;
}

/// Packed rows of `cols`, each followed by `padding` poisoned elements.
template <class T>
std::vector<T> padded(const std::vector<T>& packed, std::int64_t cols, int padding) {
  const std::vector<T> gap = poison<T>(padding);
  std::vector<T> spread;
  for (auto row = packed.begin(); row != packed.end(); row += cols) {
    spread.insert(spread.end(), row, row + cols);
    spread.insert(spread.end(), gap.begin(), gap.end());
  }
  return spread;
}

/// The inverse. Requires that nothing between the rows was written.
template <class T>
std::vector<T> unpadded(const std::vector<T>& spread, std::int64_t cols, int padding) {
  std::vector<T> packed;
  for (auto row = spread.begin(); row != spread.end(); row += cols + padding)
    packed.insert(packed.end(), row, row + cols);
  REQUIRE(same_bits(padded(packed, cols, padding), spread));
  return packed;
}

template <class Executor>
class harness {
 public:
  harness() { require_executor<Executor>(); }

  /// A poisoned array that starts `misalign` elements past a 256-byte boundary.
  template <class T>
  array<Executor, T> output(std::int64_t size, int misalign = 0) {
    if (size == 0) return {};
    const std::size_t before = guard_bytes + static_cast<std::size_t>(misalign) * sizeof(T);
    const std::size_t bytes = static_cast<std::size_t>(size) * sizeof(T);
    const auto memory = allocate<Executor>(before + bytes + guard_bytes);
    const bytes_view whole(memory, 0, before + bytes + guard_bytes);
    whole.tile(pattern());
    guards_.push_back({whole, 0, before});
    guards_.push_back({whole, before + bytes, guard_bytes});
    return {memory, before, static_cast<std::size_t>(size)};
  }

  template <class T>
  array<Executor, T> input(const std::vector<T>& values, int misalign = 0) {
    auto result = output<T>(std::ssize(values), misalign);
    result.write(values);
    return result;
  }

  /// A row count in the executor's memory, or null.
  const std::int32_t* count(std::optional<std::int32_t> rows) {
    return rows ? input(std::vector<std::int32_t>{*rows}).data() : nullptr;
  }

  /// Exactly this many poisoned bytes, badly aligned.
  buffer bytes(std::size_t count) { return output<std::byte>(static_cast<std::int64_t>(count), 2); }

  buffer storage(const sparse_conv_plan_args& args) { return bytes(plan_bytes(Executor{}, args)); }
  buffer storage(const coordinate_table_args& args) { return bytes(table_bytes(Executor{}, args)); }

  template <class Args>
  Executor executor(const Args& args) {
    return make_executor<Executor>(bytes(workspace_bytes(Executor{}, args)));
  }

  /// Makes the call, with the workspace it asks for, and requires success.
  template <class Args>
  void run(const Args& args) {
    finish(kernels::run(executor(args), args));
  }

  void finish(const status& outcome) {
    INFO(outcome.message());
    REQUIRE(outcome.ok());
    for (const guard& band : guards_) {
      const auto found = band.memory.read(band.first, band.count);
      REQUIRE(std::memcmp(found.data(), pattern().data() + band.first % 2, band.count) == 0);
    }
  }

  /// The names of the call's kernels, template arguments included.
  template <class Args>
  auto launched_by(const Args& args) {
    const Executor where = executor(args);
    return kernels_launched_by([&] { throw_on_failure(kernels::run(where, args)); });
  }

  /// Checks that the call launches a kernel whose name starts with `expected`.
  template <class Args>
  void check_launches(const Args& args, const std::string& expected) {
    const auto launched = launched_by(args);
    CAPTURE(expected, launched);
    CHECK(std::ranges::any_of(launched, [&](const std::string& name) { return name.starts_with(expected); }));
  }

  /// Requires that the call is refused for this argument, and changes no array of this harness.
  template <class Args>
  void refuses(const Args& args, const std::string& argument, errc code = errc::invalid_argument) {
    refuses(executor(args), args, argument, code);
  }

  /// A function of (argument, spoil), which requires that of `args` after spoil(args).
  template <class Args>
  auto refusals_of(const Args& args) {
    return [this, args](const std::string& argument, auto spoil) {
      Args spoiled = args;
      spoil(spoiled);
      refuses(spoiled, argument);
    };
  }

  template <class Args>
  void refuses(const Executor& where, const Args& args, const std::string& argument, errc code) {
    const auto before = contents();
    const status outcome = kernels::run(where, args);
    INFO(outcome.message());
    CHECK(outcome.code() == code);
    CHECK(outcome.argument() == argument);
    CHECK(std::string(outcome.message()).find(": " + argument + " ") != std::string::npos);
    CHECK(same_bits(contents(), before));
  }

 private:
  using bytes_view = array<Executor, std::byte>;
  static constexpr std::size_t guard_bytes = 1024;

  struct guard {
    bytes_view memory;
    std::size_t first, count;
  };

  static const std::vector<std::byte>& pattern() {
    static const auto bytes = poison<std::byte>(1 << 20);
    return bytes;
  }

  [[nodiscard]] std::vector<std::byte> contents() const {
    std::vector<std::byte> all;
    for (const guard& band : guards_) {
      if (band.first != 0) continue;
      const auto part = band.memory.read();
      all.insert(all.end(), part.begin(), part.end());
    }
    return all;
  }

  std::vector<guard> guards_;
};

}  // namespace kernels::support
