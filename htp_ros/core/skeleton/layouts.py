"""The joint orders of common pose estimators, and their conversion to the model's 22 joints."""

from dataclasses import dataclass

import numpy as np

from htp_ros.core.arrays import Bools, Floats, Ints
from htp_ros.core.errors import InputError
from htp_ros.core.skeleton.joints import JOINT_COUNT, JOINT_NAMES


@dataclass(frozen=True)
class Layout:
    """An order of J joints. A joint with no counterpart stays missing: none is interpolated."""

    name: str
    joint_count: int  # J
    source_indices: Ints  # (22,) this layout's index of each model joint; -1 where it has none

    @property
    def available_mask(self) -> Bools:
        """(22,) the model joints that this layout has."""
        return self.source_indices >= 0

    def to_model(self, values: Floats) -> Floats:
        """Reorder `values` (..., J, C) to (..., 22, C), with NaN for joints that it lacks."""
        converted = values[..., self.source_indices, :]
        converted[..., ~self.available_mask, :] = np.nan
        return converted

    def from_model(self, values: Floats) -> Floats:
        """Reorder `values` (..., 22, C) to (..., J, C), with NaN for joints the model lacks."""
        is_available = self.available_mask
        converted = np.full((*values.shape[:-2], self.joint_count, values.shape[-1]), np.nan)
        converted[..., self.source_indices[is_available], :] = values[..., is_available, :]
        return converted


def _make_layout(
    name: str,
    joint_count: int,
    right_arm: tuple[int, ...],
    left_arm: tuple[int, ...],
    right_leg: tuple[int, ...],
    left_leg: tuple[int, ...],
    **other_indices: int,
) -> Layout:
    """Build a layout from the indices that it gives to the model's joints.

    An arm is (shoulder, elbow, wrist), and a leg is (hip, knee, ankle). `other_indices` has any
    further joints, by their names in `JOINT_NAMES`.
    """
    index_by_name = dict(other_indices)
    for side, limb_indices in (("r", right_arm + right_leg), ("l", left_arm + left_leg)):
        limb_joints = ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
        for joint, index in zip(limb_joints, limb_indices, strict=True):
            index_by_name[f"{side}_{joint}"] = index
    source_indices = np.array([index_by_name.get(joint, -1) for joint in JOINT_NAMES])
    return Layout(name, joint_count, source_indices)


# fmt: off
_ALL_LAYOUTS = (
    Layout("jta22", JOINT_COUNT, np.arange(JOINT_COUNT)),
    _make_layout("coco17", 17, (6, 8, 10), (5, 7, 9), (12, 14, 16), (11, 13, 15)),
    _make_layout("body18", 18, (2, 3, 4), (5, 6, 7), (8, 9, 10), (11, 12, 13), neck=1),
    _make_layout("body25", 25, (2, 3, 4), (5, 6, 7), (9, 10, 11), (12, 13, 14), neck=1, pelvis=8),
    _make_layout("body34", 34, (12, 13, 14), (5, 6, 7), (22, 23, 24), (18, 19, 20),
                 head_center=26, neck=3, r_clavicle=11, l_clavicle=4, pelvis=0),
    _make_layout("body38", 38, (13, 15, 17), (12, 14, 16), (19, 21, 23), (18, 20, 22),
                 neck=4, r_clavicle=11, l_clavicle=10, pelvis=0),
    _make_layout("kinect32", 32, (12, 13, 14), (5, 6, 7), (22, 23, 24), (18, 19, 20),
                 head_center=26, neck=3, r_clavicle=11, l_clavicle=4, pelvis=0),
    _make_layout("mediapipe33", 33, (12, 14, 16), (11, 13, 15), (24, 26, 28), (23, 25, 27)),
    _make_layout("h36m17", 17, (14, 15, 16), (11, 12, 13), (1, 2, 3), (4, 5, 6),
                 head_center=10, neck=8, pelvis=0),
    _make_layout("smpl24", 24, (17, 19, 21), (16, 18, 20), (2, 5, 8), (1, 4, 7),
                 head_center=15, neck=12, r_clavicle=14, l_clavicle=13, pelvis=0),
)
# fmt: on
LAYOUTS = {layout.name: layout for layout in _ALL_LAYOUTS}


def get_layout(name: str) -> Layout:
    """Return the layout called `name`, or raise an `InputError` that lists the known ones."""
    if name not in LAYOUTS:
        raise InputError(f"unknown joint layout {name!r}; use one of {', '.join(LAYOUTS)}")
    return LAYOUTS[name]
