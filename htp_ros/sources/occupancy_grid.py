"""Reading a `nav_msgs/OccupancyGrid`, whether rclpy or a bag reader decoded it."""

import math
from typing import Any

import numpy as np

from htp_ros.core.errors import InputError
from htp_ros.core.occupancy_map import OccupancyMap

MAX_TILT = math.radians(5)


def read_occupancy_grid(message: Any) -> tuple[str, OccupancyMap]:
    """Return the frame of `message`, and its map in that frame.

    Raises:
        InputError: The message is malformed, or the map is too large.
    """
    frame = message.header.frame_id.removeprefix("/")
    if not frame:
        raise InputError("the map's header.frame_id is empty")
    info = message.info
    cells = np.asarray(message.data, np.int8)  # a view of the message's own bytes
    if len(cells) != info.width * info.height:
        raise InputError(
            f"the map's data has {len(cells):,} cells, but its info.width is {info.width} and its "
            f"info.height is {info.height}"
        )

    # A quaternion that was never filled is all zeros, for which both angles are 0.
    rotation = info.origin.orientation
    tilt = 2 * math.atan2(math.hypot(rotation.x, rotation.y), math.hypot(rotation.z, rotation.w))
    yaw = 2 * math.atan2(rotation.z, rotation.w)
    if tilt > MAX_TILT:
        raise InputError(
            f"the map's info.origin is tilted by {math.degrees(tilt):.0f} degrees; a floor plan "
            f"may be tilted by at most {math.degrees(MAX_TILT):.0f}"
        )
    origin = (info.origin.position.x, info.origin.position.y, yaw)
    # The shortest decimal that the message's float32 stands for, as a map.yaml would give it.
    resolution = float(str(np.float32(info.resolution)))
    grid = cells.reshape(info.height, info.width)
    return frame, OccupancyMap.from_cells(grid, resolution, origin)
