"""One sensor's messages in stamp order, with a track label for every detection."""

import math
from bisect import bisect_left, bisect_right
from typing import NamedTuple

import numpy as np

from htp_ros.tracking.config import STAMP_TOLERANCE, TrackerConfig
from htp_ros.tracking.detections import Detections
from htp_ros.tracking.tracklets import Tracklets

# The sensor's own id, or a tracklet's number. 0 labels a detection with no id and no position.
TrackLabel = str | int


class _LabelingState(NamedTuple):
    """What the labels of the next message depend on."""

    tracklets: Tracklets
    ignored_ids: dict[str, float]  # for each duplicate id, the stamp until which it is ignored


class LabeledMessage(NamedTuple):
    """A message, the label of each of its detections, and the state after it."""

    detections: Detections
    labels: list[TrackLabel]
    state: _LabelingState


class SensorLog:
    """Passes the sensor's ids through, and tracks by position the detections without a usable id.

    The newest messages stay in a reorder buffer. A late message is inserted there and those after
    it are labelled again, so the labels do not depend on the order of arrival.
    """

    def __init__(self, config: TrackerConfig) -> None:
        self.first_stamp = math.inf  # of all messages ever added
        self._stamps: list[float] = []  # ascending; the last ones are those of the reorder buffer
        self._reorder_buffer: list[LabeledMessage] = []
        # The state before the first message in the reorder buffer.
        self._committed_state = _LabelingState(Tracklets(config.tracklets.initial_noise_std**2), {})

    @property
    def tracklets(self) -> Tracklets:
        """The tracklets after the newest message."""
        return self._get_newest_state().tracklets

    def get_last_stamp(self, stamp: float) -> float:
        """Return the stamp of the last message up to `stamp`, or -inf if there is none."""
        index = bisect_right(self._stamps, stamp + STAMP_TOLERANCE)
        return self._stamps[index - 1] if index else -math.inf

    def get_detections(self, stamp: float) -> Detections | None:
        """Return the message in the reorder buffer that has this `stamp`, if any."""
        index = self._find_buffer_index(stamp)
        if index == len(self._reorder_buffer):
            return None
        detections = self._reorder_buffer[index].detections
        return detections if detections.stamp < stamp + STAMP_TOLERANCE else None

    def add(
        self, detections: Detections, config: TrackerConfig
    ) -> list[tuple[LabeledMessage | None, LabeledMessage]]:
        """Insert `detections`, replacing any message of the same stamp.

        Returns:
            (previous version or None, new version) of this message, and of each later message
            whose labels have changed.
        """
        index = self._find_buffer_index(detections.stamp)
        is_replacement = self.get_detections(detections.stamp) is not None
        later_messages = self._reorder_buffer[index:]
        del self._reorder_buffer[index:]
        replaced_message = None
        if is_replacement:
            replaced_message = later_messages.pop(0)
        else:
            self._stamps.insert(len(self._stamps) - len(later_messages), detections.stamp)

        changes = [(replaced_message, self._append(detections, config))]
        for message in later_messages:
            relabeled_message = self._append(message.detections, config)
            if relabeled_message.labels != message.labels:
                changes.append((message, relabeled_message))
        self._commit_messages(len(self._reorder_buffer) - config.history.max_reorder_messages)
        del self._stamps[: -config.history.max_stamps]
        self.first_stamp = min(self.first_stamp, detections.stamp)
        return changes

    def prune(self, oldest_stamp: float, commit_stamp: float) -> None:
        """Drop the stamps before `oldest_stamp`, and end reordering before `commit_stamp`."""
        self._commit_messages(self._find_buffer_index(commit_stamp))
        del self._stamps[: bisect_left(self._stamps, oldest_stamp)]

    def rollback_to(self, stamp: float) -> None:
        """Remove the messages after `stamp`."""
        del self._reorder_buffer[self._find_buffer_index(stamp + 2 * STAMP_TOLERANCE) :]
        del self._stamps[bisect_right(self._stamps, stamp + STAMP_TOLERANCE) :]

    def _get_newest_state(self) -> _LabelingState:
        return self._reorder_buffer[-1].state if self._reorder_buffer else self._committed_state

    def _commit_messages(self, message_count: int) -> None:
        """Remove the oldest `message_count` messages from the reorder buffer."""
        if message_count > 0:
            self._committed_state = self._reorder_buffer[message_count - 1].state
            del self._reorder_buffer[:message_count]

    def _find_buffer_index(self, stamp: float) -> int:
        """Return the index of the first message in the reorder buffer at or after `stamp`."""
        if not self._reorder_buffer or stamp > self._stamps[-1] + STAMP_TOLERANCE:
            return len(self._reorder_buffer)
        committed_count = len(self._stamps) - len(self._reorder_buffer)
        return bisect_left(self._stamps, stamp - STAMP_TOLERANCE, committed_count) - committed_count

    def _append(self, detections: Detections, config: TrackerConfig) -> LabeledMessage:
        message = _label_detections(detections, self._get_newest_state(), config)
        self._reorder_buffer.append(message)
        return message


def _label_detections(
    detections: Detections, state: _LabelingState, config: TrackerConfig
) -> LabeledMessage:
    """Label each detection with its id if that is usable, or else with a tracklet's number."""
    labels: list[TrackLabel] = list(detections.ids)
    has_unusable_ids = "" in detections.ids or detections.duplicate_ids or state.ignored_ids
    if not has_unusable_ids and not len(state.tracklets.numbers):
        return LabeledMessage(detections, labels, state)

    # An id that two people share, such as 0 for "not tracked", identifies neither.
    stamp = detections.stamp
    ignored_ids = {
        track_id: expiry for track_id, expiry in state.ignored_ids.items() if expiry > stamp
    }
    for track_id in detections.duplicate_ids:
        ignored_ids[track_id] = stamp + config.history.duplicate_id_timeout
    rows = [
        row
        for row, track_id in enumerate(detections.ids)
        if not track_id or track_id in ignored_ids
    ]
    positions = detections.positions.take(rows, axis=0)
    is_valid = ~np.isnan(positions[:, 0])
    tracklets, valid_numbers = state.tracklets.update(
        stamp, positions.compress(is_valid, axis=0), config.tracklets
    )
    numbers = np.zeros(len(rows), np.intp)
    numbers[is_valid] = valid_numbers
    for row, number in zip(rows, numbers.tolist(), strict=True):
        labels[row] = number
    return LabeledMessage(detections, labels, _LabelingState(tracklets, ignored_ids))
