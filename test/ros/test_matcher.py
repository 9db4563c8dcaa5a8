"""The skeleton matcher with the real message_filters, beside a predictor, in a namespace."""

import math

import numpy as np
import pytest
from geometry_msgs.msg import TransformStamped
from htp_ros.msg import Predictions, Skeletons
from rclpy.parameter import Parameter

from htp_ros.core.errors import InputError
from htp_ros.core.skeleton.joints import PELVIS

pytest.importorskip("message_filters", reason="needs a full ROS 2")
from tf2_ros import StaticTransformBroadcaster

from htp_ros.ros.matcher import SkeletonMatcher


class MatcherHarness:
    """A matcher whose tracker and pose estimator both observe the walker and a neighbour.

    Every `stamp` argument is in seconds after the predictor harness's START_TIME.
    """

    def __init__(self, harness):
        self._harness = harness
        self.node = SkeletonMatcher(
            namespace=harness.probe_node.get_namespace(),
            parameter_overrides=[Parameter("transform_wait", value=5.0)],
        )
        harness.executor.add_node(self.node)
        self.pose_publisher = harness.create_publisher(Skeletons, "unmatched_skeletons")
        self._matched_messages = harness.collect_messages(Skeletons, "skeletons")
        harness.wait_until(
            lambda: harness.tracks_publisher.get_subscription_count() == 2, "both nodes"
        )

    def send_tracks(self, stamp):
        """Publish both people's tracks, and return the predictor's forecast."""
        neighbor = ("neighbor", self._harness.WALKING_SPEED * stamp, 0.7)
        return self._harness.request_forecast(stamp, [self._harness.make_walker(stamp), neighbor])

    def send_poses(self, stamp, frame="odom", x_offset=0.0):
        """Publish both people's skeletons without ids, the neighbour's first."""
        x = self._harness.WALKING_SPEED * stamp + x_offset
        message = Skeletons(
            header=self._harness.make_header(stamp, frame),
            layout="jta22",
            skeletons=[self._harness.make_skeleton("", x, y) for y in (0.75, 0.1)],
        )
        self._harness.publish(self.pose_publisher, message)

    def wait_for_pelvises(self, stamp):
        """Return each id's pelvis (x, y) in the matcher's output for `stamp`."""

        def find_message():
            for message in self._matched_messages:
                seconds = message.header.stamp.sec - self._harness.START_TIME
                if abs(seconds + message.header.stamp.nanosec / 1e9 - stamp) < 1e-6:
                    return message
            return None

        message = self._harness.wait_until(find_message, f"the match at {stamp}")
        assert message.header.frame_id == "odom"
        return {
            skeleton.id: pytest.approx(tuple(np.reshape(skeleton.xyz, (-1, 3))[PELVIS, :2]))
            for skeleton in message.skeletons
        }


@pytest.fixture
def matcher(harness):
    matcher_harness = MatcherHarness(harness)
    yield matcher_harness
    matcher_harness.node.destroy_node()


def test_late_skeletons_get_track_ids_and_reach_forecast(harness, matcher):
    for step in range(6):
        matcher.send_tracks(0.2 * step)
    matcher.send_poses(0.43)
    assert matcher.wait_for_pelvises(0.43) == {"walker": (0.516, 0.1), "neighbor": (0.516, 0.75)}
    harness.spin_until_idle()
    assert harness.get_person(matcher.send_tracks(1.2)).visible_joint_fraction > 0


def test_skeletons_in_camera_frame_are_matched_in_fixed_frame(harness, matcher):
    camera_mount = TransformStamped(header=harness.make_header(0), child_frame_id="camera")
    camera_mount.transform.translation.x = 3.0
    StaticTransformBroadcaster(harness.probe_node).sendTransform(camera_mount)
    matcher.send_poses(1, "camera", x_offset=-3.0)
    matcher.send_tracks(1)
    assert matcher.wait_for_pelvises(1) == {"walker": (1.2, 0.1), "neighbor": (1.2, 0.75)}


def test_matching_continues_after_backward_time_jump_with_full_queue(harness, matcher):
    for step in range(110):
        harness.send_tracks(50 + step / 100)
    for stamp in (0, 0.2):
        harness.send_tracks(stamp)
    matcher.send_poses(0.2)
    assert matcher.wait_for_pelvises(0.2) == {"walker": (0.24, 0.1)}


def test_matching_continues_after_invalid_messages(harness, matcher):
    matcher.send_tracks(0)
    matcher.send_poses(0, x_offset=math.inf)
    matcher.send_poses(0.1, frame="")
    matcher.send_poses(3e8)
    harness.publish(matcher.pose_publisher, Skeletons(header=harness.make_header(0.2), layout="?"))
    matcher.send_tracks(0.4)
    matcher.send_poses(0.4)
    assert set(matcher.wait_for_pelvises(0.4)) == {"walker", "neighbor"}


@pytest.mark.parametrize(
    ("stamp_offset", "x_offset", "expected_text"),
    [
        (None, 0.0, "unmatched_skeletons: nothing arrives"),
        (500, 0.0, "no stamps within max_time_difference"),
        (0, 2.0, "no skeleton is within max_distance"),
    ],
)
def test_diagnostics_name_cause_of_missing_matches_while_forecasts_continue(
    harness, matcher, stamp_offset, x_offset, expected_text
):
    status_name = f"{harness.probe_node.get_namespace()[1:]}/skeleton_matcher: matching"

    def send_messages_and_check_diagnostics():
        stamp = 0.2 * len(harness.receive_times)
        if stamp_offset is not None:
            matcher.send_poses(stamp + stamp_offset, x_offset=x_offset)
        assert matcher.send_tracks(stamp).status == Predictions.OK
        return any(
            status.name == status_name and expected_text in status.message
            for array in harness.diagnostics
            for status in array.status
        )

    harness.wait_until(send_messages_and_check_diagnostics, expected_text)


@pytest.mark.parametrize(("parameter", "value"), [("source", "zed"), ("pose_source", "htp")])
def test_unsupported_source_is_rejected_by_name(ros, parameter, value):
    with pytest.raises(InputError, match=f"^{parameter} must be one of"):
        SkeletonMatcher(parameter_overrides=[Parameter(parameter, value=value)])
