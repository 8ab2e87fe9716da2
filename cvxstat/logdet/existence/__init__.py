"""Whether a covariance problem has an answer, and the errors that say why not."""
