"""The paper's three ways of hiding joints, for training and evaluation alike."""

import numpy as np

from htp_ros.core.arrays import Bools, Floats
from htp_ros.core.errors import InputError
from htp_ros.core.skeleton.joints import BODY_PARTS, JOINT_COUNT

MASK_KINDS = ("random", "consistent", "body_part")

# (22,) each joint's index in `BODY_PARTS`.
_PART_INDICES = np.array(
    [[joint in part for part in BODY_PARTS.values()].index(True) for joint in range(JOINT_COUNT)]
)


def sample_joint_mask(
    kind: str,
    ratio: float | Floats,
    person_count: int,
    frame_count: int,
    rng: np.random.Generator,
) -> Bools:
    """Return a (person_count, frame_count, 22) mask that is true for hidden joints.

    Args:
        kind: `random` hides other joints in each frame. `consistent` hides the same joints, and
            `body_part` the same whole body parts, in all of a person's frames.
        ratio: The mean fraction that is hidden; a scalar, or one value for each person.
        person_count: The number of people.
        frame_count: The number of frames for each.
        rng: The source of randomness.
    """
    if kind not in MASK_KINDS:
        raise InputError(f"unknown mask {kind!r}; use one of {', '.join(MASK_KINDS)}")
    unit_count = len(BODY_PARTS) if kind == "body_part" else JOINT_COUNT
    shape = (person_count, frame_count if kind == "random" else 1)
    # Stochastic rounding keeps the mean exact, even with only four body parts.
    hidden_counts = np.floor(np.reshape(ratio, (-1, 1)) * unit_count + rng.random(shape))
    ranks = rng.random((*shape, unit_count)).argsort(axis=-1)
    is_hidden = ranks < hidden_counts[..., None]
    if kind == "body_part":
        is_hidden = is_hidden[..., _PART_INDICES]
    return np.broadcast_to(is_hidden, (person_count, frame_count, JOINT_COUNT)).copy()
