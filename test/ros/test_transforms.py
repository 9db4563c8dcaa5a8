"""`LiveTransforms` with the real tf2. predictor/test_frames.py tests it inside the node."""

import math

import numpy as np
import pytest
from geometry_msgs.msg import Quaternion, TransformStamped
from rclpy.qos import DurabilityPolicy, QoSProfile
from scipy.spatial.transform import Rotation

from htp_ros.data.bags.transforms import BagTransforms
from htp_ros.ros.messages.predictions import make_header
from htp_ros.ros.testing.predictor_process import PredictionsListener
from htp_ros.ros.transforms import LiveTransforms

pytest.importorskip("tf2_ros", reason="needs a full ROS 2")
from tf2_msgs.msg import TFMessage

START_NS = 1_800_000_000_123_456_789
SECOND_NS = 10**9
IDENTITY_QUATERNION = (0.0, 0.0, 0.0, 1.0)


class TransformsHarness:
    """A `LiveTransforms` (`transforms`) on `node`, with publishers for /tf and /tf_static."""

    def __init__(self, node):
        self.listener = PredictionsListener(node)
        self._updates = []
        self.transforms = LiveTransforms(node, lambda: self._updates.append(None))
        latched_qos = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._dynamic_publisher = node.create_publisher(TFMessage, "/tf", latched_qos)
        self._static_publisher = node.create_publisher(TFMessage, "/tf_static", latched_qos)
        assert self.transforms.lookup("odom", "base", START_NS) is None
        for publisher in (self._dynamic_publisher, self._static_publisher):
            self.listener.wait_until(publisher.get_subscription_count, "a TF listener")

    def send_transform(
        self,
        stamp_ns,
        x,
        quaternion=IDENTITY_QUATERNION,
        link=("odom", "base"),
        is_static=False,
        wait_for_delivery=True,
    ):
        """Publish the (parent, child) `link` with a translation along x, and return the message."""
        parent, child = link
        transform = TransformStamped(header=make_header(stamp_ns, parent), child_frame_id=child)
        transform.transform.translation.x = x
        components = dict(zip("xyzw", map(float, quaternion), strict=True))
        transform.transform.rotation = Quaternion(**components)
        message = TFMessage(transforms=[transform])
        self._updates.clear()
        publisher = self._static_publisher if is_static else self._dynamic_publisher
        publisher.publish(message)
        if wait_for_delivery:
            self.listener.wait_until(lambda: self._updates, "the transform")
        return message

    def lookup_in_odom(self, frame, stamp_ns):
        return self.transforms.lookup("odom", frame, stamp_ns)


@pytest.fixture
def tf_harness(probe_node):
    harness = TransformsHarness(probe_node)
    yield harness
    harness.transforms.close()


