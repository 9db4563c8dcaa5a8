"""The real predictor with each source's real message package, over DDS."""

from pathlib import Path

import pytest

from htp_ros.sources.adapters import SOURCES

SOURCE_CONFIG_DIRECTORY = Path(__file__).parents[2] / "config" / "sources"
TF_MESSAGE_TYPE = "tf2_msgs/msg/TFMessage"
THIRD_PARTY_SOURCES = [source for source in SOURCES if source not in ("htp", "skeletons")]


@pytest.mark.parametrize("source", THIRD_PARTY_SOURCES)
def test_walker_is_forecast_with_the_shipped_source_config(factory, request, source):
    pytest.importorskip("htp_ros.msg", reason="needs ROS 2 and a built workspace: run scripts/test")

    import rclpy
    from rclpy.signals import SignalHandlerOptions

    from htp_ros.ros.predictor.node import Predictor
    from htp_ros.ros.subscriptions import import_message_class
    from htp_ros.ros.testing.predictor_process import PredictionsListener

    topic = SOURCES[source][0]
    package = topic.message_type.partition("/")[0]
    pytest.importorskip(f"{package}.msg", reason=f"needs {package}")
    if source == "hri":
        pytest.importorskip("tf2_ros", reason="needs a full ROS 2")
    params_file = SOURCE_CONFIG_DIRECTORY / f"{source}.yaml"
    arguments = ["--ros-args", "-r", f"__ns:=/{source}", "--params-file", str(params_file)]
    rclpy.init(args=arguments, signal_handler_options=SignalHandlerOptions.NO)
    request.addfinalizer(rclpy.try_shutdown)
    probe_node = rclpy.create_node("probe")
    request.addfinalizer(probe_node.destroy_node)
    predictor = Predictor()
    request.addfinalizer(predictor.destroy_node)
    listener = PredictionsListener(probe_node)
    listener.executor.add_node(predictor)

    def connect_publisher(message_type, topic_name):
        publisher = probe_node.create_publisher(import_message_class(message_type), topic_name, 10)
        listener.wait_until(publisher.get_subscription_count, f"a subscriber to {topic_name}")
        return publisher

    people_publisher = connect_publisher(topic.message_type, topic.name)
    tf_publisher = connect_publisher(TF_MESSAGE_TYPE, "/tf") if source == "hri" else None
    frame = "map" if source == "autoware" else "odom"
    for step in range(3):
        stamp = 100 + 0.5 * step
        pelvis = (2 + 0.5 * step, 1.0, 1.0)
        fields = factory.make_fields(source, {7: pelvis}, stamp, frame)
        people_publisher.publish(factory.serialize(topic.message_type, fields))
        if tf_publisher is not None:
            tf_fields = factory.make_tf_fields(stamp, "odom", "body_7", pelvis)
            tf_publisher.publish(factory.serialize(TF_MESSAGE_TYPE, tf_fields))
    listener.wait_until(lambda: 101 * 10**9 in listener.receive_times, "the forecast")
    (person,) = listener.received[-1].persons
    assert (person.position.x, person.velocity.x) == pytest.approx((3.0, 1.0))
    if source != "pose_array":  # The tracker generates its ids.
        assert person.id == factory.get_expected_id(source, 7)
    assert (person.visible_joint_fraction > 0.5) == (source in ("zed", "yolo", "kinect"))
