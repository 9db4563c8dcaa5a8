"""Estimating the ground plane and the up direction from skeletons, where the camera is unknown."""

from dataclasses import dataclass

import numpy as np

from htp_ros.core.arrays import Floats, Ints, compute_norm
from htp_ros.core.errors import InputError
from htp_ros.core.skeleton.joints import JOINT_NAMES

ANKLE_HEIGHT = 0.08  # metres above the ground, for a planted foot
MAX_INLIER_DISTANCE = 0.2  # metres from the plane within which a lower ankle is on the ground
SHOULDER_INDICES = [JOINT_NAMES.index(f"{side}_shoulder") for side in "rl"]
HIP_INDICES = [JOINT_NAMES.index(f"{side}_hip") for side in "rl"]
ANKLE_INDICES = [JOINT_NAMES.index(f"{side}_ankle") for side in "rl"]

_FIT_ITERATION_COUNT = 20
_MIN_RESIDUAL_SCALE = 0.02  # metres
_SLOPE_REGULARIZATION = 0.2  # metres; feet with a smaller spread barely change the slope
_SPEED_INTERVAL = 0.1  # seconds; long enough to outweigh the jitter of motion capture
_MIN_SLIDING_SPEED = 0.2  # m/s by which the slower foot exceeds the body's speed


@dataclass(frozen=True)
class GroundFrame:
    """The frame with its origin on the ground below the camera, x ahead, y left and z up."""

    axes: Floats  # (3, 3) whose columns are x, y and z in the camera's frame
    camera_height: float  # metres
    outlier_fraction: float  # of the skeletons, whose feet are off the plane

    def transform_from_camera(self, points: Floats) -> Floats:
        """Return the (..., 3) `points` of the camera's frame in this frame."""
        transformed_points = points.reshape(-1, 3) @ self.axes
        transformed_points[:, 2] += self.camera_height
        return transformed_points.reshape(points.shape)


def fit_ground_frame(joints: Floats) -> GroundFrame:
    """Fit a plane to the lower ankles of (M, 22, 3) `joints`, in metres in OpenCV's camera axes."""
    initial_axes = _build_axes(_estimate_up_vector(joints))
    ankles = joints[:, ANKLE_INDICES]
    ankles = ankles[np.isfinite(ankles).all(axis=(1, 2))] @ initial_axes
    lower_ankles = ankles[np.arange(len(ankles)), ankles[..., 2].argmin(axis=1)]

    # Iteratively reweighted least squares, so that people on steps or bicycles hardly count.
    residuals = lower_ankles[:, 2] - np.median(lower_ankles[:, 2])
    for _ in range(_FIT_ITERATION_COUNT):
        residual_scale = max(2 * float(np.median(np.abs(residuals))), _MIN_RESIDUAL_SCALE)
        weights = 1 / (1 + (residuals / residual_scale) ** 2) ** 2
        centroid = np.average(lower_ankles, axis=0, weights=weights)
        covariance = np.cov(lower_ankles.T, aweights=weights, ddof=0)
        # Where the feet span too little to show a slope, as across a single path, the
        # regularization keeps the up direction of the bodies.
        regularized_covariance = covariance[:2, :2] + _SLOPE_REGULARIZATION**2 * np.eye(2)
        normal = np.append(-np.linalg.solve(regularized_covariance, covariance[:2, 2]), 1)
        residuals = (lower_ankles - centroid) @ normal

    axes = _build_axes(initial_axes @ normal)
    camera_height = ANKLE_HEIGHT - float(initial_axes @ centroid @ axes[:, 2])
    outlier_fraction = float(np.mean(np.abs(residuals) > MAX_INLIER_DISTANCE))
    return GroundFrame(axes, camera_height, outlier_fraction)


def estimate_planted_foot_speed(stamps: Floats, ids: Ints, joints: Floats) -> float:
    """Return the lower quartile of the slower foot's speed, in m/s.

    A walker always has one foot at rest, so this is near 0 unless the frame itself moves.

    Args:
        stamps: (M,) seconds.
        ids: (M,) whom each skeleton belongs to.
        joints: (M, 22, 3) metres.
    """
    order = np.lexsort((stamps, ids))
    is_same_person = np.diff(ids[order]) == 0
    distances = compute_norm(np.diff(joints[:, ANKLE_INDICES][order], axis=0)).min(axis=1)
    speeds = distances[is_same_person] / np.diff(stamps[order])[is_same_person]
    speeds = speeds[np.isfinite(speeds)]
    return float(np.quantile(speeds, 0.25)) if len(speeds) else 0.0


def is_stationary_gait(stamps: Floats, positions: Floats, joints: Floats) -> bool:
    """Return whether the feet slide under a body at rest: a treadmill, or no root motion.

    Args:
        stamps: (F,) increasing seconds.
        positions: (F, 3) one person's track, in metres with z up.
        joints: (F, 22, 3) their joints, in the same frame.
    """
    lag = int(np.searchsorted(stamps, stamps[0] + _SPEED_INTERVAL))
    durations = stamps[lag:] - stamps[:-lag]
    points = np.concatenate([positions[:, None], joints[:, ANKLE_INDICES]], axis=1)[..., :2]
    speeds = compute_norm(points[lag:] - points[:-lag]) / durations[:, None]
    speeds = speeds[np.isfinite(speeds).all(axis=1)]
    body_speeds = speeds[:, 0]
    slower_foot_speeds = speeds[:, 1:].min(axis=1)
    is_sliding = slower_foot_speeds > body_speeds + _MIN_SLIDING_SPEED
    return len(speeds) > 0 and bool(is_sliding.mean() > 0.5)


def find_up_axis(joints: Floats) -> tuple[int, float]:
    """Return the axis along which (M, 22, 3) `joints` stand, and +1 if it points up, else -1."""
    up_vector = _estimate_up_vector(joints)
    axis = int(np.abs(up_vector).argmax())
    return axis, float(np.sign(up_vector[axis]))


def _estimate_up_vector(joints: Floats) -> Floats:
    """Return (3,) the median vector from the ankles to the shoulders of (M, 22, 3) `joints`."""
    vectors = joints[:, SHOULDER_INDICES].mean(axis=1) - joints[:, ANKLE_INDICES].mean(axis=1)
    vectors = vectors[np.isfinite(vectors).all(axis=1)]
    if not len(vectors) or not (up_vector := np.median(vectors, axis=0)).any():
        raise InputError("no skeleton has both shoulders and ankles to show which way is up")
    return up_vector


def _build_axes(up_vector: Floats) -> Floats:
    """Return (3, 3) with the columns forward, left and up, for `up_vector` in camera axes."""
    up = up_vector / compute_norm(up_vector)
    # For a camera that looks straight down, forward is the top of its image.
    view_direction = np.array([0, 0, 1.0] if abs(up[2]) < 0.99 else [0, -1.0, 0])
    left = np.cross(up, view_direction)
    left /= compute_norm(left)
    return np.column_stack([np.cross(left, up), left, up])
