#include <array>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <numeric>
#include <string_view>
#include <vector>

#include <kernels/neighbor_map.hpp>
#include <kernels/recurrent_state.hpp>
#include <kernels/version.hpp>

#include "program.hpp"

static_assert(KERNELS_VERSION >= 200);

static bool builds_a_map() {
  const std::array<std::int32_t, 8> coords = {0, 0, 0, 0, 0, 1, 0, 0};
  std::array<std::int32_t, 6> neighbors{};
  const auto outcome = kernels::build_neighbor_map(
      kernels::cpu_reference{},
      {.rows = 2, .coords = coords.data(), .kernel = {3, 1, 1}, .neighbors = neighbors.data()});
  return outcome.ok() && neighbors == std::array<std::int32_t, 6>{-1, 0, 1, 0, 1, -1};
}

/// Large enough for the cpu executor to use OpenMP, where this project found it.
static bool updates_a_state() {
  std::vector<float> tokens(std::size_t{1000} * 700);
  std::iota(tokens.begin(), tokens.end(), 1.0F);
  const auto windows_from = [&](auto executor) {
    std::vector<float> windows(tokens.size());
    const auto outcome = kernels::recurrent_state_forward<float>(
        executor, {.shape = {1, 1000, 0, 700}, .q = tokens.data(), .conv_x = windows.data()});
    return outcome.ok() ? windows : std::vector<float>();
  };
  const std::vector<float> windows = windows_from(kernels::cpu{});
  return !windows.empty() && windows == windows_from(kernels::cpu_reference{});
}

/// CONSUMER_COPIES is how many copies of the GPU code the program has.
static bool runs_on_gpu([[maybe_unused]] consumer::mode how) {
#if CONSUMER_COPIES == 2
  return consumer::run_first_copy(how) && consumer::run_second_copy(how);
#elif CONSUMER_COPIES == 1
  return consumer::run_first_copy(how);
#else
  return false;
#endif
}

/// With no argument it checks the host's calls. With `capture` or `threads`, the GPU's, or gives 77 if there is none.
int main(int count, char** arguments) {
  try {
    if (count == 1) return builds_a_map() && updates_a_state() ? 0 : 1;
    return runs_on_gpu(std::string_view(arguments[1]) == "threads" ? consumer::mode::threads : consumer::mode::capture)
               ? 0
               : 77;
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "error: %s\n", failure.what());
    return 1;
  }
}
