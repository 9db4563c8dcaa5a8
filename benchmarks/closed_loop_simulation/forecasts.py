"""The forecasts that the robots plan with: a model's, static people, and the true future."""

from dataclasses import replace

import numpy as np

from closed_loop_simulation.crowd import Crowd
from htp_ros.core.arrays import Floats
from htp_ros.core.displacement import make_isotropic_prediction
from htp_ros.core.forecast import Forecast
from htp_ros.forecast import Forecaster

EXACT_PATH_VARIANCE = 0.05**2  # square metres on each axis, for a path that is taken as certain


def compute_forecasts(crowd: Crowd, forecaster: Forecaster) -> list[Forecast]:
    """Return a forecast for each frame of `crowd`. `forecaster` keeps what it has learned."""
    forecaster.forget_people()
    forecaster.set_occupancy_map(crowd.map)
    forecasts = []
    for messages in crowd.messages_by_frame:
        for tracks in messages:
            forecaster.observe(tracks)
        forecasts.append(replace(forecaster.predict(), window=None))
    return forecasts


def make_static_forecast(forecast: Forecast) -> Forecast:
    """Return `forecast` with every person as a fixed obstacle, as in a planner with no forecast."""
    return replace_path(forecast, np.broadcast_to(forecast.position[:, None], forecast.path.shape))


def make_oracle_forecast(crowd: Crowd, forecast: Forecast) -> Forecast:
    """Return `forecast` with the paths that its people really take in `crowd`.

    A person who leaves the recording continues as forecast, with the last known error.
    """
    step_indices = np.arange(forecast.path.shape[1] + 1)
    true_path = crowd.truth.interpolate_positions(
        crowd.truth.get_person_indices(forecast.ids), forecast.stamp + forecast.step * step_indices
    )
    error = true_path - np.concatenate([forecast.position[:, None], forecast.path], axis=1)
    recorded_indices = np.isfinite(error[..., :1]) * step_indices[:, None]
    last_recorded_indices = np.maximum.accumulate(recorded_indices, axis=1)
    error = np.nan_to_num(np.take_along_axis(error, last_recorded_indices, axis=1))
    corrected = replace(forecast, position=forecast.position + error[:, 0])
    return replace_path(corrected, forecast.path + error[:, 1:])


def replace_path(forecast: Forecast, path: Floats) -> Forecast:
    """Return `forecast` with `path` (N, T, 2) as its only mode, at EXACT_PATH_VARIANCE."""
    prediction = make_isotropic_prediction(path, np.full(path.shape[:2], EXACT_PATH_VARIANCE))
    return replace(forecast, **vars(prediction))
