"""Random models of real data, each judged by NumPy and HiGHS. Only cvxstat's public names are used.

`datasets`, `terms` and `families` draw a `model.Model`. Its `likelihoods` state it again as a `smooth` or a `piecewise`
objective, `existence` decides whether it has an estimate, and `judge` sets cvxstat's answer against both.
"""
