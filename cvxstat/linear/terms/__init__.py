"""The terms whose sum is the objective: one class for each kind, with the affine functions that lie below it."""
