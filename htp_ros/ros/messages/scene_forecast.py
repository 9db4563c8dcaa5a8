"""The `scene_forecast` topic: everything that the collision probability depends on."""

from array import array

import numpy as np
from geometry_msgs.msg import Point
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.serialization import deserialize_message
from std_msgs.msg import Header

from htp_ros.core.arrays import Floats
from htp_ros.core.forecast import Forecast
from htp_ros.core.geometry import Pose
from htp_ros.core.occupancy_map import WALL_THRESHOLD, OccupancyMap
from htp_ros.core.unseen import OccludedPeople, UndetectedDensity
from htp_ros.msg import (
    DensityGrids,
    GridLayout,
    OccludedPerson,
    PredictedPath,
    Predictions,
    SceneForecast,
    WallGrid,
)
from htp_ros.planning.mixture_paths import RISK_MODE_COUNT
from htp_ros.planning.walking_range import crop_walls
from htp_ros.ros.messages.predictions import reduce_modes
from htp_ros.ros.messages.predictions_cdr import serialize_predictions


class SceneForecastPublisher:
    """Publishes a `SceneForecast` for every `Predictions` message, while there is a subscriber."""

    def __init__(self, node: Node, step: float) -> None:
        """Create the publisher on `node`. `step` is the model's, in seconds."""
        self._node = node
        self._step = step
        self._publisher = node.create_publisher(SceneForecast, "scene_forecast", 1)

    def publish(self, header: Header, status: int, forecast: Forecast | None) -> None:
        """Publish `forecast`, with all of its modes, under the `header` and `status` given."""
        if self._publisher.get_subscription_count():
            self._publisher.publish(make_scene_message(header, status, self._step, forecast))

    def close(self) -> None:
        """Wait briefly for the delivery of the last message, and destroy the publisher."""
        self._publisher.wait_for_all_acked(Duration(seconds=0.5))
        self._node.destroy_publisher(self._publisher)


def make_scene_message(
    header: Header, status: int, step: float, forecast: Forecast | None
) -> SceneForecast:
    """Return the message from which `forecast_from_message` restores the collision probability.

    Args:
        header: The forecast's stamp and the fixed frame.
        status: OK, DEGRADED or STALE.
        step: Seconds between the points of a path.
        forecast: The people, or None before the first input.
    """
    reduced_forecast = forecast and reduce_modes(forecast, RISK_MODE_COUNT)
    data = serialize_predictions(header, status, step, reduced_forecast)
    predictions = deserialize_message(data, Predictions)
    message = SceneForecast(
        header=header, status=int(status), step=predictions.step, persons=predictions.persons
    )
    if forecast is None or status == SceneForecast.STALE:
        return message
    positions = forecast.position
    if forecast.occluded is not None:
        message.occluded = _make_occluded_people(forecast.occluded)
        positions = np.concatenate([positions, forecast.occluded.likeliest_positions])
    if forecast.undetected is not None:
        message.undetected = _make_density_grids(forecast.undetected)
    walls = forecast.map and crop_walls(forecast.map, positions)
    if walls is not None:
        message.walls = _make_wall_grid(walls)
    return message


def _make_occluded_people(people: OccludedPeople) -> list[OccludedPerson]:
    return [
        OccludedPerson(
            id=person_id,
            existence=float(people.existence[index]),
            since_seen=float(people.since_seen[index]),
            modes=list(
                map(
                    _make_path,
                    people.mode_probability[index].tolist(),
                    people.modes[index],
                    people.mode_covariance[index],
                )
            ),
        )
        for index, person_id in enumerate(people.ids)
    ]


def _make_path(probability: float, points: Floats, covariance: Floats) -> PredictedPath:
    """Return a message from (S, 2) `points` and their (S, 2, 2) `covariance`."""
    return PredictedPath(
        probability=probability,
        x=array("d", points[:, 0].tolist()),
        y=array("d", points[:, 1].tolist()),
        cov_xx=array("f", covariance[:, 0, 0].tolist()),
        cov_xy=array("f", covariance[:, 0, 1].tolist()),
        cov_yy=array("f", covariance[:, 1, 1].tolist()),
    )


def _make_density_grids(undetected: UndetectedDensity) -> DensityGrids:
    density = undetected.density
    message = DensityGrids(layers=len(density))
    message.layout = _make_layout(undetected.origin, undetected.resolution, density.shape[1:])
    message.density = array("f", density.astype(np.float32).tobytes())
    return message


def _make_wall_grid(walls: OccupancyMap) -> WallGrid:
    message = WallGrid(crossing_rate=float(walls.wall_crossing_rate))
    message.layout = _make_layout(walls.origin, walls.resolution, walls.cells.shape)
    message.wall_bits = array("B", np.packbits(walls.cells >= WALL_THRESHOLD).tobytes())
    return message


def _make_layout(origin: Pose, resolution: float, shape: tuple[int, ...]) -> GridLayout:
    return GridLayout(
        origin=Point(x=float(origin[0]), y=float(origin[1])),
        yaw=float(origin[2]),
        resolution=float(resolution),
        height=shape[0],
        width=shape[1],
    )
