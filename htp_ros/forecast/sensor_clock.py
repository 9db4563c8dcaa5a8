"""What `StampFilter` knows about one sensor's clock, and which of two clocks is to be trusted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from htp_ros.core.recording import Tracks
from htp_ros.core.time_reset import MAX_FORWARD_STEP, MAX_REORDER_DELAY

# Seconds from stamp to reception for a sensor whose clock agrees with the receiver's.
MIN_PLAUSIBLE_DELAY = -0.25
MAX_PLAUSIBLE_DELAY = MAX_REORDER_DELAY
MIN_UNIX_STAMP = 1e9  # s, in 2001; a smaller stamp is an uptime or a simulated time


@dataclass(eq=False)
class SensorClock:
    """Times are in seconds."""

    first_stamp: float = math.nan  # of its first tracks message
    last_stamp: float = math.nan  # of the latest tracks message, accepted or not
    last_delay: float = 0.0  # from that stamp to its reception; 0 if unknown
    last_accepted_stamp: float = -math.inf  # -inf if none is on the current timeline
    period: float = MAX_REORDER_DELAY  # between its two newest accepted stamps
    pending: list[Tracks] = field(default_factory=list)  # off the timeline, and not yet rejected
    first_pending_stamp: float = math.nan
    mismatch_count: int = 0  # consecutive messages off the timeline that agree with each other
    is_faulty: bool = False  # another sensor contradicted it, and none has agreed with it since

    @property
    def is_mismatch_confirmed(self) -> bool:
        """Whether the clock itself is off the timeline, as opposed to one outlier stamp."""
        return self.mismatch_count >= 2

    def is_continued_by(self, stamp: float) -> bool:
        """Return whether `stamp` can follow the latest stamp without a jump of this clock."""
        return 0 < stamp - self.last_stamp <= MAX_FORWARD_STEP

    def is_consistent_with(self, clock: "SensorClock") -> bool:
        """Return whether this clock has pending messages that confirm the time of `clock`."""
        return (
            bool(self.pending)
            and abs(self.last_stamp - clock.last_stamp) <= MAX_FORWARD_STEP
            # A clock that is known to be wrong must not confirm a correct sensor's outlier.
            and self.is_faulty == clock.is_faulty
        )

    def add_pending(self, tracks: Tracks) -> None:
        """Keep `tracks`, whose stamp is off the timeline, until it is accepted or rejected."""
        if not self.pending:
            self.first_pending_stamp = tracks.stamp
        self.pending.append(tracks)
        self.mismatch_count += 1
        self._record_stamp(tracks)

    def record_accepted(self, tracks: Tracks) -> None:
        """Record that the stamp of `tracks` is on the timeline."""
        if tracks.stamp > self.last_accepted_stamp:
            if self.last_accepted_stamp > -math.inf:
                self.period = tracks.stamp - self.last_accepted_stamp
            self.last_accepted_stamp = tracks.stamp
        self.mismatch_count = 0
        self._record_stamp(tracks)

    def _record_stamp(self, tracks: Tracks) -> None:
        if math.isnan(self.first_stamp):
            self.first_stamp = tracks.stamp
        self.last_stamp = tracks.stamp
        self.last_delay = tracks.delay


def has_priority(challengers: Sequence[SensorClock], incumbents: Sequence[SensorClock]) -> bool:
    """Return whether there is more evidence for the time of `challengers`.

    Args:
        challengers: Clocks that are off the timeline and agree with each other.
        incumbents: Clocks that are on the timeline. They keep it on a tie.
    """
    return max(map(_rank_clock, challengers)) > max(map(_rank_clock, incumbents))


def _rank_clock(clock: SensorClock) -> tuple[bool, bool, bool]:
    """Return the evidence that `clock` is correct, strongest first."""
    agrees_with_receiver = MIN_PLAUSIBLE_DELAY <= clock.last_delay <= MAX_PLAUSIBLE_DELAY
    # A clock that has kept Unix time outranks one that was never set, or that has restarted.
    has_kept_unix_time = min(clock.first_stamp, clock.last_stamp) >= MIN_UNIX_STAMP
    return agrees_with_receiver, not clock.is_faulty, has_kept_unix_time
