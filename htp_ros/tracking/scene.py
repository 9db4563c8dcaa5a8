"""The tracker's result at one stamp."""

from typing import NamedTuple

from htp_ros.core.arrays import Bools, Ints
from htp_ros.core.rejections import Rejection
from htp_ros.core.window import Window


class TrackedScene(NamedTuple):
    """The N people at a stamp, the robot included, with the most recently reported first."""

    window: Window  # `window.robot` is the robot's row, or -1
    keys: Ints  # (N,) the same for one person from stamp to stamp
    ids: list[str]
    observed: Bools  # (N,) False for a person who is known only from coasted positions
    rejections: list[Rejection]
    is_degraded: bool  # a reported position may be missing from the window, or may be false
