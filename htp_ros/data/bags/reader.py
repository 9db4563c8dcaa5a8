"""Reading the people and the map of a bag, through the same input path as the live node."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from htp_ros.core.arrays import Floats
from htp_ros.core.errors import InputError
from htp_ros.core.limits import sanitize_id
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.core.recording import Message, Recording, Skeletons, Tracks
from htp_ros.core.rejections import RejectionReason
from htp_ros.core.stamps import NANOSECONDS_PER_SECOND
from htp_ros.data.bags.floors import Floor, read_floors
from htp_ros.data.bags.message_types import TF_MESSAGE_TYPE
from htp_ros.data.bags.storage import Bag, Topic, open_bag
from htp_ros.data.bags.topics import TopicSelection, select_topics
from htp_ros.data.bags.transforms import BagTransforms
from htp_ros.data.list_index_ids import discard_list_index_ids
from htp_ros.data.map_alignment import estimate_map_frame
from htp_ros.data.options import ReadOptions
from htp_ros.data.progress import show_progress
from htp_ros.forecast.stamp_filter import split_at_backward_jumps
from htp_ros.sources.companion_topics import CompanionTopic
from htp_ros.sources.input_transformer import InputEvent, InputTransformer
from htp_ros.sources.settings import InputSettings
from htp_ros.sources.tf_jumps import FrameJump

# Bytes of people or TF. The largest accepted message, ZED's with 10,000 bodies, has 17 MB.
MAX_MESSAGE_SIZE = 20_000_000
MAX_PART_COUNT = 1000
INITIAL_DURATION = 10.0  # seconds that `find_initial_center` reads
_UNIT_DESCRIPTION = "clock: header stamps, in seconds; unit: metres"

log = logging.getLogger(__name__)
reader_log = logging.getLogger("htp_ros.reading")


def read_bag(
    path: Path, options: ReadOptions, load_map_file: Callable[[], OccupancyMap | None]
) -> list[Recording]:
    """Return a recording for each part of a bag between time jumps, frame jumps and floor changes.

    Args:
        path: The bag's directory or storage file.
        options: The topics, frames and map to use.
        load_map_file: Returns a map in TF's `map` frame. It overrides the bag's own map only if
            `options.map` names it, since a map that merely lies beside a bag may be another one.
    """
    transforms = BagTransforms()
    with open_bag(path) as bag:
        selection = select_topics(bag, options)
        transformer = InputTransformer(options.to_input_settings(), transforms, selection.sensors)
        file_map = load_map_file() if options.map else None
        floors = []
        if selection.map_topic and not (options.no_map or file_map):
            floors = read_floors(bag, selection.map_topic)
        if floors and selection.map_topic:
            reader_log.info(f"{bag.path}: {selection.map_topic.name} taken as the map")
        elif not options.map:
            file_map = load_map_file()
        parts = _split_into_parts(
            _iter_events(bag, selection, floors, transformer, transforms), path
        )

    recordings = [
        _build_recording(path, messages, floor, file_map, options.fixed_frame)
        for floor, messages in parts
    ]
    _report_result(path, recordings, transformer, transforms)
    return [discard_list_index_ids(recording, path) for recording in recordings]


def find_initial_center(bag: Bag, selection: TopicSelection) -> Floats | None:
    """Return the (2,) median position in odom of the people at the start of `bag`.

    Returns None if the topics of `selection` give no position there, or if there is a robot.
    """
    transforms = BagTransforms()
    transformer = InputTransformer(InputSettings(), transforms, selection.sensors)
    events = _iter_events(bag, selection, [], transformer, transforms, INITIAL_DURATION)
    tracks = [event for event in events if isinstance(event, Tracks)]
    if not tracks or any(message.robot is not None for message in tracks):
        return None
    positions = np.concatenate([message.positions[:, :2] for message in tracks])
    positions = positions[np.isfinite(positions).all(axis=1)]
    return np.median(positions, axis=0) if len(positions) else None


def _iter_events(
    bag: Bag,
    selection: TopicSelection,
    floors: list[Floor],
    transformer: InputTransformer,
    transforms: BagTransforms,
    max_duration: float = math.inf,
) -> Iterator[InputEvent | Floor]:
    """Feed the selected topics of `bag` to `transformer` and `transforms`, in recorded order.

    Reading stops `max_duration` seconds after the start of the bag.

    Yields:
        What `transformer` releases, and each of `floors` when it begins.
    """

    def finalize_events(events: list[InputEvent], now: float) -> Iterator[InputEvent]:
        """Set each message's delay to the bag time `now`, at which the node would have had it."""
        for event in events:
            if isinstance(event, FrameJump):
                yield event
                continue
            ids = list(map(sanitize_id, event.ids))  # A recording keeps every id in memory.
            if ids != event.ids:
                transformer.rejections.add(RejectionReason.ID_TOO_LONG, "tracked by position")
            yield replace(event, ids=ids, delay=now - event.stamp)

    def expire_pending_messages(now: float) -> Iterator[InputEvent]:
        while (deadline := transformer.deadline) is not None and deadline <= now:
            yield from finalize_events(transformer.poll(deadline), deadline)

    source_topic_by_name = {topic.name: topic for topic in transformer.topics}
    companion_by_topic = _find_companion_topics(bag, transformer)
    topics = [*selection.people_topics, *selection.tf_topics, *companion_by_topic]
    decoder_by_topic = {topic: bag.make_decoder(topic) for topic in topics}
    pending_floors = deque(floors)
    for topic, time, data in show_progress(bag.read_serialized(topics), bag.path.name, "messages"):
        if time - bag.start_time > max_duration * NANOSECONDS_PER_SECOND:
            break
        now = time / NANOSECONDS_PER_SECOND
        yield from expire_pending_messages(now)
        while pending_floors and pending_floors[0].start_time <= time:
            transformer.map_frame = pending_floors[0].frame
            yield pending_floors.popleft()
        if len(data) > MAX_MESSAGE_SIZE:
            raise InputError(
                f"{bag.path}: a message of {topic.name} has {len(data):,} bytes; the limit is"
                f" {MAX_MESSAGE_SIZE:,}"
            )
        decode = decoder_by_topic[topic]
        try:
            if topic.message_type == TF_MESSAGE_TYPE:
                transforms.add(decode(data), static=topic.name.endswith("_static"))
                events = transformer.poll(now)
            elif companion := companion_by_topic.get(topic):
                companion.add_message(decode(data))
                events = transformer.poll(now)
            else:
                source_topic = source_topic_by_name[topic.name]
                # Some sources have a faster decoder, which returns None for an unknown layout.
                message = (
                    source_topic.fast_deserializer and source_topic.fast_deserializer(data)
                ) or decode(data)
                events = transformer.add_message(source_topic, message, now)
        except (InputError, AttributeError) as error:  # The latter for a type with other fields.
            detail = f"{topic.name}: {error}"
            transformer.rejections.add(RejectionReason.UNDECODABLE_MESSAGE, detail)
        else:
            yield from finalize_events(events, now)
    yield from expire_pending_messages(math.inf)


