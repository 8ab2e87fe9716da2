"""Many fits of one model: along a path of penalties, on resamples, and without its inequalities."""
