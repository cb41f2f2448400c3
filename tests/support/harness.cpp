// Skipping, and a summary that counts what was skipped, since ctest reports a skip as a pass.
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
#include <cstdlib>
#include <fstream>
#include <map>

#include <support/harness.hpp>

namespace kernels::support {
namespace {

std::string& latest_reason() {
  static std::string reason;
  return reason;
}

/// Writes to the file named by KERNELS_TEST_SUMMARY, which ctest prints last.
class summary : public Catch::EventListenerBase {
 public:
  using EventListenerBase::EventListenerBase;

  void testCaseEnded(const Catch::TestCaseStats& stats) override {
    if (stats.totals.testCases.skipped > 0) ++skipped_[latest_reason()];
  }

  void testRunEnded(const Catch::TestRunStats& stats) override {
    const char* path = std::getenv("KERNELS_TEST_SUMMARY");
    if (path == nullptr) return;
    std::ofstream file(path);
    for (const auto& [reason, count] : skipped_) file << count << " tests were SKIPPED (" << reason << ")\n";
    const Catch::Counts& cases = stats.totals.testCases;
    file << "kernels_tests: " << cases.passed << " passed, " << cases.failed << " failed, " << cases.skipped
         << " skipped\n";
  }

 private:
  std::map<std::string, int> skipped_;
};

CATCH_REGISTER_LISTENER(summary)

}  // namespace

void skip(const std::string& reason) {
  latest_reason() = reason;
  SKIP(reason);
  std::abort();  // SKIP throws
}

void require_gpu(std::size_t gigabytes) {
  std::string reason = missing_gpu();
  if (reason.empty() && gigabytes > 0 && free_device_bytes() < gigabytes << 30) reason = "too little free GPU memory";
  if (reason.empty()) return;
  if (gpu_required()) FAIL("KERNELS_REQUIRE_GPU=1, but " << reason);
  skip(reason);
}

}  // namespace kernels::support
