"""Forecasters with constant velocity as their model, so that the expected forecasts are known."""

import pytest

from htp_ros.core.displacement import ConstantVelocity
from htp_ros.forecast import Forecaster, Settings


@pytest.fixture(scope="session")
def make_forecaster():
    """`make_forecaster(**settings)` returns a new constant-velocity forecaster."""
    return lambda **settings: Forecaster(ConstantVelocity(), Settings(**settings))
