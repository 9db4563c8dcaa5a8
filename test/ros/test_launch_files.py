"""Runs each file of launch_tests/ under launch_testing, and `ros2 launch` itself."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from ament_index_python.resources import has_resource
from geometry_msgs.msg import TransformStamped
from htp_ros.msg import TrackedPerson, TrackedPersons
from rclpy.qos import DurabilityPolicy, QoSProfile

from htp_ros.ros.messages.predictions import make_header
from htp_ros.ros.testing.predictor_process import WAIT_TIMEOUT, PredictionsListener


@pytest.mark.parametrize("launch_name", ["predictor", "replay"])
def test_launch_file_passes_its_launch_test(launch_name):
    pytest.importorskip("launch_testing", reason="needs a full ROS 2")
    script = Path(__file__).parent / "launch_tests" / f"{launch_name}.py"
    command = [sys.executable, "-m", "launch_testing.launch_test", script]
    result = subprocess.run(command, capture_output=True, text=True, timeout=4 * WAIT_TIMEOUT)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stderr.count("Ran 1 test") == 2  # one while it runs, and one after shutdown


def test_launch_file_imports_need_only_numpy():
    """`ros2 launch` runs on the system's Python, which does not see the virtual environment."""
    block_imports = "import sys; sys.modules.update(safetensors=None, scipy=None, torch=None)"
    script = f"{block_imports}; import htp_ros.sources.adapters"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_ros2_launch_uses_the_virtual_environment_and_namespaced_tf(probe_node, tmp_path):
    pytest.importorskip("ros2launch", reason="needs a full ROS 2")
    from tf2_msgs.msg import TFMessage

    camera_mount = TransformStamped(header=make_header(1, "odom"), child_frame_id="camera")
    camera_mount.transform.translation.x = 3.0
    latched_qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    tf_publisher = probe_node.create_publisher(TFMessage, "tf_static", latched_qos)
    tf_publisher.publish(TFMessage(transforms=[camera_mount]))
    tracks_publisher = probe_node.create_publisher(TrackedPersons, "tracked_persons", 1)
    tracks = TrackedPersons(header=make_header(10**9, "camera"), persons=[TrackedPerson(id="a")])
    command = ["ros2", "launch", "htp_ros", "predictor.launch.py", "namespaced_tf:=true"]
    command += [f"namespace:={probe_node.get_namespace()}", "map_id:=1.10"]
    log_path = tmp_path / "log"
    with log_path.open("w") as log_file:
        process = subprocess.Popen(
            command, stdout=log_file, stderr=log_file, start_new_session=True
        )
    try:
        listener = PredictionsListener(probe_node, process)
        listener.wait_until(
            lambda: tracks_publisher.publish(tracks) or listener.receive_times, "a forecast"
        )
    finally:
        os.killpg(process.pid, signal.SIGINT)  # A terminal's Ctrl-C signals the process group.
        process.wait(WAIT_TIMEOUT)
    assert listener.received[-1].persons[0].position.x == 3.0
    assert "process has finished cleanly" in log_path.read_text()


def test_replay_runs_when_rviz_is_not_installed(probe_node, bag):
    pytest.importorskip("ros2launch", reason="needs a full ROS 2")
    if has_resource("packages", "rviz2"):
        pytest.skip("RViz is installed")
    command = ["ros2", "launch", "htp_ros", "replay.launch.py", f"bag:={bag}"]
    command.append(f"namespace:={probe_node.get_namespace()}")
    result = subprocess.run(command, capture_output=True, text=True, timeout=WAIT_TIMEOUT)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("process has finished cleanly") == 2
