"""The benchmarks that are run from Python."""
