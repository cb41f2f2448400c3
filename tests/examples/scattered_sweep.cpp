// Prints a sweep of 23 x 23 points, far apart and in odd cells on every axis, so that each reaches 8 cells at stride 2.
#include <cstdio>

int main() {
  const auto metres = [](int i) { return -54 + 0.075F * (static_cast<float>(48 * i + 17) + 0.5F); };
  for (int i = 0; i < 23 * 23; ++i) {
    const float point[] = {metres(i / 23), metres(i % 23), -0.7F, 1};
    if (std::fwrite(point, sizeof(point), 1, stdout) != 1) return 1;
  }
}
