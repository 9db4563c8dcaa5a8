import pytest

from htp_ros.data.formats.jta import write_annotations
from htp_ros.data.read import read_recordings
from htp_ros.data.synthetic.simulate import simulate_camera_clip
from htp_ros.training.samples.dataset import Dataset


@pytest.fixture(scope="session")
def clip_path(tmp_path_factory):
    """A JTA file of a simulated crowd."""
    path = tmp_path_factory.mktemp("data") / "clip.json"
    write_annotations(simulate_camera_clip(3, 60.0, 0).annotations, path)
    return path


@pytest.fixture(scope="session")
def clip_dataset(clip_path):
    return Dataset.from_recordings(read_recordings([clip_path]))


@pytest.fixture(scope="session")
def small_config_path(tmp_path_factory):
    """Settings with which both stages train in under a second."""
    path = tmp_path_factory.mktemp("settings") / "small.yaml"
    path.write_text(
        "model: {encoder_width: 8, width: 16, feed_forward: 16, head_width: 16, dropout: 0.1,\n"
        "        cross_layers: 1, social_layers: 1}\n"
        "pretrain: {epochs: 0.1, batch_size: 16}\n"
        "train: {epochs: 0.1, batch_size: 16}\n"
    )
    return path
