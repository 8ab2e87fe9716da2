"""The objective in standardised coordinates, and the Newton method that minimises it."""
