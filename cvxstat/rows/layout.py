"""Where the user's coefficients and intercepts lie among a model's parameters θ."""

from typing import Self

import cvxpy as cp
import numpy as np
from scipy import linalg, sparse

from cvxstat.conic.form import ConicForm
from cvxstat.core.errors import InputError
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import LARGE, Explicit, dense

FIXED = -1  # the position of a coefficient that is 0 by convention, as a reference class's are


@record
class Layout:
    """The map from θ to the *variables* on which constraints are stated: ``coef`` by rows, and then the intercepts.

    Columns are centred, which keeps their digits, so θ holds each intercept at the centre.

    Attributes
    ----------
    coefficients : ndarray of int, of shape (p,) or (p, outputs)
        The position in θ of each coefficient, or `FIXED`.
    intercepts : ndarray or sparse array of shape (intercepts, size)
        The user's intercepts, or an ordinal model's thresholds, are ``intercepts @ θ + level``.
    level : float
        What was subtracted from the response.
    centre : ndarray of shape (size,)
        What was subtracted from the column that each entry of θ multiplies.
    is_perspective : bool
        Whether the last entry of θ is 1/σ, by which all the others have been multiplied.
    n_auxiliary : int
        How many entries of θ only serve to state the problem, as a minimax fit's largest residual does.
    n_responses : int
        Several responses that are fitted jointly have equal blocks of θ, and of the rows, one after another.
    """

    coefficients: Indices
    intercepts: Explicit
    level: float
    centre: Floats
    is_perspective: bool = False
    n_auxiliary: int = 0
    n_responses: int = 1

    @classmethod
    def single(cls, centre: Floats, has_intercept: bool, level: float = 0.0, n_extra: int = 0) -> Self:
        """θ is the coefficients, then any intercept, and then `n_extra` parameters that constraints do not see."""
        p = len(centre)
        padded = np.zeros(p + has_intercept + n_extra)
        padded[:p] = centre
        intercepts = -padded[None][: int(has_intercept)]
        intercepts[:, p : p + 1] = 1
        return cls(np.arange(p), intercepts, level, padded)

    @property
    def size(self) -> int:
        return len(self.centre)

    @property
    def n_intercepts(self) -> int:
        return self.intercepts.shape[0]

    @property
    def n_variables(self) -> int:
        return self.coefficients.size + self.n_intercepts

    @property
    def last_output(self) -> Indices:
        """The position of one coefficient for each column."""
        return self.coefficients if self.coefficients.ndim == 1 else self.coefficients[:, -1]

    def variables(self, theta: Floats) -> Floats:
        moves = self.moves(theta)
        if self.is_perspective:
            moves /= theta[-1]
        moves[self.coefficients.size :] += self.level
        return moves

    def split(self, variables: Floats) -> tuple[Floats, Floats]:
        """The coefficients in their own shape, and the intercepts."""
        count = self.coefficients.size
        return variables[:count].reshape(self.coefficients.shape), variables[count:]

    @property
    def order(self) -> Indices:
        """Where each of a fit's ``params``, which begin with the intercepts, lies among the variables."""
        return (np.arange(self.n_variables) - self.n_intercepts) % self.n_variables

    def from_params(self, params: Floats) -> Floats:
        """The variables of these ``params``, which may follow another convention for a reference class.

        Where the first class's coefficient is 0 by convention, it is subtracted from every class's.
        """
        variables = np.roll(params, -self.n_intercepts)
        has_reference = (self.coefficients == FIXED).any() or not abs(self.intercepts).sum(axis=1).all()
        if not has_reference:
            return variables
        by_class = variables.reshape(-1, self.coefficients.shape[1])
        is_fixed = np.ones(len(by_class), bool)  # an intercept, which comes last, always is
        is_fixed[: len(self.coefficients)] = self.coefficients[:, 0] == FIXED
        return (by_class - np.where(is_fixed, by_class[:, 0], 0.0)[:, None]).ravel()

    def moves(self, steps: Floats) -> Floats:
        """``matrix @ steps``, for a vector or for columns."""
        positions = self.coefficients.ravel()
        picked = steps[positions]
        if self.coefficients.ndim > 1:  # only a class's can be fixed
            picked[positions == FIXED] = 0
        return np.concatenate([picked, self.intercepts.dot(steps)])

    @cached_property
    def matrix(self) -> Explicit:
        """The linear part of the map, before any division by 1/σ."""
        if self.n_variables * self.size <= LARGE:
            return self.moves(np.eye(self.size))
        picks = sparse.eye_array(self.size + 1, self.size, format="csr")[self.coefficients.ravel()]
        return sparse.vstack([picks, sparse.csr_array(self.intercepts)], format="csr")

    @property
    def origin(self) -> Floats:
        """The variables where the coefficients and the centred intercepts are 0."""
        return np.concatenate([np.zeros(self.coefficients.size), np.full(self.n_intercepts, self.level)])

    def jacobian(self, theta: Floats) -> Explicit:
        """The derivative of the variables in θ."""
        if not self.is_perspective:
            return self.matrix
        jacobian = self.moves(np.eye(self.size))
        jacobian[:, -1] -= self.moves(theta) / theta[-1]
        return jacobian / theta[-1]

    def parameters(self, variables: Floats, like: Floats) -> Floats:
        """The θ that has these variables. What they leave open, such as 1/σ, is as in `like`."""
        coefficients, intercepts = self.split((variables - self.origin) * (like[-1] if self.is_perspective else 1))
        theta = like.copy()
        free = self.coefficients != FIXED
        theta[self.coefficients[free]] = coefficients[free]
        own = self._intercept_positions
        theta[own] = 0
        theta[own] = np.linalg.lstsq(dense(self.intercepts[:, own]), intercepts - self.intercepts @ theta)[0]
        return theta

    def to_cvxpy(self, variables: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        """θ from the variables, with new ones for what they leave open, and the conventions that they must follow."""
        if self.is_perspective:
            raise InputError(
                "With an unknown scale, this likelihood is not convex in the coefficients themselves, so it has no "
                "cvxpy form. Give the noise its scale."
            )
        count = self.coefficients.size
        positions = self.coefficients.ravel()
        is_free = positions != FIXED
        identity = sparse.eye_array(self.size, format="csc")
        theta = identity[:, positions[is_free]] @ variables[:count][is_free] if count else np.zeros(self.size)
        conventions = [] if is_free.all() else [variables[:count][~is_free] == 0]
        own = self._intercept_positions
        if len(own):
            rest = variables[count:] - self.level - self.intercepts @ theta
            theta = theta + identity[:, own] @ (np.linalg.pinv(dense(self.intercepts[:, own])) @ rest)
            unreached = linalg.null_space(dense(self.intercepts[:, own]).T)
            conventions += [unreached.T @ rest == 0] if unreached.size else []
        extra = np.setdiff1d(np.arange(self.size), [*positions, *own])
        if len(extra):
            theta = theta + identity[:, extra] @ cp.Variable(len(extra), name="peak")
        return cp.Expression.cast_to_const(theta), conventions

    @property
    def _intercept_positions(self) -> Indices:
        return np.setdiff1d(np.flatnonzero(abs(self.intercepts).sum(axis=0)), self.coefficients)

    def restated(self, form: ConicForm) -> ConicForm:
        """A set of variables, as a set of θ."""
        count = self.coefficients.size
        is_in_place = self.coefficients.ndim == 1 and self.n_variables == self.size
        if is_in_place and not ((form.entries[1] >= count) & (form.entries[1] < form.n)).any():
            return form
        if self.is_perspective:
            return form.substitute(self.matrix[:, :-1], self.origin).perspective()
        return form.substitute(self.matrix, self.origin)
