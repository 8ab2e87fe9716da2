"""The design problem as a plain cvxpy model, in the user's units."""

import cvxpy as cp
import numpy as np

from cvxstat.conic.modeling.naming import Named
from cvxstat.core.arguments import require_memory
from cvxstat.core.types import Floats
from cvxstat.design.factories.aim import Aim
from cvxstat.design.factories.inputs import Candidates
from cvxstat.design.information.spectrum import root_of
from cvxstat.design.information.whitening import flattened


def objective(
    candidates: Candidates, aim: Aim, prior: Floats, least_losses: Floats | None, weights: cp.Variable
) -> tuple[cp.Expression, list[cp.Constraint]]:
    """The mean criterion over the scenarios, or given their `least_losses`, the reciprocal of the least efficiency."""
    regressors, n = candidates.points.regressors, len(candidates.names)
    require_memory(50.0 * regressors.size * n, "The cvxpy form", "Call solve(), which does not build it.")
    targets = target_columns(candidates, aim)
    values, constraints = [], []
    for V, K, root in zip(regressors, targets, prior, strict=True):
        outer = Named("outer_products", np.einsum("kri,krj->ijk", V, V).reshape(n * n, -1))
        M = cp.reshape(outer @ weights, (n, n), order="C")
        value, needed = _criterion(aim.name, M + Named("M0", root.T @ root) if root.size else M, K)
        values.append(value)
        constraints += needed
    constraints += [weights >= 0, cp.sum(weights) == 1]
    if least_losses is None:
        return values[0] if len(values) == 1 else candidates.probabilities @ cp.hstack(values), constraints
    if aim.name == "D":
        return cp.exp(cp.max(cp.hstack(values) / targets.shape[2] - least_losses)), constraints
    return cp.max(cp.multiply(np.exp(-least_losses), cp.hstack(values))), constraints


def target_columns(candidates: Candidates, aim: Aim) -> Floats:
    """K in each scenario, in the user's units."""
    targets = flattened(candidates.points.regressors) if aim.targets is None else aim.targets
    return root_of(targets.mT @ targets / aim.n_points) if aim.name == "I" else targets.mT


def _criterion(name: str, M: cp.Expression, targets: Floats) -> tuple[cp.Expression, list[cp.Constraint]]:
    """A function of ``Kᵀ M⁻ K``. Matrix inequalities bound that, even where M is singular."""
    n, q = targets.shape
    K = Named("K", targets)
    if name == "D" and q == n:
        return -cp.log_det(M), []
    if name == "D":
        information = cp.Variable((q, q), symmetric=True, name="information")
        return -cp.log_det(information), [M >> K @ information @ K.T]
    covariance = cp.Variable((q, q), symmetric=True, name="covariance")
    size = cp.lambda_max if name == "E" else cp.trace
    return size(covariance), [cp.bmat([[M, K], [K.T, covariance]]) >> 0]
