"""One file for each family of problems. Its ``make(rng)`` returns a `benchmarks.outcomes.Check`."""
