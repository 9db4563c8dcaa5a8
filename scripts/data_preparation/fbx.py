"""Forward kinematics of an FBX animation, which the `assimp` command converts to JSON."""

import json
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from htp_ros.core.arrays import Floats
from htp_ros.core.errors import InputError

# In the name of each helper node that assimp inserts above a joint for its pivots.
_HELPER_NODE_MARKER = "$AssimpFbx$"


class NodePoses(NamedTuple):
    """A node's pose in each of F frames."""

    positions: Floats  # (F, 3) in the file's unit and axes
    rotations: Rotation  # (F,)


def read_scene(path: Path) -> dict[str, Any]:
    """Return the FBX file `path` in assimp's JSON format."""
    if not shutil.which("assimp"):
        raise InputError(f"reading {path} needs the assimp command: apt install assimp-utils")
    with TemporaryDirectory() as directory:
        json_path = Path(directory) / "scene.json"
        command = ["assimp", "export", path.absolute(), json_path, "-fassjson"]
        if subprocess.run(command, capture_output=True).returncode:
            raise InputError(f"assimp cannot read {path}; if it is a Git LFS pointer, git lfs pull")
        return json.loads(json_path.read_bytes())


def compute_node_poses(scene: dict[str, Any], frame_rate: float) -> dict[str, NodePoses]:
    """Return each node's global poses by name, sampled at `frame_rate` Hz from time 0."""
    animation = scene["animations"][0]
    channel_by_name = {channel["name"]: channel for channel in animation["channels"]}
    ticks_per_frame = animation["tickspersecond"] / frame_rate
    last_frame = int(animation["duration"] / ticks_per_frame + 0.01)  # The duration is rounded.
    ticks = np.arange(last_frame + 1) * ticks_per_frame
    poses_by_name = {}

    def visit_node(node: dict[str, Any], parent: NodePoses, parent_joint: NodePoses) -> None:
        is_joint = _HELPER_NODE_MARKER not in node["name"]
        channel = channel_by_name.get(node["name"])
        if channel:
            translations, rotations = _sample_channel(channel, ticks)
            # Assimp 5.2 animates the joint, with its helpers' transforms included in the keys.
            # Assimp 6 animates the helpers instead.
            if is_joint:
                parent = parent_joint
        else:
            matrix = np.reshape(node["transformation"], (4, 4))
            translations = matrix[:3, 3]
            rotations = Rotation.from_matrix(matrix[:3, :3])
        positions = parent.positions + parent.rotations.apply(translations)
        poses = NodePoses(positions, parent.rotations * rotations)
        poses_by_name[node["name"]] = poses
        for child in node.get("children", []):
            visit_node(child, poses, poses if is_joint else parent_joint)

    origin = NodePoses(np.zeros((len(ticks), 3)), Rotation.identity(len(ticks)))
    visit_node(scene["rootnode"], origin, origin)
    return poses_by_name


def _sample_channel(channel: dict[str, Any], ticks: Floats) -> tuple[Floats, Rotation]:
    """Return the (F, 3) translations and the rotations of `channel` at the (F,) times `ticks`."""
    key_ticks, key_translations = zip(*channel["positionkeys"], strict=True)
    translations = np.column_stack(
        [np.interp(ticks, key_ticks, values) for values in np.transpose(key_translations)]
    )
    key_ticks, key_quaternions = zip(*channel["rotationkeys"], strict=True)
    key_rotations = Rotation.from_quat(np.roll(key_quaternions, -1, axis=1))  # from (w, x, y, z)
    if len(key_ticks) == 1:
        return translations, key_rotations[0]
    interpolate = Slerp(key_ticks, key_rotations)
    return translations, interpolate(np.clip(ticks, key_ticks[0], key_ticks[-1]))
