"""The density of a sum of independent variables, by the saddle point and its correction."""
