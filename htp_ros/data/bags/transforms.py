"""A bag's /tf and /tf_static, with the lookups that tf2 would have answered at the time."""

import math
from bisect import bisect_left
from typing import Any

import numpy as np
from pytransform3d.rotations import quaternion_slerp
from pytransform3d.transformations import transform_from_pq

from htp_ros.core.arrays import Floats
from htp_ros.core.stamps import NANOSECONDS_PER_SECOND, get_stamp_ns
from htp_ros.sources.frames import LATEST_STAMP, get_frame_chain
from htp_ros.sources.tf_jumps import TimeJumpDetector

CACHE_DURATION = 10 * NANOSECONDS_PER_SECOND  # tf2's default
MAX_QUATERNION_NORM_ERROR = 0.005  # tf2 rejects a transform beyond this
MIN_CLOCK_OFFSET = 0.25  # seconds; a smaller offset from TF's stamps is ordinary latency
_MAX_LISTED_FRAMES = 12  # in an error message


class _Link:
    """The transforms from one child frame to `parent`. Stamps are nanoseconds.

    pytransform3d's own time series is not used, because it interpolates along a screw and tf2 along
    a straight line.
    """

    def __init__(self, parent: str, is_static: bool) -> None:
        self.parent = parent
        self.is_static = is_static
        self.stamps: list[int] = []
        self.failed_stamp = 0  # the newest stamp that was requested and not covered
        self.failed_offset = 0  # that stamp minus the link's newest one, when first requested
        self._poses: list[Floats] = []  # x, y, z, qw, qx, qy, qz
        # The last result and its stamp, since the joints of a body share most of their links.
        self._cached: tuple[int, Floats] | None = None

    def insert(self, stamp: int, pose: Floats) -> None:
        """Add the (7,) `pose` at `stamp`, and drop the poses older than CACHE_DURATION."""
        if self.is_static:
            self._cached = LATEST_STAMP, transform_from_pq(pose)
            return
        self._cached = None
        index = bisect_left(self.stamps, stamp)
        if self.stamps[index : index + 1] != [stamp]:
            self.stamps.insert(index, stamp)
            self._poses.insert(index, pose)
        expired_count = bisect_left(self.stamps, self.stamps[-1] - CACHE_DURATION)
        del self.stamps[:expired_count]
        del self._poses[:expired_count]

    def lookup(self, stamp: int) -> Floats | None:
        """Return the (4, 4) transform at `stamp`, or None: like tf2, it does not extrapolate."""
        if self._cached and (self.is_static or self._cached[0] == stamp):
            return self._cached[1]
        if not self.stamps[0] <= stamp <= self.stamps[-1]:
            if stamp > self.failed_stamp:
                self.failed_stamp = stamp
                self.failed_offset = stamp - self.stamps[-1]
            return None
        self._cached = stamp, transform_from_pq(self._interpolate_pose(stamp))
        return self._cached[1]

    def _interpolate_pose(self, stamp: int) -> Floats:
        index = bisect_left(self.stamps, stamp)
        start_pose = self._poses[index - 1]
        end_pose = self._poses[index]
        if self.stamps[index] == stamp or (start_pose == end_pose).all():
            return end_pose
        start_stamp = self.stamps[index - 1]
        fraction = (stamp - start_stamp) / (self.stamps[index] - start_stamp)
        translation = start_pose[:3] + fraction * (end_pose[:3] - start_pose[:3])
        quaternion = quaternion_slerp(start_pose[3:], end_pose[3:], fraction, shortest_path=True)
        return np.append(translation, quaternion)


