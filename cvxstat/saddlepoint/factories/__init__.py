"""The ways in which covariates are recorded, and the reading of them."""
