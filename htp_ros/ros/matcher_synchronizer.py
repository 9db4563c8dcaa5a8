"""Pairs messages of tracks with messages of skeletons by stamp, through message_filters."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from message_filters import ApproximateTimeSynchronizer, SimpleFilter
from rclpy.time import Time
from std_msgs.msg import Header

from htp_ros.core.recording import Message, Skeletons, Tracks
from htp_ros.core.stamps import NANOSECONDS_PER_SECOND
from htp_ros.core.time_reset import TimeReset
from htp_ros.forecast.stamp_filter import StampFilter

# Messages of each type. With this, a 100 Hz tracker can wait 1 s for a slow pose estimator.
QUEUE_SIZE = 100
_MAX_ROS_STAMP = 2**31 - 1  # seconds


class _StampedMessage(NamedTuple):
    """message_filters reads the stamp from `header`."""

    header: Header
    message: Message


class MessageSynchronizer:
    """Calls `on_pair` for each pair of messages. Each message is in at most one pair.

    Args:
        max_time_difference: The limit in seconds between the stamps of a pair.
        on_pair: Called with the tracks, the skeletons, and the skeletons' ROS stamp.
    """

    def __init__(
        self, max_time_difference: float, on_pair: Callable[[Tracks, Skeletons, Any], None]
    ) -> None:
        self._max_time_difference = max_time_difference
        self._on_pair = on_pair
        self._stamp_filter = StampFilter()
        self._last_stamps: dict[type, float] = {Tracks: math.nan, Skeletons: math.nan}
        self._inputs = self._create_inputs()

    @property
    def stamp_difference(self) -> float:
        """Seconds between the last stamps of the two types; NaN until both have arrived."""
        return abs(self._last_stamps[Tracks] - self._last_stamps[Skeletons])

    def add_message(self, message: Message) -> None:
        """Queue `message`, which is in the fixed frame, and report any pair that it completes."""
        self._last_stamps[type(message)] = message.stamp
        for event in self._stamp_filter.push(message).events:
            if isinstance(event, TimeReset):
                # A full queue drops its lowest stamp, so it would keep only those before the jump.
                self._inputs = self._create_inputs()
            else:
                nanoseconds = round(min(event.stamp, _MAX_ROS_STAMP) * NANOSECONDS_PER_SECOND)
                header = Header(stamp=Time(nanoseconds=nanoseconds).to_msg())
                self._inputs[type(event)].signalMessage(_StampedMessage(header, event))

    def _create_inputs(self) -> dict[type, Any]:
        """Return the input of a new synchroniser for each message type."""
        inputs: dict[type, Any] = {Tracks: SimpleFilter(), Skeletons: SimpleFilter()}
        synchronizer = ApproximateTimeSynchronizer(
            list(inputs.values()), QUEUE_SIZE, self._max_time_difference
        )
        synchronizer.registerCallback(
            lambda tracks, skeletons: self._on_pair(
                tracks.message, skeletons.message, skeletons.header.stamp
            )
        )
        return inputs
