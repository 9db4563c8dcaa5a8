"""Message definitions for reading and writing bags where ROS is not installed."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from rosbags.typesys import Stores, TypesysError, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from htp_ros.core.errors import InputError
from htp_ros.data.bags.storage_file import SizeLimitError
from htp_ros.sources.message_definitions import MESSAGE_DEFINITIONS

TF_MESSAGE_TYPE = "tf2_msgs/msg/TFMessage"
OCCUPANCY_GRID_TYPE = "nav_msgs/msg/OccupancyGrid"
# Limits both the characters without comments and the elements of fixed-size arrays. ZED has 2,000.
MAX_DEFINITION_SIZE = 10_000


@cache
def get_builtin_typestore(package: str) -> Typestore:
    """Return ROS's common types, and those of `package`: htp_ros or a supported tracker's."""
    definitions = {
        f"htp_ros/msg/{path.stem}": path.read_text(encoding="utf-8")
        for path in (Path(__file__).parents[1] / "msg").glob("*.msg")
    }
    types = {}
    for message_type, definition in (definitions | MESSAGE_DEFINITIONS).items():
        if message_type.startswith(f"{package}/"):
            types.update(get_types_from_msg(definition, message_type))
    # Later distributions embed their definitions, so a bag without them is Humble's.
    typestore = get_typestore(Stores.ROS2_HUMBLE)
    typestore.register(types)
    return typestore


def parse_embedded_definition(message_type: str, definition: str) -> Typestore | None:
    """Return `message_type` and its dependencies from a bag's `definition`; None if unusable."""
    field_text = re.sub(r"#.*", "", definition)
    # rosbags generates a decoder with one line for each element of a fixed-size array.
    array_sizes = [float(digits) for digits in re.findall(r"\[\s*(\d+)\s*\]", field_text)]
    if max(len(field_text), sum(array_sizes)) > MAX_DEFINITION_SIZE:
        raise SizeLimitError(
            f"its definition of {message_type} has over {MAX_DEFINITION_SIZE:,} characters or array"
            " elements"
        )
    if not field_text.strip():
        return None
    typestore = get_typestore(Stores.EMPTY)
    try:
        typestore.register(get_types_from_msg(definition, message_type))
        typestore.get_msgdef(message_type)
    except (TypesysError, KeyError, RecursionError):
        return None
    return typestore


def decode_message(typestore: Typestore, message_type: str, data: bytes) -> Any:
    """Deserialize the CDR `data` as `message_type` of `typestore`, or raise InputError."""
    try:
        return typestore.deserialize_cdr(data, message_type)
    except Exception as error:  # The generated decoder may raise any exception.
        raise InputError(f"not a {message_type}: {str(error)[:200]}") from error
