"""Factories of forecasts and maps."""

from dataclasses import replace

import numpy as np
import pytest

from htp_ros.core.displacement import ConstantVelocity
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.forecast import Forecaster


@pytest.fixture
def make_forecast():
    """Return a factory of constant-velocity forecasts at stamp 10."""

    def make(positions, velocities=0.0, covariance=None, occupancy_map=None):
        positions = np.array(positions, float).reshape(-1, 2)
        ids = list(map(str, range(len(positions))))
        forecaster = Forecaster(ConstantVelocity())
        forecaster.observe_tracks(9.6, ids, positions - 0.4 * np.array(velocities))
        forecaster.observe_tracks(10.0, ids, positions)
        forecast = replace(forecaster.predict(), map=occupancy_map)
        if covariance is None:
            return forecast
        return replace(forecast, covariance=np.broadcast_to(covariance, forecast.covariance.shape))

    return make


@pytest.fixture
def make_map():
    """Return a factory of 20 m maps around the origin, from walls (min x, min y, max x, max y)."""

    def make(*walls):
        cells = np.zeros((400, 400), np.int8)
        for wall in walls:
            indices = np.rint((np.array(wall) + 10) / 0.05).astype(int)
            first_column, first_row, end_column, end_row = indices
            cells[first_row:end_row, first_column:end_column] = 100
        return OccupancyMap.from_cells(cells, 0.05, (-10.0, -10.0, 0.0))

    return make
