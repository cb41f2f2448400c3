// The library's version. A program that was written against one release works with every later one.
#pragma once

#define KERNELS_VERSION_MAJOR 0
#define KERNELS_VERSION_MINOR 2
#define KERNELS_VERSION_PATCH 0

/// One number to compare, as in `#if KERNELS_VERSION >= 200` for 0.2.0.
#define KERNELS_VERSION (KERNELS_VERSION_MAJOR * 10000 + KERNELS_VERSION_MINOR * 100 + KERNELS_VERSION_PATCH)
