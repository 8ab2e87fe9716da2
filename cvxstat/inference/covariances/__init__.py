"""From scores and information to the normal law of an estimate."""
