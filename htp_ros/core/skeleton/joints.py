"""The 22-joint skeleton that the model uses: JTA's joints, bones and body parts."""

from itertools import pairwise

import numpy as np

from htp_ros.core.arrays import Floats

JOINT_NAMES = (
    "head_top", "head_center", "neck",
    "r_clavicle", "r_shoulder", "r_elbow", "r_wrist",
    "l_clavicle", "l_shoulder", "l_elbow", "l_wrist",
    "spine0", "spine1", "spine2", "spine3", "pelvis",
    "r_hip", "r_knee", "r_ankle",
    "l_hip", "l_knee", "l_ankle",
)  # fmt: skip
JOINT_COUNT = len(JOINT_NAMES)
PELVIS = JOINT_NAMES.index("pelvis")  # JTA calls it spine4

_KINEMATIC_CHAINS = (
    (15, 14, 13, 12, 11, 2, 1, 0),  # pelvis to head
    (2, 3, 4, 5, 6),  # right arm
    (2, 7, 8, 9, 10),  # left arm
    (15, 16, 17, 18),  # right leg
    (15, 19, 20, 21),  # left leg
)
# (parent, child) joint indices, outwards from the pelvis: a parent comes before its children.
BONES = tuple(bone for chain in _KINEMATIC_CHAINS for bone in pairwise(chain))

# The joint indices of each part that a `body_part` mask hides as a whole.
BODY_PARTS = {
    "centre_upper": (0, 1, 2, 11, 12),
    "centre_lower": (13, 14, 15),
    "right_limbs": (3, 4, 5, 6, 16, 17, 18),
    "left_limbs": (7, 8, 9, 10, 19, 20, 21),
}

# (22,) for each joint, the index of the same joint on the other side of the body.
MIRRORED_JOINT_INDICES = np.array(
    [0, 1, 2, 7, 8, 9, 10, 3, 4, 5, 6, 11, 12, 13, 14, 15, 19, 20, 21, 16, 17, 18]
)

# (22, 3) metres from the pelvis: an adult who stands facing +x, with +y to their left and z up.
REST_POSE = np.array([
    [0, 0, 0.78], [0, 0, 0.66], [0, 0, 0.54],
    [0, -0.08, 0.50], [0, -0.18, 0.48], [0, -0.21, 0.20], [0, -0.22, -0.03],
    [0, 0.08, 0.50], [0, 0.18, 0.48], [0, 0.21, 0.20], [0, 0.22, -0.03],
    [0, 0, 0.43], [0, 0, 0.32], [0, 0, 0.22], [0, 0, 0.11], [0, 0, 0],
    [0, -0.09, 0], [0, -0.09, -0.42], [0, -0.09, -0.84],
    [0, 0.09, 0], [0, 0.09, -0.42], [0, 0.09, -0.84],
])  # fmt: skip


def mirror_joints(joints: Floats) -> Floats:
    """Return `joints` (..., 22, 3) reflected in the plane y = 0, with left and right exchanged."""
    return joints[..., MIRRORED_JOINT_INDICES, :] * np.array([1, -1, 1], joints.dtype)
