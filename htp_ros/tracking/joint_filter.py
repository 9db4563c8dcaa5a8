"""Discarding joints that are implausible for a human body, or for their person's track."""

import math
from typing import NamedTuple

import numpy as np

from htp_ros.core.arrays import Bools, Floats, Ints, compute_norm
from htp_ros.core.limits import MAX_COORDINATE
from htp_ros.core.recording import Skeletons
from htp_ros.core.rejections import Rejection, RejectionReason, list_rejections
from htp_ros.core.skeleton.joints import JOINT_NAMES, REST_POSE
from htp_ros.core.skeleton.layouts import get_layout
from htp_ros.core.window import Window
from htp_ros.tracking.config import SkeletonConfig

# Segments that every layout has, and whose lengths hardly depend on the pose.
_RIGID_SEGMENTS = (
    ("r_shoulder", "r_elbow"), ("r_elbow", "r_wrist"), ("l_shoulder", "l_elbow"),
    ("l_elbow", "l_wrist"), ("r_hip", "r_knee"), ("r_knee", "r_ankle"), ("l_hip", "l_knee"),
    ("l_knee", "l_ankle"), ("r_shoulder", "r_hip"), ("l_shoulder", "l_hip"),
    ("r_shoulder", "l_shoulder"),
)  # fmt: skip
_SEGMENT_STARTS = np.array([JOINT_NAMES.index(start) for start, _ in _RIGID_SEGMENTS])
_SEGMENT_ENDS = np.array([JOINT_NAMES.index(end) for _, end in _RIGID_SEGMENTS])
_SQUARED_REST_LENGTHS = compute_norm(REST_POSE[_SEGMENT_STARTS] - REST_POSE[_SEGMENT_ENDS]) ** 2

# (22, 3): 1, height and height squared in the rest pose; 0 for the arms, which can point anywhere.
_IS_ARM = np.isin(JOINT_NAMES, ("r_elbow", "r_wrist", "l_elbow", "l_wrist"))
_REST_HEIGHT_POWERS = REST_POSE[:, 2:] ** np.arange(3) * ~_IS_ARM[:, None]


class FilteredJoints(NamedTuple):
    """N skeletons after `filter_joints`."""

    joints: Floats  # (N, 22, 3) in the model's layout; NaN where missing or implausible
    rejections: list[Rejection]
    upright_count: int
    lying_count: int  # skeletons that are discarded because they are not upright


def filter_joints(
    skeletons: Skeletons, min_confidence: float, config: SkeletonConfig
) -> FilteredJoints:
    """Convert `skeletons` to the model's layout, and discard what is implausible.

    Args:
        skeletons: One message, in metres with z up.
        min_confidence: A joint with a lower confidence is missing.
        config: The limits on a body's size and lean.
    """
    source_indices = get_layout(skeletons.layout).source_indices
    # The shape is (3, N, 22) in this function, because NumPy is slow along a last axis of three.
    joints = skeletons.joints.transpose(2, 0, 1).take(source_indices, axis=2)
    is_visible = np.logical_and.reduce(np.abs(joints) < MAX_COORDINATE) & (source_indices >= 0)
    if skeletons.confidence is not None:
        is_visible &= skeletons.confidence.take(source_indices, axis=1) >= min_confidence
    joints = np.where(is_visible, joints, np.nan)

    # The median is the reference because any one joint, the root included, can be an outlier.
    medians = _compute_lower_medians(joints, np.add.reduce(is_visible, 1))
    centered = joints - medians[..., None]
    squared_radii = np.add.reduce(centered * centered)
    segments = joints.take(_SEGMENT_STARTS, 2) - joints.take(_SEGMENT_ENDS, 2)
    squared_scales = np.add.reduce(segments * segments) / _SQUARED_REST_LENGTHS

    rejections = []
    has_odd_scale = np.count_nonzero(_is_scale_implausible(squared_scales, config))
    if has_odd_scale or np.count_nonzero(squared_radii > config.body_radius**2):
        segment_counts = np.add.reduce(~np.isnan(squared_scales), 1)
        squared_body_scales = _compute_lower_medians(squared_scales, segment_counts)
        has_wrong_size = _is_scale_implausible(squared_body_scales, config)
        rejections += list_rejections(RejectionReason.SKELETON_WRONG_SIZE, has_wrong_size)
        is_visible[has_wrong_size] = False

        is_sparse = is_visible.sum(axis=1) < config.sparse_joint_count
        max_radii = np.where(is_sparse, config.sparse_body_radius, config.body_radius)
        max_squared_radii = max_radii**2 * np.fmax(squared_body_scales, 1.0)
        is_outlier = is_visible & (squared_radii > max_squared_radii[:, None])
        rejections += list_rejections(RejectionReason.JOINT_FAR_FROM_BODY, is_outlier)
        is_visible &= ~is_outlier
        joints[:, ~is_visible] = np.nan

    upright_count, lying_rows = _classify_orientations(centered, is_visible, config)
    if lying_rows:
        joints[:, lying_rows] = np.nan
    return FilteredJoints(joints.transpose(1, 2, 0), rejections, upright_count, len(lying_rows))


