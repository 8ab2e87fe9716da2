"""What every plot needs: axes, labels that stay text, and the table of drawing functions."""

from functools import singledispatch
from typing import Any

from cvxstat.core.arguments import require_extra
from cvxstat.core.errors import InputError

pyplot = require_extra("matplotlib.pyplot", "matplotlib", "Plotting")


@singledispatch
def draw(subject: Any, ax: Any) -> None:
    """Draw `subject` on `ax`. Each module of this package registers the types of its family."""
    raise InputError(f"There is no plot of a {type(subject).__name__}.")


def plot(subject: Any, ax: Any = None, **options: Any) -> Any:
    """Draw a result or a law, as its own ``plot`` method does.

    Parameters
    ----------
    subject : object
        What to draw.
    ax : matplotlib.axes.Axes, optional
        Where to draw it. By default, on a new figure.
    **options
        Choices that belong to that kind of plot.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import cvxstat as cs
    >>> from cvxstat.plots import plot
    >>> plot(cs.Huber(scale=1)).get_title()
    'Huber(k=1.345, scale=1)'
    """
    ax = pyplot.subplots(layout="constrained")[1] if ax is None else ax
    draw(subject, ax, **options)
    return ax


def text(label: object) -> str:
    """A user's label, which matplotlib must not read as mathematics."""
    return str(label).replace("$", r"\$")
