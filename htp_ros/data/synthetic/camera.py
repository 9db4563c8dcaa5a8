"""A pinhole camera with JTA's intrinsics, and the occlusion of joints by bodies.

The camera frame is optical: x right, y down, z along the line of sight.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from htp_ros.core.arrays import Bools, Floats

FOCAL_LENGTH = 1158.0  # pixels
PRINCIPAL_POINT = (960.0, 540.0)  # pixels

# A body is ten capsules, each between two joints: torso and head, then the upper arm, forearm,
# thigh and shin of each side.
_CAPSULE_START_JOINTS = [15, 1, 4, 5, 16, 17, 8, 9, 19, 20]
_CAPSULE_END_JOINTS = [11, 0, 5, 6, 17, 18, 9, 10, 20, 21]
_CAPSULE_RADII = np.array([0.15, 0.09] + [0.05, 0.04, 0.08, 0.055] * 2, dtype=np.float32)  # m


@dataclass(frozen=True)
class Camera:
    """A camera above the world's origin that faces +x."""

    height: float  # metres
    pitch: float  # radians below the horizon
    roll: float  # radians about the line of sight

    def transform_from_world(self, points: Floats) -> Floats:
        """Transform (..., 3) `points` from the world frame (z up) to the camera frame."""
        mount_rotation = Rotation.from_euler("YX", [self.pitch, self.roll]).as_matrix()
        optical_rotation = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
        return (points - (0, 0, self.height)) @ (mount_rotation @ optical_rotation)


def project_to_pixels(points: Floats) -> Floats:
    """Project (..., 3) `points` in the camera frame to (..., 2) pixel coordinates."""
    return FOCAL_LENGTH * points[..., :2] / points[..., 2:] + PRINCIPAL_POINT


def compute_occlusions(joints: Floats) -> tuple[Bools, Bools]:
    """Find the joints that a body hides from the camera.

    Args:
        joints: (N, 22, 3) metres in the camera frame.

    Returns:
        Two (N, 22) masks: the joints occluded by another person, and those occluded by the
        person's own body.
    """
    depth = joints[..., 2].astype(np.float32)
    image_x = joints[..., 0].astype(np.float32) / depth
    image_y = joints[..., 1].astype(np.float32) / depth
    target, occluder = _find_overlapping_pairs(image_x, image_y, depth)

    def get_capsules(coordinate: Floats) -> tuple[Floats, Floats]:
        """Return the (pairs, 1, capsules) start and extent of the occluders' capsules."""
        start = coordinate[:, _CAPSULE_START_JOINTS]
        extent = coordinate[:, _CAPSULE_END_JOINTS] - start
        return start[occluder, None], extent[occluder, None]

    start_x, extent_x = get_capsules(image_x)
    start_y, extent_y = get_capsules(image_y)
    start_depth, extent_depth = get_capsules(depth)

    # The point of each capsule's axis nearest to each joint in the image: (pairs, 22, capsules).
    offset_x = image_x[target, :, None] - start_x
    offset_y = image_y[target, :, None] - start_y
    squared_extent = extent_x * extent_x + extent_y * extent_y + 1e-12
    fraction = np.clip((offset_x * extent_x + offset_y * extent_y) / squared_extent, 0, 1)
    capsule_depth = start_depth + fraction * extent_depth
    squared_distance = (offset_x - fraction * extent_x) ** 2 + (offset_y - fraction * extent_y) ** 2

    overlaps = squared_distance < (_CAPSULE_RADII / capsule_depth) ** 2
    # Adding the radius keeps a capsule from occluding the joints inside it.
    is_in_front = capsule_depth + _CAPSULE_RADII < depth[target, :, None]
    is_occluded = (overlaps & is_in_front).any(axis=-1)

    is_same_person = target == occluder
    occluded_by_others = np.zeros(depth.shape, dtype=bool)
    np.logical_or.at(occluded_by_others, target[~is_same_person], is_occluded[~is_same_person])
    return occluded_by_others, is_occluded[is_same_person]


def _find_overlapping_pairs(
    image_x: Floats, image_y: Floats, depth: Floats
) -> tuple[np.ndarray, ...]:
    """Return the indices (target, occluder) of people whose bounding boxes allow an occlusion.

    All arguments are (N, 22), with image coordinates divided by the focal length. Each person is
    also paired with themselves.
    """
    margin = _CAPSULE_RADII.max() / depth.min(axis=1)
    may_occlude = depth.min(axis=1) <= depth.max(axis=1)[:, None]
    for coordinate in (image_x, image_y):
        low = coordinate.min(axis=1)
        high = coordinate.max(axis=1)
        may_occlude &= (low - margin < high[:, None]) & (high + margin > low[:, None])
    return np.nonzero(may_occlude)
