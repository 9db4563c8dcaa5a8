"""Selecting the topics of a bag that hold the people, their transforms and the map."""

import logging
import re
from dataclasses import dataclass
from itertools import product, takewhile
from typing import Any

from htp_ros.core.errors import InputError
from htp_ros.core.limits import MAX_SENSORS
from htp_ros.data.bags.message_types import OCCUPANCY_GRID_TYPE, TF_MESSAGE_TYPE
from htp_ros.data.bags.storage import Bag, Topic
from htp_ros.data.options import ReadOptions
from htp_ros.sources.adapters import SOURCES
from htp_ros.sources.message_definitions import RENAMED_PACKAGES
from htp_ros.sources.settings import SensorSettings

_MAX_LISTED_TOPICS = 12  # in an error message
# These sources' types have other uses too: drawings, waypoints, a localiser's particles, lists of
# voices. Unless it is requested, such a topic holds people only if its name matches.
_PEOPLE_NAME_PATTERN_BY_SOURCE = {
    "kinect": "body_tracking_data$",
    "pose_array": "(?i)detect|people|person|human|pedestrian|spaam|drow|lidar|laser|[/_]leg",
    "hri": "bodies/tracked$",
}
# These sources publish several topics of one type, of which the one with this suffix is used.
_PREFERRED_SUFFIX_BY_SOURCE = {
    "yolo": "/detections_3d",
    "zed": "/body_trk/skeletons",
    "hri": "/bodies/tracked",
    "autoware": "/tracking/objects",
}
_TYPE_BY_SOURCE = {source: topics[0].message_type for source, topics in SOURCES.items()}
_SUPPORTED_TYPES_TEXT = f"the supported types are {', '.join(_TYPE_BY_SOURCE.values())}"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TopicSelection:
    """The topics that the node would have been configured to read."""

    sensors: dict[str, SensorSettings]  # by name, which is "" for a single sensor
    people_topics: list[Topic]  # the tracks and skeletons of all sensors
    tf_topics: list[Topic]
    map_topic: Topic | None


def select_topics(bag: Bag, options: ReadOptions) -> TopicSelection:
    """Make each people topic of `bag` a sensor, or only `options.topic` or `options.source`."""
    source_by_topic = _find_track_topics(bag, options)
    skeleton_topic_by_tracker, unpaired_topics = _pair_skeleton_topics(bag, source_by_topic)
    if not (options.source or options.topic):
        source_by_topic |= dict.fromkeys(unpaired_topics, "skeletons")
    if not source_by_topic:
        expected = _TYPE_BY_SOURCE[options.source] if options.source else "people"
        raise InputError(f"{bag.path}: no {expected} topic; it has {_describe_topics(bag)}")
    if len(source_by_topic) > MAX_SENSORS:
        raise InputError(
            f"{bag.path}: {len(source_by_topic)} topics hold people, over the limit of"
            f" {MAX_SENSORS}; choose with --topic"
        )
    track_topics = list(source_by_topic)
    tf_topics = _find_tf_topics(bag, track_topics[0])
    if any(_find_tf_topics(bag, topic) != tf_topics for topic in track_topics[1:]):
        choices = ", ".join(f"{topic.name} ({source})" for topic, source in source_by_topic.items())
        raise InputError(
            f"{bag.path}: several robots have their own TF; pass --topic, one of {choices}"
        )
    sensors = {}
    field_of_view_by_topic = _assign_field_of_view_options(bag, options, track_topics)
    for name, topic in zip(_make_sensor_names(track_topics), track_topics, strict=True):
        skeleton_topic = skeleton_topic_by_tracker.get(topic)
        skeleton_topic_name = skeleton_topic.name if skeleton_topic else ""
        sensors[name] = SensorSettings(
            source_by_topic[topic],
            topic.name,
            skeleton_topic_name,
            **field_of_view_by_topic.get(topic.name, {}),
        )
    map_topics = _find_nearest_topics(bag, OCCUPANCY_GRID_TYPE, "/map", track_topics[0])
    people_topics = [*track_topics, *skeleton_topic_by_tracker.values()]
    map_topic = next(iter(map_topics), None)
    return TopicSelection(sensors, people_topics, tf_topics, map_topic)


