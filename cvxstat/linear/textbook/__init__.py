"""A linear model as a textbook writes it, in the user's own columns: its losses and priors, and their conjugates."""
