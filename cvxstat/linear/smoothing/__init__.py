"""Choosing the strengths of smooth and pooled terms, and counting what freedom they leave."""
