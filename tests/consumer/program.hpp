// What main.cpp runs on the GPU: one of whole.cu, small.cu and plain.cpp.
#pragma once

namespace consumer {

/// How a process makes its very first calls: in a graph capture, or from several threads at once. Only whole.cu has
/// both.
enum class mode { capture, threads };

/// Each returns false if there is no GPU, and throws if a result is wrong.
bool run_first_copy(mode how);
bool run_second_copy(mode how);

}  // namespace consumer