def _find_companion_topics(bag: Bag, transformer: InputTransformer) -> dict[Topic, CompanionTopic]:
    """Return the companion topics of `transformer` that `bag` has, by the bag's topic."""
    return {
        topic: companion
        for companion in transformer.list_companion_topics()
        for topic in bag.topics
        if topic.name == companion.tracks_topic.name + companion.suffix
        and topic.message_type == companion.message_type
    }


def _split_into_parts(
    events: Iterable[InputEvent | Floor], path: Path
) -> list[tuple[Floor | None, list[Message]]]:
    """Return the floor and the messages of each continuous part of `events` that has tracks."""

    def check_part_count(part_count: int) -> None:
        if part_count > MAX_PART_COUNT:
            raise InputError(
                f"{path}: its time, its fixed frame or its map jumps over {MAX_PART_COUNT} times"
            )

    segments: list[tuple[Floor | None, list[Message]]] = [(None, [])]
    for event in events:
        if isinstance(event, Floor | FrameJump):
            segments.append((event if isinstance(event, Floor) else segments[-1][0], []))
            check_part_count(len(segments) - 1)
        else:
            segments[-1][1].append(event)
    parts = [
        (floor, part_messages)
        for floor, messages in segments
        for part_messages in split_at_backward_jumps(messages)
        if any(isinstance(message, Tracks) for message in part_messages)
    ]
    check_part_count(len(parts) - 1)
    return parts