def _assign_field_of_view_options(
    bag: Bag, options: ReadOptions, track_topics: list[Topic]
) -> dict[str, dict[str, Any]]:
    """Return the field of view settings in `options`, by the name of one of `track_topics`."""
    values_by_topic = options.parse_field_of_view()
    names = [topic.name for topic in track_topics]
    if len(names) == 1:
        values_by_topic[names[0]] = values_by_topic.pop("", {}) | values_by_topic.get(names[0], {})
    if not values_by_topic.keys() <= set(names):
        raise InputError(
            f"{bag.path}: --sensor-frame, --sensor-angle and --sensor-range take TOPIC=VALUE for"
            f" this bag, where TOPIC is one of {', '.join(names)}"
        )
    return values_by_topic


def _find_track_topics(bag: Bag, options: ReadOptions) -> dict[Topic, str]:
    """Return the source of each topic of `bag` that provides tracks."""
    requested_names = [
        "/" + name.strip().lstrip("/") for name in (options.topic or "").split(",") if name
    ]
    source_by_topic: dict[Topic, str] = {}
    skipped_names = []
    for source in [options.source] if options.source else SOURCES:
        topics = [
            topic for topic in bag.topics if _get_current_type(topic) == _TYPE_BY_SOURCE[source]
        ]
        if requested_names:
            topics = [topic for topic in topics if topic.name in requested_names]
        elif source == "skeletons" and not options.source:
            continue  # They may belong to a tracker; see `_pair_skeleton_topics`.
        else:
            pattern = _PEOPLE_NAME_PATTERN_BY_SOURCE.get(source, "")
            matching_topics = [topic for topic in topics if re.search(pattern, topic.name)]
            if source == "pose_array":
                skipped_names = [topic.name for topic in topics if topic not in matching_topics]
            if matching_topics or not options.source:
                topics = matching_topics
            topics = _drop_secondary_topics(topics, source)
        source_by_topic |= dict.fromkeys(topics, source)
    if unusable_names := set(requested_names) - {topic.name for topic in source_by_topic}:
        cause = _describe_unusable_topic(bag, min(unusable_names), options.source)
        raise InputError(f"{bag.path}: {cause}")
    if skipped_names and source_by_topic and not options.source:
        names = ", ".join(skipped_names[:_MAX_LISTED_TOPICS])
        log.warning(f"{bag.path}: the poses on {names} are not taken for people; see --topic")
    return source_by_topic


def _drop_secondary_topics(topics: list[Topic], source: str) -> list[Topic]:
    """Return `topics` without the other topics in the namespace of a preferred one of `source`."""
    suffix = _PREFERRED_SUFFIX_BY_SOURCE.get(source, "")
    preferred_topics = [topic for topic in topics if topic.name.endswith(suffix)]
    namespaces = tuple(topic.name.removesuffix(suffix) + "/" for topic in preferred_topics)
    return [
        topic
        for topic in topics
        if topic in preferred_topics or not topic.name.startswith(namespaces)
    ]


def _pair_skeleton_topics(
    bag: Bag, source_by_topic: dict[Topic, str]
) -> tuple[dict[Topic, Topic], list[Topic]]:
    """Pair the `htp_ros/Skeletons` topics of `bag` with the trackers in `source_by_topic`.

    Returns:
        Each tracker's skeleton topic, and the remaining ones that can be sensors by themselves.
    """
    default_topic = SOURCES["skeletons"][0]
    skeleton_topics = [
        topic
        for topic in bag.topics
        if topic.message_type == default_topic.message_type and topic not in source_by_topic
    ]
    trackers = [topic for topic, source in source_by_topic.items() if len(SOURCES[source]) > 1]

    def rank_pair(pair: tuple[Topic, Topic]) -> tuple[bool, int, int]:
        """Prefer the default name, then a long common namespace, then short namespaces."""
        namespaces = [topic.name.split("/")[:-1] for topic in pair]
        has_default_name = pair[1].name.endswith(f"/{default_topic.name}")
        return not has_default_name, -_count_common_prefix(namespaces), sum(map(len, namespaces))

    topic_by_tracker: dict[Topic, Topic] = {}
    for tracker, topic in sorted(product(trackers, skeleton_topics), key=rank_pair):
        if tracker not in topic_by_tracker and topic not in topic_by_tracker.values():
            topic_by_tracker[tracker] = topic
    unpaired_topics = []
    for topic in skeleton_topics:
        is_matcher_input = topic_by_tracker and topic.name.endswith("/unmatched_skeletons")
        if topic not in topic_by_tracker.values() and not is_matcher_input:
            unpaired_topics.append(topic)
    return topic_by_tracker, unpaired_topics


