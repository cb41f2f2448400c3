// The library's version. docs/changelog.md says what a program must do to upgrade.
#pragma once

#define KERNELS_VERSION_MAJOR 0
#define KERNELS_VERSION_MINOR 3
#define KERNELS_VERSION_PATCH 0

/// One number to compare, as in `#if KERNELS_VERSION >= 200` for 0.2.0.
#define KERNELS_VERSION (KERNELS_VERSION_MAJOR * 10000 + KERNELS_VERSION_MINOR * 100 + KERNELS_VERSION_PATCH)
