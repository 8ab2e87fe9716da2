"""The errors and the warning that users see."""

from collections.abc import Iterable


class CvxstatError(Exception):
    """Base class of every error that cvxstat raises.

    Examples
    --------
    >>> import cvxstat as cs
    >>> issubclass(cs.NoEstimateError, cs.CvxstatError)
    True
    """


class InputError(CvxstatError, ValueError):
    """An argument cannot be used. The message names it, and the column or row at fault.

    Examples
    --------
    >>> import cvxstat as cs
    >>> cs.regression([[1.0], [2.0]], [1.0, 2.0, 3.0])
    Traceback (most recent call last):
    cvxstat.core.errors.InputError: y has 3 rows, but X has 2.
    """


class InfeasibleError(CvxstatError):
    """The constraints cannot hold together. The message names those in conflict.

    Examples
    --------
    >>> import cvxstat as cs
    >>> problem = cs.regression([[1.0], [2.0], [3.0]], [1.0, 2.0, 4.0])
    >>> problem.subject_to(floor=lambda b: b >= 1, ceiling=lambda b: b <= 0).solve()
    Traceback (most recent call last):
    cvxstat.core.errors.InfeasibleError: The constraints 'floor' and 'ceiling' cannot hold together.
    """


class NoEstimateError(CvxstatError):
    """No optimum is attained, or the data do not identify it. The message names the columns and a remedy.

    Examples
    --------
    >>> import cvxstat as cs
    >>> cs.logistic([[1.0], [2.0], [3.0], [4.0]], [0, 0, 1, 1]).solve()
    Traceback (most recent call last):
    cvxstat.core.errors.NoEstimateError: No finite estimate exists...
    """


class AccuracyWarning(UserWarning):
    """A solve ended without meeting its tolerance, so its status is ``"inaccurate"``.

    Examples
    --------
    >>> import warnings
    >>> import cvxstat as cs
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", cs.AccuracyWarning)  # treat an unproved answer as a failure
    ...     cs.regression([[1.0], [2.0], [3.0]], [1.0, 2.0, 4.0]).solve().status
    'optimal'
    """


def listed(items: Iterable[object], most: int = 12) -> str:
    """Quote names for a message: 'a', 'b' and 'c'."""
    words = [repr(str(item)) if isinstance(item, str) else str(item) for item in items]
    if len(words) > most:
        words[most:] = [f"{len(words) - most} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
