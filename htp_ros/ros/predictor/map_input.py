"""The `map` topic and the `map_id` parameter."""

from collections.abc import Callable
from typing import NamedTuple

from nav_msgs.msg import OccupancyGrid
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSPolicyKind, QoSProfile
from rclpy.qos_overriding_options import QoSOverridingOptions

from htp_ros.core.errors import InputError
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.forecast.forecaster import Forecaster
from htp_ros.ros.diagnostics import DiagnosticSection
from htp_ros.ros.subscriptions import inspect_publishers
from htp_ros.sources.frames import LATEST_STAMP, TransformSource, lookup_pose, to_planar_pose
from htp_ros.sources.input_transformer import InputTransformer
from htp_ros.sources.occupancy_grid import read_occupancy_grid

_OVERRIDABLE_POLICIES = (QoSPolicyKind.RELIABILITY, QoSPolicyKind.DURABILITY)
_MAX_SHOWN_FRAME_LENGTH = 100  # characters of a frame id in a diagnostic


class _ReceivedMap(NamedTuple):
    frame: str
    occupancy_map: OccupancyMap  # in that frame


class MapInput:
    """Gives the forecaster each map, once TF knows its frame. A malformed map changes nothing.

    Attributes:
        change_count: Number of maps that the forecaster has been given.
    """

    def __init__(
        self,
        node: Node,
        forecaster: Forecaster,
        input_transformer: InputTransformer,
        transforms: TransformSource,
        on_map: Callable[[], None],
    ) -> None:
        """Subscribe to `map`.

        Args:
            node: Owns the subscription.
            forecaster: Receives the maps.
            input_transformer: Names the fixed frame, and is told the map's frame.
            transforms: Locates the map's frame in the fixed frame.
            on_map: Called after each valid message. It should lead to `update`.
        """
        self.change_count = 0
        self._node = node
        self._forecaster = forecaster
        self._input_transformer = input_transformer
        self._transforms = transforms
        self._on_map = on_map
        self._pending_map: _ReceivedMap | None = None  # waits for its transform
        self._current_map: _ReceivedMap | None = None
        self._rejection_reason: str | None = None  # of the last message
        self._message_count = 0
        self._subscription = node.create_subscription(
            OccupancyGrid,
            "map",
            self._on_message,
            QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL),
            qos_overriding_options=QoSOverridingOptions(_OVERRIDABLE_POLICIES),
        )

    def set_map_id(self, map_id: str) -> None:
        """Name the floor, for the current map and all later ones."""
        self._forecaster.context.set_map_id(map_id)

    def update(self) -> None:
        """Give the forecaster the pending map, if TF has any transform for its frame."""
        received = self._pending_map
        if received is None:
            return
        fixed_frame = self._input_transformer.settings.fixed_frame
        matrix = lookup_pose(self._transforms, received.frame, fixed_frame, LATEST_STAMP)
        if matrix is None:
            return
        self._pending_map = None
        self._current_map = received
        self._input_transformer.map_frame = received.frame
        pose = to_planar_pose(matrix)
        self._forecaster.set_map_frame(pose)
        self._forecaster.set_occupancy_map(
            received.occupancy_map.transform(pose), self._forecaster.context.map_id
        )
        self.change_count += 1

    def get_diagnostics(self) -> DiagnosticSection:
        """Return the map's status for /diagnostics. Having no map is not a problem."""
        publishers, publisher_problem = inspect_publishers(self._node, self._subscription)
        section = DiagnosticSection(
            {"messages": self._message_count, "publishers": len(publishers)}
        )
        if self._current_map:
            frame, occupancy_map = self._current_map
            row_count, column_count = occupancy_map.cells.shape
            section.values["frame"] = frame[:_MAX_SHOWN_FRAME_LENGTH]
            section.values["cells"] = f"{column_count} x {row_count}"
            section.values["resolution (m)"] = occupancy_map.resolution
        section.values["in use"] = self._current_map is not None
        section.values["map_id"] = self._forecaster.context.map_id

        if publisher_problem:
            section.problems["map publishers"] = publisher_problem
        if self._rejection_reason:
            fallback = "the previous one" if self._current_map else "none"
            section.problems["map"] = (
                f"rejected a map, and using {fallback}: {self._rejection_reason}"
            )
        if self._pending_map:
            frame = self._pending_map.frame[:_MAX_SHOWN_FRAME_LENGTH]
            fixed_frame = self._input_transformer.settings.fixed_frame
            section.problems["map transform"] = (
                f"the map waits for the transform from {frame!r} to {fixed_frame!r}"
            )
        return section

    def close(self) -> None:
        """Unsubscribe."""
        self._node.destroy_subscription(self._subscription)

    def _on_message(self, message: OccupancyGrid) -> None:
        self._message_count += 1
        try:
            received = _ReceivedMap(*read_occupancy_grid(message))
        except InputError as error:
            self._rejection_reason = str(error)
            return
        self._rejection_reason = None
        # SLAM publishes its map again whether or not it has changed.
        self._pending_map = None if received == self._current_map else received
        self._on_map()
