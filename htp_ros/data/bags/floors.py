"""The maps on a bag's map topic, grouped by floor."""

import logging
from typing import NamedTuple

import numpy as np

from htp_ros.context.map_fingerprint import is_same_floor
from htp_ros.core.errors import InputError
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.data.bags.storage import Bag, Topic
from htp_ros.sources.occupancy_grid import read_occupancy_grid

log = logging.getLogger(__name__)


class Floor(NamedTuple):
    """A period in which the map topic shows one floor."""

    start_time: int  # nanoseconds on the recorder's clock
    frame: str
    map: OccupancyMap  # the period's last map, in `frame`; SLAM's last one has the most walls


def read_floors(bag: Bag, map_topic: Topic) -> list[Floor]:
    """Return the floors on `map_topic` of `bag` in time order. Invalid maps are skipped."""
    floors: list[Floor] = []
    last_error = None
    decode = bag.make_decoder(map_topic)
    for _, time, data in bag.read_serialized([map_topic]):
        try:
            frame, occupancy_map = read_occupancy_grid(decode(data))
        except (InputError, AttributeError) as error:  # The latter for a type with other fields.
            last_error = error
            continue
        # A floor that is visited again shares its cells, so that lift rides cost no memory.
        occupancy_map = next(
            (floor.map for floor in floors if floor.map == occupancy_map), occupancy_map
        )
        if floors and _is_map_update(floors[-1], frame, occupancy_map):
            floors[-1] = floors[-1]._replace(map=occupancy_map)
        else:
            # A latched map may be recorded after the first people, so the first applies at once.
            floors.append(Floor(time if floors else bag.start_time, frame, occupancy_map))
    if last_error:
        log.error(f"{bag.path}: {map_topic.name}: {last_error}; going on without this map")
    return floors


def _is_map_update(floor: Floor, frame: str, occupancy_map: OccupancyMap) -> bool:
    """Return whether `occupancy_map`, in `frame`, is also valid for the earlier time on `floor`."""
    # The same cells at another origin are the same floor, but the localiser's poses shift with it.
    has_other_origin = floor.map.origin != occupancy_map.origin
    is_moved = has_other_origin and np.array_equal(floor.map.cells, occupancy_map.cells)
    return frame == floor.frame and not is_moved and is_same_floor(floor.map, occupancy_map)
