"""Serialises a `MarkerArray` from NumPy arrays, without a Python object per marker and point.

rclpy's serialiser takes 0.1 ms per marker and microseconds per point, so the markers of a crowd
would cost more than its forecast. The fields of `Marker` are the same from Humble on.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from std_msgs.msg import Header
from visualization_msgs.msg import Marker

from htp_ros.core.arrays import Floats
from htp_ros.ros.messages.cdr import (
    ENCAPSULATION_HEADER,
    make_padding,
    serialize_header,
    serialize_string,
)

MARKER_LIFETIME = 2  # seconds after which RViz removes the markers of a node that was killed

_EMPTY_STRING = serialize_string("")
# texture_resource; texture's stamp, frame_id, format and data; uv_coordinates
_EMPTY_TEXTURE_FIELDS = _EMPTY_STRING + bytes(8) + 2 * _EMPTY_STRING + bytes(8)
# mesh_resource; mesh_file's filename and data; mesh_use_embedded_materials, padded
_EMPTY_MESH_FIELDS = 2 * _EMPTY_STRING + bytes(8)
# pose and scale; color; lifetime; frame_locked, padded
_FIXED_SIZE_FIELDS = struct.Struct("<10d4fiI?3x")
_IDENTITY_QUATERNION = (0.0, 0.0, 0.0, 1.0)
_EMPTY_ARRAY = np.empty((0, 3))


class MarkerSpec(NamedTuple):
    """The fields of a `Marker` that this package sets."""

    namespace: str = ""
    marker_type: int = 0
    size: float = 0.0  # metres: a line's width, a sphere's diameter or a text's height
    color: Sequence[float] = (1.0, 1.0, 1.0, 1.0)  # RGBA
    points: Floats = _EMPTY_ARRAY  # (P, 3) metres
    point_colors: Floats = _EMPTY_ARRAY  # (P, 4) RGBA, or empty to use `color`
    position: Sequence[float] = (0.0, 0.0, 0.0)
    text: str = ""
    marker_id: int = 0
    action: int = Marker.ADD


def serialize_marker_array(header: Header, markers: Sequence[MarkerSpec]) -> bytes:
    """Return a serialised `MarkerArray` of `markers`, each with `header`.

    The array starts with a DELETEALL marker, which removes the people of the previous array.
    """
    serialized_header = serialize_header(header)
    all_markers = (MarkerSpec(action=Marker.DELETEALL), *markers)
    data = bytearray(struct.pack("<I", len(all_markers)))
    for marker in all_markers:
        data += serialized_header + serialize_string(marker.namespace)
        data += struct.pack("<3i", marker.marker_id, marker.marker_type, marker.action)
        data += make_padding(len(data), 8)
        pose = (*marker.position, *_IDENTITY_QUATERNION)
        lifetime = (MARKER_LIFETIME, 0)
        data += _FIXED_SIZE_FIELDS.pack(*pose, *_get_scale(marker), *marker.color, *lifetime, False)
        # Both sequences start at a multiple of their element size here, so neither needs padding.
        for rows, dtype in ((marker.points, "<f8"), (marker.point_colors, "<f4")):
            data += struct.pack("<I", len(rows))
            if len(rows):
                data += rows.astype(dtype, copy=False).tobytes()
        data += _EMPTY_TEXTURE_FIELDS + serialize_string(marker.text) + _EMPTY_MESH_FIELDS
    return ENCAPSULATION_HEADER + data


def _get_scale(marker: MarkerSpec) -> tuple[float, float, float]:
    """Return `Marker.scale`, with 0 on each axis that the type does not use, or RViz warns."""
    if marker.marker_type == Marker.LINE_LIST:
        return marker.size, 0.0, 0.0
    if marker.marker_type == Marker.TEXT_VIEW_FACING:
        return 0.0, 0.0, marker.size
    return marker.size, marker.size, marker.size
