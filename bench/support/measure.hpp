// Registering and timing benchmarks, on either executor.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <support/executors.hpp>
#include <support/memory.hpp>
#include <support/random.hpp>

namespace kernels::support {

/// Each benchmark program defines this.
void register_benchmarks();

/// The useful work of one call: the least bytes that it must move, or its floating-point operations.
struct measurement {
  double seconds = 0;
  double bytes = 0, flops = 0;
  std::string kernel = {};
};

/// Thrown by a benchmark that lacks its data.
struct skipped {
  std::string reason;
};

void add_benchmark(const std::string& name, bool on_gpu, const std::function<measurement()>& body);

/// The reference's benchmarks are named reference/NAME.
template <class Executor>
void add(const std::string& name, const std::function<measurement()>& body) {
  add_benchmark(is_gpu<Executor> ? name : "reference/" + name, is_gpu<Executor>, body);
}

/// How many benchmarks failed; Google Benchmark's own exit status ignores them.
int failed_benchmarks();

/// The median time of a call. On the GPU, 5 to 50 calls are captured in a graph, which is replayed between events.
double seconds_per_call(bool on_gpu, const std::function<void()>& work);

/// The same for a sparse convolution. If it is forced onto the mma path, it has the shared memory of a GeForce card.
double seconds_per_call(bool on_gpu, sparse_conv_path forced, const std::function<void()>& work);

/// A rough time, for sweeps of thousands of shapes: the least of three replays, with no rest.
double quick_seconds_per_call(const std::function<void()>& work);

/// A call with the workspace that it needs.
template <class Executor, class Args>
std::function<void()> prepare(const Args& args) {
  return [args, workspace = array<Executor, std::byte>(workspace_bytes(Executor{}, args))] {
    throw_on_failure(kernels::run(make_executor<Executor>(workspace), args));
  };
}

/// Normal values, which repeat after about a million.
template <class Executor, class T>
array<Executor, T> random_array(std::int64_t size, double deviation = 1) {
  const array<Executor, T> values(static_cast<std::size_t>(size));
  values.tile(random_source(size).normal<T>(std::min<std::int64_t>(size, 1'000'003), deviation));
  return values;
}

}  // namespace kernels::support
