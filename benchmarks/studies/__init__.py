"""Comparisons with peers, and simulations. Each module has ``run(settings)``, which yields titled tables."""
