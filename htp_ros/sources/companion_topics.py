"""Optional topics below a topic of tracks, whose messages supplement the tracks of equal stamp."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from htp_ros.core.errors import InputError
from htp_ros.core.stamps import get_stamp_ns
from htp_ros.sources.adapters import SourceTopic

MAX_STORED_MESSAGES = 256

ValueT = TypeVar("ValueT")


@dataclass(frozen=True)
class CompanionTopic:
    """A topic whose name is the resolved name of `tracks_topic`, followed by `suffix`."""

    tracks_topic: SourceTopic
    suffix: str
    message_type: str  # "package/msg/Name"
    add_message: Callable[[Any], None]  # stores a message; `InputTransformer.poll` then uses it


class CompanionBuffer(Generic[ValueT]):
    """The latest values of one companion topic, by stamp. It is false until the first one."""

    def __init__(self) -> None:
        self._entry_by_stamp: OrderedDict[int, tuple[str, ValueT]] = OrderedDict()
        self._has_timed_out = False

    def __bool__(self) -> bool:
        return bool(self._entry_by_stamp)

    def add_value(self, header: Any, value: ValueT) -> None:
        """Store `value` under the stamp and the frame of the `std_msgs/Header` `header`."""
        stamp_ns = get_stamp_ns(header)
        self._entry_by_stamp[stamp_ns] = (header.frame_id.removeprefix("/"), value)
        self._entry_by_stamp.move_to_end(stamp_ns)
        if len(self._entry_by_stamp) > MAX_STORED_MESSAGES:
            self._entry_by_stamp.popitem(last=False)
        self._has_timed_out = False

    def should_wait(self, stamp_ns: int, deadline_expired: bool) -> bool:
        """Return whether the value for `stamp_ns` may still arrive.

        Once `deadline_expired`, nothing waits again until the topic has published.
        """
        stamps = self._entry_by_stamp
        if not stamps or stamp_ns in stamps or stamp_ns < next(reversed(stamps)):
            return False
        self._has_timed_out |= deadline_expired
        return not self._has_timed_out

    def get_value(self, stamp_ns: int, frame: str) -> ValueT:
        """Return the value for the tracks with `stamp_ns` and `frame`, or raise `InputError`."""
        if stamp_ns not in self._entry_by_stamp:
            raise InputError("its topic has no message with the stamp of the tracks")
        value_frame, value = self._entry_by_stamp[stamp_ns]
        if value_frame != frame:
            raise InputError(
                f"its topic has the frame {value_frame!r:.100}, but the tracks have {frame!r:.100}"
            )
        return value
