"""The largest chance of leaving a polyhedron, over all laws with a given mean and covariance."""