def _count_common_prefix(paths: list[list[str]]) -> int:
    """Return the number of leading components that all `paths` share."""
    columns = zip(*paths, strict=False)
    return len(list(takewhile(lambda components: len(set(components)) == 1, columns)))


def _make_sensor_names(topics: list[Topic]) -> list[str]:
    """Return the shortest distinct part of each name: `front` for /robot/front/people."""
    if len(topics) == 1:
        return [""]
    paths = [topic.name.split("/") for topic in topics]
    start = min(_count_common_prefix(paths), min(map(len, paths)) - 1)
    for end in range(start + 1, max(map(len, paths)) + 1):
        names = ["_".join(path[start:end]) for path in paths]
        if len(set(names)) == len(topics):
            return names
    return [f"sensor_{index}" for index in range(len(topics))]


def _find_tf_topics(bag: Bag, track_topic: Topic) -> list[Topic]:
    return [
        topic
        for suffix in ("/tf", "/tf_static")
        for topic in _find_nearest_topics(bag, TF_MESSAGE_TYPE, suffix, track_topic)
    ]


def _find_nearest_topics(
    bag: Bag, message_type: str, name_suffix: str, track_topic: Topic
) -> list[Topic]:
    """Return the topics of this type and suffix in the innermost namespace around `track_topic`.

    A bag may hold several robots, each in its own namespace.
    """
    depth_by_topic = {}
    for topic in bag.topics:
        if topic.message_type == message_type and topic.name.endswith(name_suffix):
            namespace = topic.name.rpartition("/")[0] + "/"
            depth_by_topic[topic] = len(namespace) if track_topic.name.startswith(namespace) else 0
    max_depth = max(depth_by_topic.values(), default=0)
    return [topic for topic, depth in depth_by_topic.items() if depth == max_depth]


def _get_current_type(topic: Topic) -> str:
    """Return the message type of `topic`, under the present name of its package."""
    package, _, name = topic.message_type.partition("/")
    return f"{RENAMED_PACKAGES.get(package, package)}/{name}"


def _describe_unusable_topic(bag: Bag, name: str, source: str | None) -> str:
    """Return why the requested topic `name` cannot be read, as `source` if that is given."""
    topic = next((topic for topic in bag.topics if topic.name == name), None)
    if topic is None:
        return f"no messages on a topic named {name}; it has {_describe_topics(bag)}"
    if source and _get_current_type(topic) in _TYPE_BY_SOURCE.values():
        return (
            f"{name} has the type {topic.message_type}, but --source {source} reads"
            f" {_TYPE_BY_SOURCE[source]}; leave out --source"
        )
    return (
        f"{name} has the type {topic.message_type}, which is not supported; {_SUPPORTED_TYPES_TEXT}"
    )


def _describe_topics(bag: Bag) -> str:
    """List the topics of a supported type, then one of each other type, with advice."""
    supported = [
        topic for topic in bag.topics if _get_current_type(topic) in _TYPE_BY_SOURCE.values()
    ]
    other_topic_by_type = {
        topic.message_type: topic for topic in reversed(bag.topics) if topic not in supported
    }
    topics = supported + [other_topic_by_type[name] for name in sorted(other_topic_by_type)]
    entries = [f"{topic.name} ({topic.message_type})" for topic in topics[:_MAX_LISTED_TOPICS]]
    if len(bag.topics) > len(entries):
        entries.append(f"{len(bag.topics) - len(entries)} more")
    advice = "--topic selects one as people" if supported else _SUPPORTED_TYPES_TEXT
    return f"{', '.join(entries)}; {advice}"
