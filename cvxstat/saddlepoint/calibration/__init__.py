"""The law of a recorded value's error: stated, or estimated from the counts of its cells or bands."""
