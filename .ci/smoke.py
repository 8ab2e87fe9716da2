"""Runs every family in an environment without the extras, and checks that each extra says how to get it."""

import importlib

import numpy as np

import cvxstat as cs

rng = np.random.default_rng(0)
X = rng.normal(size=(50, 3))
y = X.sum(axis=1) + rng.normal(size=50)
problems = [
    cs.regression("y ~ x", {"x": X[:, 0], "y": y}, noise=cs.Laplace()),
    cs.logistic(X, y > 0).subject_to(signs=lambda b: b >= 0),
    cs.poisson(X, y**2),
    cs.covariance(X, l1=0.1),
    cs.minimax_detector([[0.7, 0.2], [0.3, 0.8]]),
    cs.max_entropy(50).subject_to(mean=lambda p: y @ p == 1),
    cs.mixture(np.exp(X)),
    cs.calibrate({"y": y}, {"y": 20}),
    cs.chebyshev_bound(0, 1, A=[1], b=3),
    cs.chernoff_bound(cs.Laplace(), A=[1, 1], b=-5),
    cs.optimal_design(X, criterion="E"),
]
for problem in problems:
    for solver in (None, "CLARABEL", "SCS"):
        solution = problem.solve(solver=solver)
        assert solution.status == "optimal", solution
        assert solution._repr_html_()
assert problems[0].bootstrap(4, rng=0).n_failed == 0
assert cs.optimal_design("~ a", cs.candidates(a=(0, 1))).exact(4, rng=0).counts.sum() == 4
assert cs.aml(X.round(), y, operator=cs.Rounded()).solve().status == "stationary"
assert cs.total_least_squares(X, y, variance_ratio=1).solve().status != "inaccurate"

for package, use in [
    ("matplotlib", solution.plot),
    ("scikit-learn", lambda: importlib.import_module("cvxstat.sklearn")),
]:
    try:
        use()
    except ImportError as error:
        message = str(error)
    else:
        message = "nothing"
    assert f"pip install {package}" in message, message
print(f"Every family runs from {cs.__file__}")
