#include <benchmark/benchmark.h>

#include <support/measure.hpp>

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  kernels::support::register_benchmarks();
  const std::size_t matched = benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return matched > 0 && kernels::support::failed_benchmarks() == 0 ? 0 : 1;
}
