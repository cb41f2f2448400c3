// Macros of windows.h that clash with ordinary names.
#pragma once

#include <cstddef>  // libstdc++ removes min and max, when it is first included

// NOLINTBEGIN
#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))
#define small char
#define near
#define far
// NOLINTEND
