#include <array>
#include <cstdint>

#include <kernels/kernels.hpp>

int main() {
  const std::array<std::int32_t, 8> coords = {0, 0, 0, 0, 0, 1, 0, 0};
  std::array<std::int32_t, 6> neighbors{};
  const auto outcome = kernels::build_neighbor_map(
      kernels::cpu_reference{},
      {.rows = 2, .coords = coords.data(), .kernel = {3, 1, 1}, .neighbors = neighbors.data()});
  return outcome.ok() && neighbors == std::array<std::int32_t, 6>{-1, 0, 1, 0, 1, -1} ? 0 : 1;
}
