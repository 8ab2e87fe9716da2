"""What each kind of model gives to its covariance: scores and information."""
