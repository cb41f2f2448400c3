#pragma once

namespace consumer {

/// How a process makes its very first calls: in a graph capture, or from several threads at once.
enum class mode { capture, threads };

/// Each returns an exit status.
int run_first_copy(mode how);
int run_second_copy(mode how);

}  // namespace consumer
