"""CDR primitives shared by this package's serialisers.

CDR aligns each number to a multiple of its size. Offsets count from the end of the 4-byte
encapsulation header.
"""

import struct

from std_msgs.msg import Header

ENCAPSULATION_HEADER = b"\0\1\0\0"  # little-endian CDR


def make_padding(offset: int, alignment: int) -> bytes:
    """Return the zero bytes that advance `offset` to a multiple of `alignment`."""
    return bytes(-offset % alignment)


def serialize_string(text: str, trailing_bytes: bytes = b"") -> bytes:
    """Return a CDR string, padded to a multiple of 4 bytes.

    Args:
        text: The string. NUL characters are removed, since CDR strings are NUL-terminated.
        trailing_bytes: One-byte fields that follow the string, and so precede the padding.
    """
    encoded_text = text.replace("\0", "").encode() + b"\0"
    data = struct.pack("<I", len(encoded_text)) + encoded_text + trailing_bytes
    return data + make_padding(len(data), 4)


def serialize_header(header: Header, trailing_bytes: bytes = b"") -> bytes:
    """Return `header` and the one-byte fields `trailing_bytes`, padded to a multiple of 4 bytes."""
    stamp = struct.pack("<iI", header.stamp.sec, header.stamp.nanosec)
    return stamp + serialize_string(header.frame_id, trailing_bytes)