def _build_recording(
    path: Path,
    messages: list[Message],
    floor: Floor | None,
    file_map: OccupancyMap | None,
    fixed_frame: str,
) -> Recording:
    """Return `messages` as a recording, with the map of `floor`, or `file_map`, in `fixed_frame`.

    Without a transform, `file_map` is taken to be in the fixed frame, and the bag's map is dropped.
    """
    tracks = [message for message in messages if isinstance(message, Tracks)]
    skeletons = [message for message in messages if isinstance(message, Skeletons)]
    occupancy_map = floor.map if floor else file_map
    map_frame = estimate_map_frame(tracks)
    if occupancy_map and map_frame:
        occupancy_map = occupancy_map.transform(map_frame)
    elif floor:
        occupancy_map = None
        log.warning(
            f"{path}: going on without its map, since TF does not link {floor.frame[:100]!r} to"
            f" {fixed_frame!r}"
        )
    return Recording(
        path.stem,
        tracks,
        skeletons,
        map=occupancy_map,
        map_frame=map_frame,
        unit_description=_UNIT_DESCRIPTION,
    )


def _report_result(
    path: Path,
    recordings: list[Recording],
    transformer: InputTransformer,
    transforms: BagTransforms,
) -> None:
    """Log what was dropped. Raise InputError if that is everyone, which would be an empty scene."""
    problems = "; ".join(_describe_problems(transformer, transforms))
    topic_names = ", ".join(topic.name for topic in transformer.topics if not topic.is_optional)
    if not recordings:
        raise InputError(f"{path}: no message of {topic_names} is usable: {problems}")
    # The people of a message that only lacked a transform are counted, so it may have been empty.
    untransformed_count = transformer.rejections.counts[RejectionReason.NO_TRANSFORM]
    has_unread_messages = transformer.dropped_message_count > untransformed_count
    has_positions = any(
        np.isfinite(tracks.positions).all(axis=1).any()
        for recording in recordings
        for tracks in recording.tracks
    )
    if (transformer.reported_person_count or has_unread_messages) and not has_positions:
        cause = problems or "no position is finite"
        raise InputError(f"{path}: no person can be read from {topic_names}: {cause}")
    reader_log.info(f"{path}: people taken from {topic_names}")
    for name, resolver in transformer.fields_of_view.items():
        subject = f"{path}: {name}" if name else path
        if count := resolver.failure_count:
            log.warning(f"{subject}: {count} x no field of view ({resolver.last_failure})")
        elif resolver.warning:
            log.warning(f"{subject}: {resolver.warning}")
        else:
            reader_log.info(f"{subject}: field of view: {resolver.description}")
    if len(recordings) > 1:
        reader_log.info(
            f"{path}: read as {len(recordings)} recordings, since its odometry or clock jumps or"
            " its floor changes"
        )
    if problems:
        log.warning(f"{path}: {problems}")


def _describe_problems(transformer: InputTransformer, transforms: BagTransforms) -> list[str]:
    rejections = transformer.rejections
    problems = [
        f"{count} x {rejections.describe(reason)}" for reason, count in rejections.counts.items()
    ]
    problems += [f"{warning} (--person-classes)" for warning in transformer.warnings.values()]
    settings = transformer.settings
    for frame in list(dict.fromkeys(transformer.missing_frames))[:3]:
        cause = transforms.describe_lookup_failure(settings.fixed_frame, frame)
        if frame == settings.robot_frame != ReadOptions.robot_frame:
            cause += "; see also --robot-frame"
        problems.append(f"no transform from {frame[:100]!r} to {settings.fixed_frame!r}: {cause}")
    return problems
