"""What people read beside the coefficients: predictions, contrasts, margins and goodness of fit."""
