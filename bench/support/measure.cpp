#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <thread>

#include <support/ceilings.hpp>
#include <support/measure.hpp>

namespace kernels::support {
namespace {

int failures = 0;

double median_of(int count, const std::function<double()>& sample) {
  std::vector<double> samples(count);
  std::ranges::generate(samples, sample);
  std::ranges::nth_element(samples, samples.begin() + count / 2);
  return samples[count / 2];
}

void report(benchmark::State& state, bool on_gpu, const measurement& result) {
  for ([[maybe_unused]] auto iteration : state) state.SetIterationTime(result.seconds);
  state.SetLabel(result.kernel);
  const bool arithmetic = result.flops > 0;
  const double rate = (arithmetic ? result.flops : result.bytes) / result.seconds;
  state.counters[arithmetic ? "TFLOP/s" : "GB/s"] = rate / (arithmetic ? 1e12 : 1e9);
  if constexpr (KERNELS_HAVE_CUDA != 0) {
    if (!on_gpu) return;
    state.counters[arithmetic ? "of_cublas_f16" : "of_copy"] = rate / (arithmetic ? cublas_flops() : copy_bandwidth());
  }
}

}  // namespace

void add_benchmark(const std::string& name, bool on_gpu, const std::function<measurement()>& body) {
  const auto run = [on_gpu, body](benchmark::State& state) {
    try {
      if (on_gpu && !missing_gpu().empty()) {
        if (gpu_required()) throw std::runtime_error("KERNELS_REQUIRE_GPU=1, but " + missing_gpu());
        throw skipped{missing_gpu()};
      }
      report(state, on_gpu, body());
    } catch (const skipped& skip) {
      state.SkipWithMessage(skip.reason);
    } catch (const std::exception& error) {
      ++failures;
      state.SkipWithError(error.what());
    }
  };
  benchmark::RegisterBenchmark(name, run)->UseManualTime()->Iterations(1)->Unit(benchmark::kMicrosecond);
}

int failed_benchmarks() { return failures; }

double seconds_per_call(bool on_gpu, const std::function<void()>& work) {
  if (!on_gpu) {
    return median_of(5, [&] {
      const auto start = std::chrono::steady_clock::now();
      work();
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    });
  }
  // Under load the GPU lowers its clock within tens of milliseconds. A rest keeps one benchmark out of the next.
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  const int calls = static_cast<int>(std::clamp(2e-3 / median_of(3, capture(work)), 5.0, 50.0));
  const auto replay = capture([&] {
    for (int i = 0; i < calls; ++i) work();
  });
  median_of(3, replay);  // warm-up
  return median_of(11, replay) / calls;
}

double seconds_per_call(bool on_gpu, sparse_conv_path forced, const std::function<void()>& work) {
  if constexpr (KERNELS_HAVE_CUDA != 0) {
    if (forced == sparse_conv_path::mma) {
      limit_shared_memory(true);
      const double seconds = seconds_per_call(on_gpu, work);
      limit_shared_memory(false);
      return seconds;
    }
  }
  return seconds_per_call(on_gpu, work);
}

double quick_seconds_per_call(const std::function<void()>& work) {
  const auto once = capture(work);
  const double alone = std::min(once(), once());
  const int calls = static_cast<int>(std::min(3e-4 / alone, 8.0));
  if (calls < 2) return std::min(alone, once());
  const auto replay = capture([&] {
    for (int i = 0; i < calls; ++i) work();
  });
  return std::min({replay(), replay(), replay()}) / calls;
}

}  // namespace kernels::support
