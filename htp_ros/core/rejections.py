"""Reasons for which input is rejected, and the counter that reports them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, unique
from typing import NamedTuple

import numpy as np

from htp_ros.core.arrays import Bools
from htp_ros.core.limits import MAX_ID_LENGTH

MAX_DETAIL_LENGTH = 300  # characters; a detail may quote the rejected message


@unique
class RejectionReason(str, Enum):
    """Each value is a public key of `status.rejected` and of /diagnostics."""

    # Message decoding and TF.
    UNDECODABLE_MESSAGE = "undecodable message"
    TOO_MANY_PEOPLE = "too many people"
    ZERO_STAMP = "zero stamp"
    EMPTY_FRAME = "empty frame"
    MIXED_FRAMES = "mixed frames"
    UNNAMED_CLASS = "unnamed class"
    UNKNOWN_LAYOUT = "unknown layout"
    WRONG_JOINT_COUNT = "wrong joint count"
    ZERO_DEPTH = "zero depth"
    IMPLAUSIBLE_BOX_SIZE = "person of impossible size"
    SKELETON_WITHOUT_POSITION = "skeleton with no position"
    VELOCITIES_UNMATCHED = "velocities message does not match its tracks, ignored"
    NO_FRAME_FOR_ID = "no frame for a listed id"
    NO_TRANSFORM = "no transform"
    STAMP_BEFORE_FRAME_JUMP = "stamped before a jump"
    FRAME_JUMP = "the fixed frame jumped, so histories restarted"

    # Stamps.
    STAMP_NOT_FINITE = "stamp not finite"
    STAMP_OUTLIER = "stray stamp"
    CLOCK_BEHIND = "stamp over 1 s behind another sensor's"
    CLOCK_AHEAD = "stamp over 1 s ahead of another sensor's"
    SKELETON_STAMP_OUT_OF_RANGE = "skeleton stamp far from any track's"

    # Tracking.
    INVALID_POSITION = "position not finite or out of range"
    ID_TOO_LONG = f"id over {MAX_ID_LENGTH} characters"
    DUPLICATE_ID = "duplicate id, tracked by position"
    REPEATED_STAMP = "repeated stamp"
    DETECTIONS_UNMATCHED = "no detection is near an earlier one (not in metres?)"
    POSITION_OUTLIER = "position out of a person's reach, set aside"
    TRACK_DISCONTINUOUS = "track keeps jumping (not in metres, or a shared id?)"
    VELOCITY_MISMATCH = "velocities disagree with positions, ignored (wrong frame or unit?)"
    LATE_DETECTION_UNMATCHED = "listed late, and no forecast is near"

    # Skeletons.
    SKELETON_WRONG_SIZE = "skeleton not of human size (wrong units?)"
    SKELETON_NOT_UPRIGHT = "skeleton not upright (wrong axes?)"
    SKELETON_FAR_FROM_TRACK = "skeleton far from its track"
    JOINT_FAR_FROM_BODY = "joint far from its body"

    # The model.
    OVER_MAX_PEOPLE = "over max_people, given constant velocity"
    MODEL_OUTPUT_NOT_FINITE = "model output not finite, given constant velocity"

    def __str__(self) -> str:
        """Return the public key, as `enum.StrEnum` does from Python 3.11."""
        return str(self.value)

    @property
    def is_routine(self) -> bool:
        """Whether a working sensor also causes it, so that it is counted without a warning."""
        return self in _ROUTINE_REASONS

    @property
    def advice(self) -> str:
        """A remedy that applies to every occurrence; empty if there is none."""
        return _ADVICE.get(self, "")


_ROUTINE_REASONS = {RejectionReason.JOINT_FAR_FROM_BODY}
_IGNORE_IDS_ADVICE = (
    "if the detector's ids are only list indices, set ignore_ids (--ignore-ids; ids=None in Python)"
)
_ADVICE = {
    RejectionReason.TRACK_DISCONTINUOUS: _IGNORE_IDS_ADVICE,
    RejectionReason.DUPLICATE_ID: _IGNORE_IDS_ADVICE,
}


class Rejection(NamedTuple):
    """A number of messages, people or joints that a stage rejected for one reason."""

    reason: RejectionReason
    count: int = 1  # type: ignore[assignment]  # hides the unused method tuple.count
    detail: str = ""  # names the values that caused it


def list_rejections(
    reason: RejectionReason, rejected: Bools | int, detail: str = ""
) -> list[Rejection]:
    """Return a list of one `Rejection`, or an empty list if nothing was rejected.

    Args:
        reason: Why the items were rejected.
        rejected: The number of rejected items, or a mask that is true for each of them.
        detail: Text that names the values which caused the rejection.
    """
    count = rejected if isinstance(rejected, int) else int(np.count_nonzero(rejected))
    return [Rejection(reason, count, detail)] if count else []


@dataclass
class RejectionCounter:
    """The total count and the latest detail of each reason, keyed by the reason's value."""

    counts: Counter[str] = field(default_factory=Counter)
    details: dict[str, str] = field(default_factory=dict)

    def add(self, reason: RejectionReason, detail: str = "", count: int = 1) -> None:
        """Add `count` rejections for `reason`. A non-empty `detail` replaces the previous one."""
        if count:
            self.counts[reason.value] += count
        if count and detail:
            self.details[reason.value] = detail[:MAX_DETAIL_LENGTH]

    def extend(self, rejections: Iterable[Rejection]) -> None:
        """Add the `rejections` that a stage returned."""
        for rejection in rejections:
            self.add(rejection.reason, rejection.detail, rejection.count)

    def describe(self, key: str) -> str:
        """Return `key`, a key of `counts`, followed by its latest detail and its advice."""
        explanations = [self.details.get(key), RejectionReason(key).advice]
        explanation = "; ".join(filter(None, explanations))
        return f"{key} ({explanation})" if explanation else key
