"""A real predictor on real DDS, with the publishers and subscribers that a robot would have."""

import itertools
import math

import numpy as np
import pytest

pytest.importorskip("htp_ros.msg", reason="needs ROS 2 and a built workspace: run scripts/test")

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import TransformStamped
from htp_ros.msg import Predictions, Skeleton, Skeletons, TrackedPerson, TrackedPersons
from rclpy.executors import TimeoutException
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.signals import SignalHandlerOptions
from rosgraph_msgs.msg import Clock

from htp_ros.core.skeleton.joints import REST_POSE
from htp_ros.core.stamps import NANOSECONDS_PER_SECOND, get_stamp_ns
from htp_ros.data.bags.writer import write_bag
from htp_ros.data.synthetic.simulate import simulate_crowd
from htp_ros.ros.messages.predictions import make_header
from htp_ros.ros.predictor.node import Predictor
from htp_ros.ros.testing.predictor_process import PredictionsListener

QUEUE_DEPTH = 100
FORECAST_HORIZON = 4.8  # seconds

_namespace_counter = itertools.count()


@pytest.fixture
def ros():
    """Initialise rclpy for one test."""
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    yield
    rclpy.try_shutdown()


@pytest.fixture
def probe_node(ros):
    """The test's own node, in a namespace that no other test uses."""
    node = rclpy.create_node("probe", namespace=f"test{next(_namespace_counter)}")
    yield node
    node.destroy_node()


@pytest.fixture(scope="session")
def bag(tmp_path_factory):
    """The path of a bag with two seconds of three simulated people."""
    bag_path = tmp_path_factory.mktemp("bags") / "crowd"
    write_bag(simulate_crowd(person_count=3, duration=2), bag_path)
    return bag_path


