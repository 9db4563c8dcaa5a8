"""Parsing of BVH, with any channels on any joint, and its forward kinematics.

`pybvh` (0.9) is not used because it accepts position channels only on the root, and so rejects the
rigs with six channels on every joint that game engines export.
"""

import re
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.transform import Rotation

from htp_ros.core.arrays import Floats
from htp_ros.core.errors import InputError

_MOTION_HEADER = re.compile(
    r"\bMOTION\s+Frames\s*:\s*(?P<frame_count>\d+)\s+Frame\s+Time\s*:\s*(?P<frame_time>\S+)",
    re.IGNORECASE,
)
_MAX_CHANNEL_VALUE = 1e12


@dataclass
class BvhNode:
    """A joint or an end site. Axes are 0 to 2, and columns are those of the motion array."""

    name: str
    parent_index: int | None
    offset: tuple[float, ...] = (0.0, 0.0, 0.0)
    position_column_by_axis: dict[int, int] = field(default_factory=dict)
    rotation_channels: list[tuple[int, int]] = field(default_factory=list)  # (axis, column)


def parse_bvh(text: str) -> tuple[list[BvhNode], Floats, float]:
    """Parse the `text` of a BVH file.

    Returns:
        The nodes, parents first; the (frames, channels) motion; and the seconds per frame.
    """
    header = _MOTION_HEADER.search(text)
    if not header:
        raise InputError("is corrupt or truncated: it has no MOTION with Frames and Frame Time")
    try:
        nodes, channel_count = _parse_hierarchy(text[: header.start()])
    except (IndexError, ValueError) as error:
        raise InputError(f"has a corrupt HIERARCHY: {str(error)[:100]}") from None
    frame_count = int(header["frame_count"])
    values = np.array(text[header.end() :].split(), dtype=float)
    if not 0 < len(nodes) <= channel_count or not 0 < len(values) == frame_count * channel_count:
        raise InputError(
            f"is corrupt or truncated: {len(nodes)} joints with {channel_count} channels and"
            f" {frame_count} frames do not match its {len(values)} numbers"
        )
    if not (np.abs(values) < _MAX_CHANNEL_VALUE).all():
        raise InputError(f"is corrupt: a motion value is NaN or over {_MAX_CHANNEL_VALUE:g}")
    return nodes, values.reshape(frame_count, channel_count), float(header["frame_time"])


def compute_node_positions(nodes: list[BvhNode], motion: Floats) -> Floats:
    """Return (frames, nodes, 3) positions of `nodes` under `motion`, in the file's axes."""
    frame_count = len(motion)
    has_relative_channels = _has_relative_position_channels(nodes, motion[0])
    positions = np.zeros((frame_count, len(nodes), 3))
    rotations: list[Rotation] = []
    for index, node in enumerate(nodes):
        position = np.tile(node.offset, (frame_count, 1))
        rotation = Rotation.identity(frame_count)
        for axis, column in node.position_column_by_axis.items():
            base = node.offset[axis] if has_relative_channels and index > 0 else 0.0
            position[:, axis] = base + motion[:, column]
        if node.parent_index is not None:
            rotation = rotations[node.parent_index]
            position = positions[:, node.parent_index] + rotation.apply(position)
        for axis, column in node.rotation_channels:
            rotation_vectors = np.radians(motion[:, [column]]) * np.eye(3)[axis]
            rotation = rotation * Rotation.from_rotvec(rotation_vectors)
        positions[:, index] = position
        rotations.append(rotation)
    return positions


def _has_relative_position_channels(nodes: list[BvhNode], first_frame: Floats) -> bool:
    """Return whether position channels add to a joint's offset. Most exporters replace it."""
    distance_to_zero = 0.0
    distance_to_offset = 0.0
    for node in nodes[1:]:
        for axis, column in node.position_column_by_axis.items():
            distance_to_zero += abs(first_frame[column])
            distance_to_offset += abs(first_frame[column] - node.offset[axis])
    return distance_to_zero < distance_to_offset


def _parse_hierarchy(text: str) -> tuple[list[BvhNode], int]:
    """Return the nodes of the HIERARCHY section `text`, and the total number of channels."""
    nodes: list[BvhNode] = []
    open_node_indices: list[int] = []
    channel_count = 0
    for line in re.sub(r"([{}])", r"\n\1\n", text).splitlines():
        keyword, *arguments = line.split() or [""]
        keyword = keyword.upper()
        if keyword == "ROOT":
            if nodes:
                raise ValueError("a second ROOT; save each person in a separate file")
            nodes.append(BvhNode(" ".join(arguments)[:200], None))
        elif keyword in ("JOINT", "END"):
            parent_index = open_node_indices[-1]
            name = f"EndSite{nodes[parent_index].name}" if keyword == "END" else " ".join(arguments)
            nodes.append(BvhNode(name[:200], parent_index))
        elif keyword == "{":
            open_node_indices.append(len(nodes) - 1)
        elif keyword == "}":
            open_node_indices.pop()
        elif keyword == "OFFSET":
            x, y, z = map(float, arguments)
            nodes[-1].offset = (x, y, z)
        elif keyword == "CHANNELS":
            for channel_name in arguments[1:]:
                _add_channel(nodes[-1], channel_name.lower(), channel_count)
                channel_count += 1
    if open_node_indices:
        raise ValueError("a brace is never closed")
    return nodes, channel_count


def _add_channel(node: BvhNode, channel_name: str, column: int) -> None:
    """Record that `column` holds the channel `channel_name`, such as xrotation, of `node`."""
    axis_name = channel_name[0]
    channel_kind = channel_name[1:]
    if channel_kind == "position":
        node.position_column_by_axis["xyz".index(axis_name)] = column
    elif channel_kind == "rotation":
        node.rotation_channels.append(("xyz".index(axis_name), column))
    elif channel_kind != "scale":
        raise ValueError(f"unknown channel {channel_name}")
