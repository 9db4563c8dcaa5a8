"""Discarding ids that are only each person's index in the detector's list, as OpenPose's are."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from htp_ros.core.arrays import compute_norm
from htp_ros.core.recording import Recording, Tracks
from htp_ros.data.checks import WALKING_SPEED_RANGE, compute_distance_matrix

MAX_POSITION_NOISE = 0.3  # metres that a position may change beyond what walking explains
MIN_SWAP_COUNT = 5
MIN_SWAP_FRACTION = 0.05  # of all steps; a real tracker swaps ids far less often
MAX_SAMPLED_STEPS = 1000  # pairs of consecutive messages per sensor

log = logging.getLogger(__name__)


def discard_list_index_ids(recording: Recording, path: Path) -> Recording:
    """Return `recording` without the ids of the sensors whose ids are list indices.

    Those sensors' people are then tracked by position. The warning names the input `path`.
    """
    messages_by_sensor = defaultdict(list)
    for tracks in recording.tracks:
        messages_by_sensor[tracks.sensor].append(tracks)
    sensors = [name for name, messages in messages_by_sensor.items() if _has_index_ids(messages)]
    if not sensors:
        return recording
    owner = f" of {', '.join(sensors)}" if any(sensors) else ""
    log.warning(
        f"{path}: the ids{owner} are list indices that swap between people, so they are ignored, as"
        " with --ignore-ids; set ignore_ids in the node too"
    )
    return replace(
        recording,
        tracks=[
            replace(tracks, ids=[""] * len(tracks.ids)) if tracks.sensor in sensors else tracks
            for tracks in recording.tracks
        ],
        skeletons=[
            replace(message, ids=[""] * len(message.ids)) if message.sensor in sensors else message
            for message in recording.skeletons
        ],
    )


def _has_index_ids(messages: Sequence[Tracks]) -> bool:
    """Return whether one sensor's ids depend only on the person count, and often swap."""
    ids_by_person_count: dict[int, set[str]] = {}
    for tracks in messages:
        ids = set(tracks.ids)
        if "" in ids or len(ids) < len(tracks.ids):
            return False
        if ids_by_person_count.setdefault(len(ids), ids) != ids:
            return False
    message_pairs = list(pairwise(messages))
    step_count = 0
    swap_count = 0
    for previous, current in message_pairs[:: len(message_pairs) // MAX_SAMPLED_STEPS + 1]:
        if len(previous.ids) == len(current.ids) > 1:
            step_count += len(current.ids)
            swap_count += _count_id_swaps(previous, current)
    return swap_count >= max(MIN_SWAP_COUNT, MIN_SWAP_FRACTION * step_count)


def _count_id_swaps(previous: Tracks, current: Tracks) -> int:
    """Count the ids that jump to another id's position, between messages with the same ids."""
    previous_positions = previous.positions[np.argsort(previous.ids), :2]
    current_positions = current.positions[np.argsort(current.ids), :2]
    max_step = MAX_POSITION_NOISE + WALKING_SPEED_RANGE[1] * abs(current.stamp - previous.stamp)
    with np.errstate(invalid="ignore", over="ignore"):  # A bag may hold any value.
        has_jumped = compute_norm(current_positions - previous_positions) > max_step
        distances = compute_distance_matrix(current_positions[has_jumped], previous_positions)
        return int((distances <= max_step).any(axis=1).sum())
