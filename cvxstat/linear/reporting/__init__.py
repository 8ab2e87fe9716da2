"""What a fit shows beside its estimate: absorbed effects, the prices of constraints, and the rest of its statement."""
