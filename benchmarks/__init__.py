"""Speed, memory and statistical studies of the public API. Run ``python -m benchmarks --help``."""
