"""Chebyshev's and Chernoff's bounds on the chance of an event that half-spaces describe."""

from cvxstat.tails import plot as plot  # registers the drawings
from cvxstat.tails.chebyshev.problem import ChebyshevProblem, chebyshev_bound
from cvxstat.tails.chernoff.problem import ChernoffProblem, chernoff_bound
from cvxstat.tails.result import ChebyshevBound, ChernoffBound

__all__ = [
    "ChebyshevBound",
    "ChebyshevProblem",
    "ChernoffBound",
    "ChernoffProblem",
    "chebyshev_bound",
    "chernoff_bound",
]