class PredictorHarness(PredictionsListener):
    """Runs a predictor on the test's own executor, so that machine load cannot reorder events.

    For the same reason, `stale_after` is 60 s unless the test sets it. Every `stamp` argument is
    in seconds after START_TIME. A person is a tuple (id, x, y) or (id, x, y, observed). The default
    person, "walker", moves along the x axis at WALKING_SPEED.
    """

    START_TIME = 1_800_000_000  # seconds since the epoch
    WALKING_SPEED = 1.2  # m/s

    def __init__(self, probe_node, **parameters):
        super().__init__(probe_node)
        self.probe_node = probe_node
        parameters.setdefault("stale_after", 60.0)
        overrides = [Parameter(name, value=value) for name, value in parameters.items()]
        self.node = Predictor(namespace=probe_node.get_namespace(), parameter_overrides=overrides)
        self.executor.add_node(self.node)
        self.diagnostics = self.collect_messages(DiagnosticArray, "/diagnostics")
        self.tracks_publisher = self.create_publisher(TrackedPersons, "tracked_persons")
        # These are created on first use, since the predictor reports a publisher that is silent.
        self.skeletons_publisher = None
        self._clock_publisher = None
        self._tf_publishers = {}
        self._is_stopped = False

    def create_publisher(self, message_class, topic, qos=QUEUE_DEPTH):
        return self.probe_node.create_publisher(message_class, topic, qos)

    def collect_messages(self, message_class, topic, qos=QUEUE_DEPTH):
        """Return a list to which every message on `topic` is appended."""
        messages = []
        self.probe_node.create_subscription(message_class, topic, messages.append, qos)
        return messages

    def publish(self, publisher, message):
        """Publish `message` once it has a subscriber, and let the predictor process it."""
        self.wait_until(publisher.get_subscription_count, f"a subscriber to {publisher.topic_name}")
        publisher.publish(message)
        self.spin_until_idle()

    def spin_until_idle(self):
        """Run every ready callback, and those that they trigger, until none is left."""
        timeout_count = 0
        while timeout_count < 2:  # The executor also times out after an iteration that had work.
            try:
                task, _, _ = self.executor.wait_for_ready_callbacks(timeout_sec=0)
            except TimeoutException:
                timeout_count += 1
            else:
                timeout_count = 0
                task()
                task.result()

    def set_parameters(self, **values):
        """Change the predictor's parameters atomically, and return the `SetParametersResult`."""
        parameters = [Parameter(name, value=value) for name, value in values.items()]
        return self.node.set_parameters_atomically(parameters)

    def make_header(self, stamp, frame="odom"):
        stamp_ns = self.START_TIME * NANOSECONDS_PER_SECOND + round(stamp * NANOSECONDS_PER_SECOND)
        return make_header(stamp_ns, frame)

    def set_clock(self, stamp):
        """Publish `stamp` on /clock until the predictor's clock has that value."""
        if self._clock_publisher is None:
            self._clock_publisher = self.create_publisher(Clock, "/clock", qos=1)
        clock_time = self.make_header(stamp).stamp

        def publish_and_check_clock():
            self.publish(self._clock_publisher, Clock(clock=clock_time))
            return self.node.get_clock().now().to_msg() == clock_time

        self.wait_until(publish_and_check_clock, "the clock")

    def send_tf(self, stamp, *links):
        """Publish `links`, each (parent, child, x, y, yaw[, z]). A `stamp` of None means static."""
        tf_message_class = pytest.importorskip(
            "tf2_msgs.msg", reason="needs a full ROS 2"
        ).TFMessage
        is_static = stamp is None
        message = tf_message_class()
        for parent, child, x, y, yaw, *optional_z in links:
            header = self.make_header(0 if is_static else stamp, parent)
            link = TransformStamped(header=header, child_frame_id=child)
            link.transform.translation.x = float(x)
            link.transform.translation.y = float(y)
            link.transform.translation.z = float(optional_z[0]) if optional_z else 0.0
            link.transform.rotation.z = math.sin(yaw / 2)
            link.transform.rotation.w = math.cos(yaw / 2)
            message.transforms.append(link)
        topic = "/tf_static" if is_static else "/tf"
        if topic not in self._tf_publishers:
            qos = QoSProfile(depth=QUEUE_DEPTH)
            if is_static:
                qos.durability = DurabilityPolicy.TRANSIENT_LOCAL
            self._tf_publishers[topic] = self.create_publisher(tf_message_class, topic, qos)
        self.publish(self._tf_publishers[topic], message)

    def make_walker(self, stamp):
        return "walker", self.WALKING_SPEED * stamp, 0.0

    def make_tracks_message(self, stamp, people, frame="odom"):
        message = TrackedPersons(header=self.make_header(stamp, frame))
        for person_id, x, y, *optional_observed in people:
            person = TrackedPerson(id=person_id, observed=all(optional_observed))
            person.position.x = float(x)
            person.position.y = float(y)
            message.persons.append(person)
        return message

    def send_tracks(self, stamp, people=None, frame="odom"):
        """Publish the tracks of `people`, by default the walker alone."""
        if people is None:
            people = [self.make_walker(stamp)]
        self.publish(self.tracks_publisher, self.make_tracks_message(stamp, people, frame))

    def make_skeleton(self, person_id, x, y):
        """Return a jta22 skeleton that stands at (x, y)."""
        joints = REST_POSE + np.array([x, y, 0.9])
        return Skeleton(id=person_id, xyz=joints.ravel().tolist())

    def send_skeletons(self, stamp, skeletons, layout="jta22"):
        if self.skeletons_publisher is None:
            self.skeletons_publisher = self.create_publisher(Skeletons, "skeletons")
        message = Skeletons(header=self.make_header(stamp), layout=layout, skeletons=skeletons)
        self.publish(self.skeletons_publisher, message)

    def request_forecast(self, stamp, people=None, frame="odom"):
        """Publish tracks as `send_tracks` does, and return their `Predictions`."""
        start_index = len(self.received)
        self.send_tracks(stamp, people, frame)
        return self.wait_for_forecast(stamp, start_index)

    def wait_for_forecast(self, stamp, start_index=0):
        """Return the first message in `received[start_index:]` with `stamp` that is not STALE."""
        stamp_ns = get_stamp_ns(self.make_header(stamp))

        def find_forecast():
            for message in self.received[start_index:]:
                if message.status != Predictions.STALE and get_stamp_ns(message.header) == stamp_ns:
                    return message
            return None

        return self.wait_until(find_forecast, f"the forecast at {stamp}")

    def send_walk(self, start_stamp, end_stamp, make_others=lambda stamp: []):
        """Publish the walker and `make_others(stamp)` at 5 Hz. Return the forecast at the end."""
        for stamp in np.arange(start_stamp, end_stamp - 0.1, 0.2):
            self.send_tracks(stamp, [self.make_walker(stamp), *make_others(stamp)])
        last_people = [self.make_walker(end_stamp), *make_others(end_stamp)]
        return self.request_forecast(end_stamp, last_people)

    def wait_for_stale(self):
        """Return the next `Predictions` with the status STALE."""
        self.spin_until_idle()
        start_index = len(self.received)

        def find_stale_message():
            messages = self.received[start_index:]
            return next((item for item in messages if item.status == Predictions.STALE), None)

        return self.wait_until(find_stale_message, "STALE")

    def wait_for_diagnostics(self, section, text=""):
        """Return the next status of `section` whose message contains `text`, and its values."""
        self.spin_until_idle()  # A status that is already queued must not count as the next.
        start_index = len(self.diagnostics)
        status_name = f"{self.probe_node.get_namespace()[1:]}/predictor: {section}"

        def find_status():
            for array in self.diagnostics[start_index:]:
                for status in array.status:
                    if status.name == status_name and text in status.message:
                        return status
            return None

        status = self.wait_until(find_status, f"diagnostics that contain {text!r}")
        return status, {pair.key: pair.value for pair in status.values}

    def stop(self):
        """Destroy the predictor, as SIGINT does. Another can then start in the same namespace."""
        if self._is_stopped:
            return
        self._is_stopped = True
        self.executor.remove_node(self.node)
        self.node.destroy_node()
        for publisher in (self.tracks_publisher, *self._tf_publishers.values()):
            self.probe_node.destroy_publisher(publisher)

    @staticmethod
    def get_person(message, person_id="walker"):
        """Return the only person in the `Predictions` message whose id is `person_id`."""
        (person,) = (person for person in message.persons if person.id == person_id)
        return person

    def assert_walker_continues(self, message, stamp):
        """Assert that `message` has the walker's true state at `stamp`, and a path straight on."""
        person = self.get_person(message)
        speed = self.WALKING_SPEED
        assert (person.position.x, person.position.y) == pytest.approx((stamp * speed, 0), abs=0.01)
        assert (person.velocity.x, person.velocity.y) == pytest.approx((speed, 0), abs=0.02)
        expected_final_x = (stamp + FORECAST_HORIZON) * speed
        final_error = np.hypot(person.best.x[-1] - expected_final_x, person.best.y[-1])
        assert final_error < 0.3 * FORECAST_HORIZON * speed


def assert_all_finite(message):
    """Assert that the `Predictions` message contains no NaN and no infinity."""
    for person in message.persons:
        values = [person.position.x, person.position.y, person.velocity.x, person.velocity.y]
        values += [person.since_seen, person.visible_joint_fraction]
        for path in (person.best, *person.modes):
            values += [path.probability, *path.x, *path.y]
            values += [*path.cov_xx, *path.cov_xy, *path.cov_yy]
        assert np.isfinite(values).all()


@pytest.fixture
def start_predictor(probe_node, capfd):
    """`start_predictor(**parameters)` returns a `PredictorHarness`.

    At teardown, every published value must be finite and the log must have no traceback.
    """
    harnesses = []

    def create_harness(**parameters):
        harnesses.append(PredictorHarness(probe_node, **parameters))
        return harnesses[-1]

    yield create_harness
    for started_harness in harnesses:
        started_harness.stop()
        for message in started_harness.received:
            assert_all_finite(message)
    assert "Traceback" not in capfd.readouterr().err


@pytest.fixture
def harness(start_predictor):
    """A `PredictorHarness` with the default parameters."""
    return start_predictor()
