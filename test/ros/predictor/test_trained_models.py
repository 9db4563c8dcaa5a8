"""End to end: a JTA file is converted and trained on, and the node serves the checkpoint."""

import json
from importlib.util import find_spec

import numpy as np
import pytest
from htp_ros.msg import Skeletons

from htp_ros.cli.main import main
from htp_ros.data.bags.storage import open_bag
from htp_ros.data.read import read_recording
from htp_ros.forecast import Forecaster
from htp_ros.forecast.schedule import replay_messages
from htp_ros.ros.testing.predictor_process import extract_best_paths
from htp_ros.training.config import VARIANTS

SMALL_TRAINING_CONFIG = """
model: {encoder_width: 8, width: 16, feed_forward: 16, head_width: 16}
pretrain: {epochs: 0.1, batch_size: 16}
train: {epochs: 0.1, batch_size: 16}
"""


def run_htp(*arguments):
    assert main(list(map(str, arguments))) == 0


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    """A directory with a JTA file, its bag, a training config and an encoder trained on the bag."""
    directory = tmp_path_factory.mktemp("trained")
    config_path = directory / "small.yaml"
    config_path.write_text(SMALL_TRAINING_CONFIG)
    run_htp("simulate", "--people", 2, "--seconds", 12, "--out", directory / "clip.json")
    run_htp("convert", directory / "clip.json", "--out", directory / "bag")
    run_htp("pretrain", directory / "bag", "--config", config_path, "--out", directory / "encoder")
    return directory


def train_variant(directory, variant):
    """Train the paper's `variant` on the files in `directory`, and return the checkpoint's path."""
    data_options = [directory / "bag", "--validation", directory / "clip.json"]
    model_options = ["--config", directory / "small.yaml", "--encoder", directory / "encoder"]
    output_options = ["--out", directory / variant, "--force"]
    run_htp("train", *data_options, *model_options, "--variant", variant, *output_options)
    return directory / variant


def read_first_frame(bag_path):
    """Return the CDR bytes of the first skeletons and the first tracks in the bag."""
    first_messages = {}
    with open_bag(bag_path) as bag:
        for topic, _, data in bag.read_serialized():
            first_messages.setdefault(topic.name, bytes(data))
    return first_messages["/skeletons"], first_messages["/tracked_persons"]


def test_trained_model_is_evaluated_and_the_node_gives_its_paths(work_directory, start_predictor):
    checkpoint = train_variant(work_directory, "ours")
    bag_path = work_directory / "bag"
    report_directory = work_directory / "report"
    evaluate_options = ["--checkpoint", checkpoint, "--skeletons", "none"]
    run_htp("evaluate", bag_path, *evaluate_options, "--out", report_directory)
    report = json.loads((report_directory / "report.json").read_text())
    assert 0 < report["overall"]["models"]["htp"]["metrics"]["ade"]["value"] < 3

    harness = start_predictor(checkpoint=str(checkpoint), device="cpu")
    skeletons_data, tracks_data = read_first_frame(bag_path)
    harness.publish(harness.create_publisher(Skeletons, "skeletons"), skeletons_data)
    harness.publish(harness.tracks_publisher, tracks_data)
    message = harness.wait_until(
        lambda: next((message for message in harness.received if message.persons), None),
        "a forecast",
    )
    recorded_messages = read_recording(bag_path).merge_messages()
    expected = next(replay_messages(Forecaster.load(checkpoint, "cpu"), recorded_messages))
    assert all(person.visible_joint_fraction > 0 for person in message.persons)
    np.testing.assert_allclose(extract_best_paths(message).path, expected.path, atol=1e-3)


@pytest.mark.parametrize("variant", [name for name in VARIANTS if name != "ours"])
def test_node_serves_each_variant(work_directory, start_predictor, variant):
    harness = start_predictor(checkpoint=str(train_variant(work_directory, variant)), device="cpu")
    expected_backend = "ONNX Runtime" if find_spec("onnxruntime") else "torch"
    assert harness.node.forecaster.model.backend.name == expected_backend
    harness.send_skeletons(0, [harness.make_skeleton("walker", 0, 0)])
    message = harness.send_walk(0, 1)
    harness.assert_walker_continues(message, 1)
    assert harness.get_person(message).visible_joint_fraction > 0
