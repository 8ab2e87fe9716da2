"""The rows of a model with a linear predictor: where they lie, the map from θ to η, and sums over them."""
