"""Looks up people and their joints in TF, under the frame names of ROS4HRI (REP-155)."""

import numpy as np

from htp_ros.core.arrays import Floats
from htp_ros.core.rejections import RejectionReason
from htp_ros.core.skeleton.joints import JOINT_COUNT, JOINT_NAMES
from htp_ros.sources.adapters.base import AdapterContext, SensorMeasurement
from htp_ros.sources.frames import OptionalFrameLookup, TransformSource, lookup_pose

# A frame is named PREFIX_ID. An `IdsList` does not say which kind of id it holds.
_ROOT_FRAME_PREFIXES = ("body", "face", "person")
_LIMB_JOINT_NAMES = [
    f"{side}_{joint}"
    for side in "lr"
    for joint in ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
]
_JOINT_INDEX_BY_FRAME_PREFIX = {
    "body": JOINT_NAMES.index("pelvis"),
    "torso": JOINT_NAMES.index("neck"),
    "head": JOINT_NAMES.index("head_center"),
    **{name: JOINT_NAMES.index(name) for name in _LIMB_JOINT_NAMES},
}


def lookup_people_in_tf(
    measurement: SensorMeasurement,
    context: AdapterContext,
    frames: OptionalFrameLookup,
    deadline_expired: bool,
) -> SensorMeasurement | None:
    """Return the positions or joints of a list of ids, in the frame of the sensor that sees them.

    Args:
        measurement: The stamp and ids. Its `tf_lookup` selects positions ("tracks") or "joints".
        context: The sensor's adapter context, which counts rejections.
        frames: The TF tree.
        deadline_expired: If True, a missing transform gives NaN instead of a retry.

    Returns:
        None if a transform has not arrived yet, in which case the caller retries later.
    """
    assert measurement.stamp is not None
    stamp_ns = measurement.stamp
    transforms = frames.transforms
    root_frames = [_find_root_frame(transforms, person_id) for person_id in measurement.ids]
    parent_frames = filter(None, map(transforms.get_parent, root_frames))
    sensor_frame = next(parent_frames, context.fixed_frame)
    if measurement.tf_lookup == "joints":
        # A body has no limb frames until its own robot_state_publisher has started.
        body_ids = [body for body in measurement.ids if transforms.get_parent(f"torso_{body}")]
        return _lookup_joints(transforms, body_ids, sensor_frame, stamp_ns, deadline_expired)

    poses = frames.lookup_poses(root_frames, sensor_frame, stamp_ns, deadline_expired)
    if poses is None:
        return None
    missing_frames = [frame for frame, pose in zip(root_frames, poses, strict=True) if pose is None]
    if missing_frames:
        detail = f"TF has no frame {missing_frames[0][:100]!r} at the stamp of the id list"
        context.rejections.add(RejectionReason.NO_FRAME_FOR_ID, detail, len(missing_frames))
    positions = np.array([_get_translation(pose) for pose in poses]).reshape(-1, 3)
    if sensor_frame != context.fixed_frame:
        context.reject_zero_depth(positions, sensor_frame)
    return SensorMeasurement(stamp_ns, sensor_frame, measurement.ids, positions=positions)


def _find_root_frame(transforms: TransformSource, person_id: str) -> str:
    """Return the body, face or person frame of `person_id`; the body frame if TF has none."""
    candidates = [f"{prefix}_{person_id}" for prefix in _ROOT_FRAME_PREFIXES]
    return next(filter(transforms.get_parent, candidates), candidates[0])


def _lookup_joints(
    transforms: TransformSource,
    body_ids: list[str],
    sensor_frame: str,
    stamp_ns: int,
    deadline_expired: bool,
) -> SensorMeasurement | None:
    """Return the skeletons of `body_ids`; None if a joint's transform may still arrive."""
    joints = np.full((len(body_ids), JOINT_COUNT, 3), np.nan)
    for body_index, body_id in enumerate(body_ids):
        for prefix, joint_index in _JOINT_INDEX_BY_FRAME_PREFIX.items():
            joint_frame = f"{prefix}_{body_id}"
            if not transforms.get_parent(joint_frame):
                continue
            pose = lookup_pose(transforms, joint_frame, sensor_frame, stamp_ns)
            if pose is None and not deadline_expired:
                return None
            joints[body_index, joint_index] = _get_translation(pose)
    return SensorMeasurement(stamp_ns, sensor_frame, body_ids, joints=joints, layout="jta22")


def _get_translation(pose: Floats | None) -> Floats:
    """Return the (3,) translation of the (4, 4) `pose`, or NaN if `pose` is None."""
    return np.full(3, np.nan) if pose is None else pose[:3, 3]
