// What most benchmarks and examples include. .ci/tidy parses it once for all of them.
#pragma once

#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include <kernels/compiled.hpp>
