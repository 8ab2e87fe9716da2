"""Methods for a loss that is a sum of hinges, as in quantile regression."""
