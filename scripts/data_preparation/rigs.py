"""Conversion of each motion capture source to (F, 22, 3) joints: metres, z up, 30 Hz."""

from pathlib import Path

import numpy as np

from htp_ros.core.arrays import Floats, compute_norm
from htp_ros.core.errors import InputError
from htp_ros.core.skeleton.joints import JOINT_NAMES, PELVIS
from htp_ros.data.formats.bvh import map_to_model_joints
from htp_ros.data.formats.bvh_hierarchy import BvhNode, compute_node_positions, parse_bvh

from . import fbx

FRAME_RATE = 30  # Hz
NECK = JOINT_NAMES.index("neck")
# The fraction of the spine's length from the pelvis.
SPINE_FRACTIONS = {"spine0": 0.7, "spine1": 0.45, "spine2": 0.3, "spine3": 0.15}

O3DE_UNIT = 0.01  # metres
O3DE_FIRST_FRAME = 2  # at 30 Hz; each clip starts with a transition from the bind pose
O3DE_SPINE_NODES = ("C_spine_01_JNT", "C_spine_02_JNT", "C_spine_03_JNT", "C_spine_04_JNT")
# By the name that the BVH reader knows. The rig has no such nodes, so these are offsets in
# centimetres, in the frame of its head joint.
O3DE_HEAD_OFFSETS = {"Head": (2.912, 0.728, 0.0), "EndSiteHead": (14.829, -0.652, 0.0)}
O3DE_LIMB_NODES = {
    "Shoulder": "arm",
    "Elbow": "elbow",
    "Wrist": "wrist",
    "Hip": "leg",
    "Knee": "knee",
    "Ankle": "foot",
}


def read_bvh_joints(
    path: Path,
    metres_per_unit: float,
    first_frame: int,
    spine_nodes: tuple[str, ...] = (),
    restore_thorax: bool = False,
) -> Floats:
    """Return the joints of a BVH file with y up.

    Args:
        path: The file. Its frame rate is a multiple of 30 Hz.
        metres_per_unit: The file's unit of length.
        first_frame: The index of the first frame to keep, at the file's frame rate.
        spine_nodes: The nodes that the spine passes through, upwards. With none it is straight.
        restore_thorax: Whether to insert the bone that the BVH conversion of CMU's rig lacks.
    """
    try:
        nodes, motion, frame_time = parse_bvh(path.read_text("utf-8-sig"))
        if restore_thorax:
            _insert_thorax(nodes)
        frame_stride = round(1 / (frame_time * FRAME_RATE))
        positions = compute_node_positions(nodes, motion[first_frame::frame_stride])
        positions_by_name = {node.name: positions[:, index] for index, node in enumerate(nodes)}
        return _convert_nodes(positions_by_name, metres_per_unit, spine_nodes)
    except InputError as error:
        raise InputError(f"{path} {error}") from error


def _insert_thorax(nodes: list[BvhNode]) -> None:
    """Give the thorax of a CMU rig its length, of about 12 cm, by modifying `nodes`.

    The BVH conversion has zero offsets from Spine1 to the neck and both collars. In CMU's own rig
    that bone is nearly equal to the one below it, so that bone's offset is used.
    """
    node_by_name = {node.name: node for node in nodes}
    for name in ("Neck", "LeftShoulder", "RightShoulder"):
        node_by_name[name].offset = node_by_name["Spine1"].offset


def read_o3de_joints(path: Path) -> Floats:
    """Return the joints of the FBX clip `path` from O3DE's Motion Matching gem."""
    poses_by_name = fbx.compute_node_poses(fbx.read_scene(path), FRAME_RATE)
    positions_by_name = {name: poses_by_name[name].positions for name in O3DE_SPINE_NODES}
    positions_by_name["Neck"] = poses_by_name["C_neck_01_JNT"].positions
    head = poses_by_name["C_head_JNT"]
    for name, offset in O3DE_HEAD_OFFSETS.items():
        positions_by_name[name] = head.positions + head.rotations.apply(offset)
    for side in "LR":
        for name, rig_name in O3DE_LIMB_NODES.items():
            positions_by_name[side + name] = poses_by_name[f"{side}_{rig_name}_JNT"].positions
    return _convert_nodes(positions_by_name, O3DE_UNIT, O3DE_SPINE_NODES)[O3DE_FIRST_FRAME:]


def _convert_nodes(
    positions_by_name: dict[str, Floats], metres_per_unit: float, spine_nodes: tuple[str, ...]
) -> Floats:
    """Return the model's joints from the (F, 3) positions of a rig's nodes, which have y up."""
    node_positions = np.stack(list(positions_by_name.values()), axis=1)
    joints = map_to_model_joints(list(positions_by_name), node_positions)
    inner_vertices = [positions_by_name[name] for name in spine_nodes]
    spine = np.stack([joints[:, PELVIS], *inner_vertices, joints[:, NECK]], axis=1)
    for name, fraction in SPINE_FRACTIONS.items():
        joints[:, JOINT_NAMES.index(name)] = _interpolate_polylines(spine, fraction)
    return joints[..., [0, 2, 1]] * (1, -1, 1) * metres_per_unit


def _interpolate_polylines(vertices: Floats, fraction: float) -> Floats:
    """Return the (F, 3) points at `fraction` of the length of each of the (F, V, 3) polylines."""
    segments = np.diff(vertices, axis=1)
    lengths = compute_norm(segments)
    start_distances = np.cumsum(lengths, axis=1) - lengths
    target_distances = fraction * lengths.sum(axis=1, keepdims=True)
    covered_fractions = np.clip((target_distances - start_distances) / lengths, 0, 1)
    return vertices[:, 0] + (covered_fractions[..., None] * segments).sum(axis=1)