def _compute_lower_medians(values: Floats, counts: Ints) -> Floats:
    """Return (..., N) the lower medians of `values` (..., N, K); ten times as fast as `nanmedian`.

    `counts` (N,) is the number of values in each row that are not NaN. With none, it gives NaN.
    """
    return np.sort(values)[..., np.arange(len(counts)), (counts - 1) >> 1]


def _is_scale_implausible(squared_scales: Floats, config: SkeletonConfig) -> Bools:
    return (squared_scales < config.min_scale**2) | (squared_scales > config.max_scale**2)


def _classify_orientations(
    joints: Floats, is_visible: Bools, config: SkeletonConfig
) -> tuple[int, list[int]]:
    """Return the number of upright skeletons, and the indices of those that clearly are not.

    A body's up direction is the slope of the regression of its `joints` (3, N, 22) on their
    heights in the rest pose, over those for which `is_visible` (N, 22) is true.
    """
    height_sums = np.dot(is_visible, _REST_HEIGHT_POWERS)
    joint_sums = np.where(is_visible, joints, 0.0) @ _REST_HEIGHT_POWERS
    up = height_sums[:, 0] * joint_sums[..., 1] - height_sums[:, 1] * joint_sums[..., 0]
    max_horizontal = up[2] * math.tan(math.radians(config.max_lean_degrees))
    horizontal = np.hypot(up[0], up[1])
    upright_count = int(np.count_nonzero(horizontal < max_horizontal))
    if upright_count == len(horizontal):
        return upright_count, []
    # Joints of about equal height, such as two shoulders, do not show which direction is up.
    counts, sums, squared_sums = height_sums.T
    has_height_spread = counts * squared_sums - sums * sums > config.min_height_spread * counts
    return upright_count, np.flatnonzero(has_height_spread & (horizontal > max_horizontal)).tolist()


class AxesMonitor:
    """Tells a sensor with wrong axes, whose skeletons mostly lie, from a person who lies down."""

    def __init__(self) -> None:
        self._stamp = -math.inf
        # Skeleton counts that decay exponentially with time.
        self._upright_weight = 0.0
        self._lying_weight = 0.0

    def update(
        self, stamp: float, filtered: FilteredJoints, config: SkeletonConfig
    ) -> list[Rejection]:
        """Count the message at `stamp`. Return a rejection if its skeletons suggest wrong axes."""
        decay = math.exp(-abs(stamp - self._stamp) / config.wrong_axes_time_constant)
        self._stamp = stamp
        self._upright_weight = decay * self._upright_weight + filtered.upright_count
        self._lying_weight = decay * self._lying_weight + filtered.lying_count
        if not filtered.lying_count:
            return []
        lying_fraction = self._lying_weight / (self._lying_weight + self._upright_weight)
        is_whole_group_lying = filtered.lying_count > 1 and not filtered.upright_count
        if is_whole_group_lying or lying_fraction > config.wrong_axes_fraction:
            return [Rejection(RejectionReason.SKELETON_NOT_UPRIGHT, filtered.lying_count)]
        return []


def drop_joints_off_track(window: Window, max_distance: float) -> int:
    """Set to NaN the joints of `window` that are over `max_distance` metres from their track.

    Returns:
        The number of people who lost their whole newest skeleton.
    """
    joints = window.joints
    track_positions = window.track
    if np.count_nonzero(window.sample_count) < window.sample_count.size:
        is_observed = window.seen
        extrapolated = window.velocity[:, None] * window.timing.past[:, None]
        track_positions = np.where(is_observed[..., None], track_positions, extrapolated)
        # Skeletons from before a track's restart were another person's.
        joints[~np.logical_or.accumulate(is_observed, axis=1)] = np.nan
    track_positions = track_positions.astype(np.float32)
    squared_distances = np.square(joints[..., 0] - track_positions[..., :1])
    squared_distances += np.square(joints[..., 1] - track_positions[..., 1:])
    if not np.count_nonzero(squared_distances > max_distance**2):
        return 0

    # An unobserved slot's position is a guess, and a skeleton can be half a step from its slot.
    limits = np.where(window.seen, max_distance, 2 * max_distance)
    limits += compute_norm(window.velocity)[:, None] * window.timing.step / 2
    is_far = squared_distances > limits[..., None] ** 2
    joints[is_far] = np.nan
    has_no_newest_joint = np.isnan(joints[:, -1, :, 0]).all(axis=-1)
    return int(np.count_nonzero(is_far[:, -1].any(axis=-1) & has_no_newest_joint))
