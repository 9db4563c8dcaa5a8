"""Limits on stamps, and the event that tells each stateful stage about a discontinuity."""

import math
from enum import Enum, auto
from typing import NamedTuple

MAX_REORDER_DELAY = 1.0  # s by which an accepted stamp may precede the newest one
MAX_FORWARD_STEP = 5.0  # s by which a stamp may follow the newest one without confirmation
DEFAULT_SENSOR_TIMEOUT = 1.5  # s; longer than the period of a 1 Hz sensor


class ResetKind(Enum):
    """Why stored samples are invalid. A forward jump needs no reset: it is only a gap."""

    ROLLBACK = auto()  # the newest stamp was an outlier, a few seconds ahead
    LOOP = auto()  # time went back into the span that this run has covered, as when a bag loops
    CLOCK_RESTART = auto()  # time went back to a stamp that this run has not covered
    FRAME_JUMP = auto()  # the fixed frame moved by an unknown amount: `Forecaster.restart`
    END_OF_RECORDING = auto()  # another recording of the site follows: `Forecaster.forget_people`
    FULL = auto()  # `Forecaster.reset`


class TimeReset(NamedTuple):
    """The argument of every stage's `reset`."""

    kind: ResetKind
    # Seconds. For ROLLBACK the last valid stamp; for LOOP and CLOCK_RESTART the first new stamp.
    stamp: float = math.nan
