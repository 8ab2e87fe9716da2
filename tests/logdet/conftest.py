import numpy as np
import pytest


@pytest.fixture(scope="session")
def autoregressive():
    def rows(rho, m, n, seed=0):
        lags = np.abs(np.subtract.outer(range(n), range(n)))
        return np.random.default_rng(seed).normal(size=(m, n)) @ np.linalg.cholesky(rho**lags).T

    return rows
