"""Motion capture of one person as BVH, with joint names like those of CMU or Mixamo."""

import re
from pathlib import Path

import numpy as np

from htp_ros.core.arrays import Floats, compute_norm
from htp_ros.core.errors import InputError
from htp_ros.core.recording import Recording
from htp_ros.core.skeleton.joints import JOINT_NAMES
from htp_ros.data.checks import estimate_leg_length
from htp_ros.data.formats.bvh_hierarchy import compute_node_positions, parse_bvh
from htp_ros.data.formats.mocap_npz import build_mocap_recording
from htp_ros.data.ground_plane import find_up_axis
from htp_ros.data.options import ReadOptions
from htp_ros.data.rows import describe_unit, validate_frame_rate

TARGET_FRAME_RATE = 30.0  # Hz; faster capture is subsampled to about this
# BVH states no unit. These differ by factors over 2, so at most one gives an adult's legs.
_CANDIDATE_UNITS = (1.0, 0.056444, 0.0254, 0.01, 0.001)  # metres in a m, CMU unit, inch, cm, mm
_ADULT_LEG_LENGTH_RANGE = (0.6, 1.2)  # metres
# In order of preference: in a rig that has `Arm`, such as Mixamo's, `Shoulder` is the clavicle.
_NODE_NAMES_BY_LIMB_JOINT = {
    "shoulder": ("arm", "uparm", "upperarm", "shoulder"),
    "elbow": ("forearm", "lowarm", "lowerarm", "elbow"),
    "wrist": ("wrist", "hand"),
    "hip": ("upleg", "upperleg", "thigh", "hip"),
    "knee": ("leg", "lowleg", "lowerleg", "shin", "calf", "knee"),
    "ankle": ("ankle", "foot"),
}
# The fraction of the distance from the pelvis to the neck.
_SPINE_FRACTIONS = {"spine0": 0.7, "spine1": 0.45, "spine2": 0.3, "spine3": 0.15}
# Removes a namespace (`mixamorig:`) and punctuation from a node name, and keeps `endsite`.
_NAME_DECORATION = re.compile(r"^(endsite)?(?:.*:|mixamorig)?|[\W_]")


def read_file(path: Path, options: ReadOptions) -> Recording:
    """Read the BVH file `path` in metres with z up, using `options.fps` and `options.scale`."""
    nodes, motion, frame_time = parse_bvh(path.read_text("utf-8-sig"))
    node_names = [node.name for node in nodes]
    joints = map_to_model_joints(node_names, compute_node_positions(nodes, motion))
    fps = options.fps or _compute_frame_rate(frame_time)
    metres_per_unit = options.scale or _infer_unit(joints)
    joints *= metres_per_unit
    up_axis, up_sign = find_up_axis(joints)
    # This permutation and these signs form a rotation, so left and right are preserved.
    joints = joints[..., [(up_axis + 2) % 3, (up_axis + 1) % 3, up_axis]] * (1, -up_sign, up_sign)

    frames = np.arange(0, len(joints), max(round(fps / TARGET_FRAME_RATE), 1))
    if len(frames) > 1 and _has_leading_t_pose(joints):
        frames = frames[1:]
    description = f"clock: frames at {fps:g} a second; unit: {describe_unit(metres_per_unit)}"
    return build_mocap_recording(path, (frames - frames[0]) / fps, joints[frames], description)


def _compute_frame_rate(frame_time: float) -> float:
    """Return the rate in Hz, rounded where `frame_time` was truncated: 0.008333 s is 120 Hz."""
    frame_rate = validate_frame_rate(1 / frame_time if frame_time else 0, "1 / Frame Time")
    is_near_integer = abs(frame_rate - round(frame_rate)) < 2e-4 * frame_rate
    return round(frame_rate) if is_near_integer else frame_rate


def _has_leading_t_pose(joints: Floats) -> bool:
    """Return whether the first frame of (F, 22, 3) `joints` is discontinuous with the rest."""
    displacements = compute_norm(np.diff(joints[:3], axis=0)).max(axis=1)  # metres
    return len(displacements) == 2 and bool(displacements[0] > 0.2 + 5 * displacements[1])


def map_to_model_joints(node_names: list[str], node_positions: Floats) -> Floats:
    """Return the model's (F, 22, 3) joints from the (F, N, 3) positions of N named nodes.

    The clavicles and the spine differ from rig to rig, so they are interpolated.
    """
    names = [_NAME_DECORATION.sub(r"\1", name.lower()) for name in node_names]

    def find_node(description: str, candidate_names: list[str]) -> Floats:
        for name in candidate_names:
            if name in names:
                return node_positions[:, names.index(name)]
        raise InputError(f"has no joint for {description}, such as {candidate_names[0]}")

    joints: dict[str, Floats] = {}
    for side in ("right", "left"):
        for joint, words in _NODE_NAMES_BY_LIMB_JOINT.items():
            spellings = [
                spelling
                for word in words
                for spelling in (side + word, side[0] + word, word + side[0])
            ]
            joints[f"{side[0]}_{joint}"] = find_node(f"the {side} {joint}", spellings)
    neck_indices = [index for index, name in enumerate(names) if re.fullmatch(r"neck\d*", name)]
    if not neck_indices:
        raise InputError("has no joint for the neck, such as neck")
    neck = node_positions[:, neck_indices].mean(axis=1)
    pelvis = (joints["r_hip"] + joints["l_hip"]) / 2
    joints |= {"neck": neck, "pelvis": pelvis}
    for joint, name in (("head_center", "head"), ("head_top", "endsitehead")):
        joints[joint] = find_node(joint, [name]) if name in names else np.full_like(neck, np.nan)
    for joint, fraction in _SPINE_FRACTIONS.items():
        joints[joint] = pelvis + fraction * (neck - pelvis)
    for side in "rl":
        joints[f"{side}_clavicle"] = 0.75 * neck + 0.25 * joints[f"{side}_shoulder"]
    return np.stack([joints[name] for name in JOINT_NAMES], axis=1)


def _infer_unit(joints: Floats) -> float:
    """Return the metres per unit that give (F, 22, 3) `joints` the legs of an adult."""
    leg_length = estimate_leg_length(joints) or 0.0
    min_length, max_length = _ADULT_LEG_LENGTH_RANGE
    for metres_per_unit in _CANDIDATE_UNITS:
        if min_length <= leg_length * metres_per_unit <= max_length:
            return metres_per_unit
    raise InputError(f"the unit is unknown, with legs {leg_length:.3g} long; pass --scale")
