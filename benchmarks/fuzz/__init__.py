"""A seeded fuzzer for the certificates: random problems that are hard on purpose.

Each file of ``families/`` has one function, ``make(rng)``. `case` says how an answer to a planted problem is judged,
and `planting`, `matrices` and `extremes` hold what the families share. `benchmarks.harness` runs the cases and counts.
"""
