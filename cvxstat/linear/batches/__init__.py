"""Least squares for many responses or many strengths at once, with the one certificate that such batches share."""
