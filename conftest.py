"""Settings for every test and doctest."""

import os
import sys

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

os.environ["MPLBACKEND"] = "agg"
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    """Test processes run side by side, and BLAS threads would only fight over the cores."""
    with threadpool_limits(1):
        yield


@pytest.fixture(autouse=True)
def closed_figures():
    """Close what a test drew, since matplotlib warns when many figures are open."""
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
