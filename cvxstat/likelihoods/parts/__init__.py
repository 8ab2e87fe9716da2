"""What a likelihood may bring beside its loss: existence, the search for a scale, and reporting."""
