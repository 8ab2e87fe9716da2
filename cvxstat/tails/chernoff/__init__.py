"""The best exponential bound on the chance of a polyhedron, under a known law."""
