"""The compiled operators: loading them, their shapes and FLOPs for tracing, and casts to the types they take."""

from . import flops, shapes  # noqa: F401  # which register theirs
