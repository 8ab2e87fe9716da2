"""What every family stands on: problems, results, inputs, constraints and the conic solvers."""