class BagTransforms:
    """A `TransformSource`, to which each TF message is added in recorded order."""

    def __init__(self) -> None:
        self._link_by_child: dict[str, _Link] = {}
        self._time_jump_detector = TimeJumpDetector()

    def add(self, message: Any, static: bool) -> None:
        """Add the valid transforms of a `tf2_msgs/TFMessage`; `static` if from /tf_static."""
        if not static and self._time_jump_detector.detect_backward_jump(message.transforms):
            self._link_by_child = {
                child: link for child, link in self._link_by_child.items() if link.is_static
            }
        for entry in message.transforms:
            child = entry.child_frame_id.removeprefix("/")
            parent = entry.header.frame_id.removeprefix("/")
            translation = entry.transform.translation
            rotation = entry.transform.rotation
            quaternion = (rotation.w, rotation.x, rotation.y, rotation.z)
            pose = np.array([translation.x, translation.y, translation.z, *quaternion])
            is_normalized = abs(math.hypot(*quaternion) - 1) < MAX_QUATERNION_NORM_ERROR
            has_valid_frames = child and parent and child != parent
            if not (np.isfinite(pose).all() and is_normalized and has_valid_frames):
                continue
            link = self._link_by_child.get(child)
            if link is None or (link.parent, link.is_static) != (parent, static):
                link = _Link(parent, static)
                self._link_by_child[child] = link
            link.insert(get_stamp_ns(entry.header), pose)

    def get_parent(self, frame: str) -> str | None:
        """Return the parent of `frame`, or None if it has none so far."""
        link = self._link_by_child.get(frame)
        return None if link is None else link.parent

    def lookup(self, target: str, source: str, stamp: int) -> Floats | None:
        """Return (4, 4) from `source` to `target` at `stamp` nanoseconds; None if not known."""
        paths = self._find_paths(target, source)
        if paths is None:
            return None
        source_links, target_links = paths
        if stamp == LATEST_STAMP:
            dynamic_links = [link for link in source_links + target_links if not link.is_static]
            stamp = min((link.stamps[-1] for link in dynamic_links), default=LATEST_STAMP)
        source_pose = _compose_links(source_links, stamp)
        target_pose = _compose_links(target_links, stamp)
        if source_pose is None or target_pose is None:
            return None
        return np.linalg.solve(target_pose, source_pose) if target_links else source_pose

    def describe_lookup_failure(self, target: str, source: str) -> str:
        """Return why the latest lookups from `source` to `target` failed, and what to do."""
        if (paths := self._find_paths(target, source)) is not None:
            return _describe_time_mismatch(paths[0] + paths[1])
        links = self._link_by_child.values()
        known_frames = {link.parent for link in links} | self._link_by_child.keys()
        source_root = get_frame_chain(self, source)[-1][:100]
        if target in known_frames or (known_frames and source not in known_frames):
            frame_list = ", ".join(
                frame[:40] for frame in sorted(known_frames)[:_MAX_LISTED_FRAMES]
            )
            has_static_links = any(link.is_static for link in links)
            static_note = "" if has_static_links else ", and the bag has no /tf_static"
            return (
                f"the link to {source_root!r} from its parent is missing{static_note}. A sensor's"
                f" mount is a static transform, so record /tf_static as well as /tf. TF has the"
                f" frames {frame_list}"
            )
        extent = f"the bag's TF starts at {source_root}" if known_frames else "the bag has no TF"
        return (
            f"{extent}. If {source_root!r} never moves, pass it as --fixed-frame; otherwise record"
            " /tf and /tf_static"
        )

    def _find_paths(self, target: str, source: str) -> tuple[list[_Link], list[_Link]] | None:
        """Return the links from `source` and from `target` up to their common ancestor, if any."""
        source_chain = get_frame_chain(self, source)
        target_chain = get_frame_chain(self, target)
        ancestor = next((frame for frame in source_chain if frame in target_chain), None)
        if ancestor is None:
            return None
        return (
            [self._link_by_child[frame] for frame in source_chain[: source_chain.index(ancestor)]],
            [self._link_by_child[frame] for frame in target_chain[: target_chain.index(ancestor)]],
        )


def _compose_links(links: list[_Link], stamp: int) -> Floats | None:
    """Return the (4, 4) product of `links`, child first, at `stamp`; None if one is not known."""
    pose = np.eye(4)
    for link in links:
        transform = link.lookup(stamp)
        if transform is None:
            return None
        pose = transform @ pose
    return pose


def _describe_time_mismatch(links: list[_Link]) -> str:
    """Return how the latest requested stamps differ from those of `links`, and what to do."""
    offset = max((link.failed_offset for link in links), key=abs, default=0)
    seconds = abs(offset) / NANOSECONDS_PER_SECOND
    if seconds < MIN_CLOCK_OFFSET:
        return "TF ends before the messages do, or is late; see --transform-wait"
    direction = "behind" if offset < 0 else "ahead of"
    return (
        f"the messages' stamps are {seconds:,.1f} s {direction} TF's. If the two clocks differ,"
        " give all nodes the same use_sim_time, or synchronise the computers, and record again; if"
        " TF is only late, raise --transform-wait"
    )