def test_lookup_interpolates_and_never_extrapolates(tf_harness):
    rotation_vector = np.array([0.3, -0.5, 0.8])
    end_ns = START_NS + SECOND_NS
    tf_harness.send_transform(START_NS, 0.0)
    tf_harness.send_transform(end_ns, 2.0, Rotation.from_rotvec(rotation_vector).as_quat())
    pose = tf_harness.lookup_in_odom("base", START_NS + SECOND_NS // 4)
    expected_rotation = Rotation.from_rotvec(rotation_vector / 4).as_matrix()
    np.testing.assert_allclose(pose[:3, :3], expected_rotation, atol=1e-9)
    np.testing.assert_allclose(pose[:, 3], [0.5, 0, 0, 1])
    assert tf_harness.lookup_in_odom("base", end_ns) is not None
    assert tf_harness.lookup_in_odom("base", end_ns + 1) is None
    assert "extrapolation" in tf_harness.transforms.last_error


@pytest.mark.parametrize("frame", ["nowhere", "/base", "a\0b", "x" * 10_000, "%s%n"], ids=range(5))
def test_lookup_of_an_invalid_frame_returns_none(tf_harness, frame):
    tf_harness.send_transform(START_NS, 0.0)
    assert tf_harness.lookup_in_odom(frame, START_NS) is None
    assert tf_harness.transforms.last_error


@pytest.mark.parametrize(
    ("stamp_ns", "x"), [(START_NS + 10**5 * SECOND_NS, 0.0), (START_NS + 1, math.nan)]
)
def test_invalid_transform_does_not_block_later_ones(tf_harness, stamp_ns, x):
    tf_harness.send_transform(START_NS, 0.0)
    tf_harness.send_transform(stamp_ns, x)
    for step in (1, 2, 3):
        tf_harness.send_transform(START_NS + step * SECOND_NS // 10, float(step))
    assert tf_harness.lookup_in_odom("base", START_NS + SECOND_NS // 4)[0, 3] == pytest.approx(2.5)


def test_transforms_stay_queued_until_update_when_wakeup_is_disabled(tf_harness):
    transforms = tf_harness.transforms
    transforms.set_wakeup_enabled(False)
    for step in range(5):
        last_stamp_ns = START_NS + step * SECOND_NS
        tf_harness.send_transform(last_stamp_ns, float(step), wait_for_delivery=False)
    tf_harness.listener.executor.spin_once(timeout_sec=0.05)
    assert transforms.get_parent("base") is None

    def update_and_check_lookup():
        transforms.update()
        return tf_harness.lookup_in_odom("base", last_stamp_ns) is not None

    tf_harness.listener.wait_until(update_and_check_lookup, "the last transform")
    assert tf_harness.lookup_in_odom("base", last_stamp_ns)[0, 3] == 4
    assert transforms.get_parent("base") == "odom"


def test_unused_frames_are_pruned_and_frames_in_use_are_kept(monkeypatch, request):
    monkeypatch.setattr("htp_ros.ros.transforms.MAX_NEW_FRAMES", 8)
    monkeypatch.setattr("htp_ros.ros.transforms.MAX_RECENT_TRANSFORMS", 6)
    tf_harness = request.getfixturevalue("tf_harness")
    tf_harness.send_transform(0, 1.0, link=("base", "camera"), is_static=True)
    for step in range(30):
        stamp_ns = START_NS + step * SECOND_NS // 10
        tf_harness.send_transform(stamp_ns, float(step))
        tf_harness.send_transform(stamp_ns, 2.0, link=("camera", f"body_{step}"))
        assert tf_harness.lookup_in_odom(f"body_{step}", stamp_ns)[0, 3] == step + 3
        if step > 0:
            assert tf_harness.lookup_in_odom("base", stamp_ns - SECOND_NS // 20) is not None
    assert tf_harness.transforms.get_parent("body_0") is None
    assert tf_harness.lookup_in_odom("body_0", START_NS) is None


def test_bag_transforms_equal_live_transforms(tf_harness):
    rng = np.random.default_rng(0)
    bag_transforms = BagTransforms()

    def send_random_transform(stamp_ns, link, is_static=False):
        quaternion = rng.normal(size=4)
        quaternion /= np.linalg.norm(quaternion)
        message = tf_harness.send_transform(stamp_ns, rng.normal(), quaternion, link, is_static)
        bag_transforms.add(message, is_static)

    send_random_transform(0, ("head", "camera"), is_static=True)
    lookup_successes = []
    # The first pass is longer than tf2's 10 s cache. The second is a loop of the bag.
    for elapsed_time in [*np.arange(0, 14, 0.25), *np.arange(0, 3, 0.25)]:
        now_ns = START_NS + round(elapsed_time * SECOND_NS)
        for link in (("map", "odom"), ("odom", "base"), ("base", "head")):
            send_random_transform(now_ns + int(rng.integers(SECOND_NS // 10)), link)
        for frame in ("camera", "map"):
            for age in (-0.2, 0.0, 0.3, 9.5, 11.0):
                stamp_ns = now_ns - round(age * SECOND_NS)
                live_pose = tf_harness.lookup_in_odom(frame, stamp_ns)
                bag_pose = bag_transforms.lookup("odom", frame, stamp_ns)
                lookup_successes.append(live_pose is not None)
                assert (bag_pose is None) == (live_pose is None)
                if live_pose is not None:
                    np.testing.assert_allclose(bag_pose, live_pose, atol=1e-6)
    assert 0.3 < np.mean(lookup_successes) < 0.7
