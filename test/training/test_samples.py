"""From recordings to training examples."""

import numpy as np
import pytest
import torch

from htp_ros.core.recording import Recording, Skeletons, Tracks
from htp_ros.core.skeleton.joints import JOINT_NAMES, PELVIS, REST_POSE
from htp_ros.core.window import Timing
from htp_ros.data.synthetic.simulate import simulate_crowd, simulate_indoors
from htp_ros.forecast import Forecaster, Settings
from htp_ros.forecast.schedule import replay_messages
from htp_ros.model.batch import Batch
from htp_ros.model.config import PRESETS
from htp_ros.model.features import featurise
from htp_ros.training.config import StageConfig
from htp_ros.training.samples.batches import sample_forecast_example
from htp_ros.training.samples.dataset import Dataset
from htp_ros.training.samples.looped_walks import make_looped_walk
from htp_ros.training.samples.mixture import SceneAugmentation, build_mixture
from htp_ros.training.samples.sampler import Sampler
from htp_ros.training.samples.sites import Site

MODEL_CONFIG = PRESETS["robot"]


def test_training_features_equal_those_of_a_live_forecast():
    crowd = simulate_crowd(person_count=5, duration=10.0, seed=1)
    recording = Recording("", crowd.tracks[::12], crowd.skeletons[::12])
    sampler = Sampler.from_recordings([recording], Timing())

    def sample_stamp(seed):
        return sampler.sample_scenes(1, np.random.default_rng(seed)).stamps[0]

    seed = next(seed for seed in range(99) if sample_stamp(seed) > 4)
    example = sample_forecast_example(
        sampler, MODEL_CONFIG, StageConfig(batch_size=2), False, np.random.default_rng(seed)
    )
    forecaster = Forecaster.load(settings=Settings(learn_routes=False))
    (forecast,) = replay_messages(
        forecaster, recording.merge_messages(), stamps={sample_stamp(seed)}
    )
    live_features = featurise(forecast.window.select_people(forecast.since_seen == 0), MODEL_CONFIG)
    live_batch = Batch.from_arrays(live_features.arrays)
    torch.testing.assert_close(example.batch, live_batch, atol=2e-2, rtol=0)


def test_augmented_examples_are_finite_with_nan_positions_and_empty_ids():
    rng = np.random.default_rng(0)
    tracks = [Tracks(float(stamp), ["a", "", "b"], rng.normal(size=(3, 2))) for stamp in range(30)]
    tracks[5].positions[0] = np.nan
    crowd = simulate_crowd(person_count=3, duration=3.0)
    sites = [Site.from_recordings([recording]) for recording in (Recording("1 Hz", tracks), crowd)]
    sampler = Sampler(sites, Timing(), rng, MODEL_CONFIG.route_version)
    stage = StageConfig(batch_size=20)
    for _ in range(30):
        batch, *targets = sample_forecast_example(sampler, MODEL_CONFIG, stage, True, rng)
        assert all(tensor.isfinite().all() for tensor in (*batch, *targets))


def test_mixture_gives_crowds_poses_and_motion_capture_its_fraction():
    capture = simulate_crowd(person_count=1, duration=8.0, keep_occluded=True)
    crowd = simulate_indoors(duration=10.0, person_count=3)
    crowd_without_map = Recording("crowd", crowd.tracks[::4])
    augmentation = SceneAugmentation(maneuver_weight=1.0, total_window_count=1)
    model_config = PRESETS["paper"]  # It takes no maps, so no building is generated.
    rng = np.random.default_rng(0)
    sites = build_mixture([capture, crowd_without_map], rng, model_config, augmentation)

    capture_weight = sum(site.weight for site in sites if site.kind == "capture")
    assert capture_weight / sum(site.weight for site in sites) == pytest.approx(0.14)
    assert all(site.recordings[0].poses for site in sites)


def test_last_fifth_is_held_out_and_utm_joints_keep_their_precision():
    stamps = np.arange(300) / 30
    joints = np.stack([REST_POSE, REST_POSE + 1]) + np.array([5e5, 5.4e6, 0])
    tracks = [Tracks(stamp, ["a", "b"], joints[:, PELVIS]) for stamp in stamps]
    skeletons = [Skeletons(stamp, ["a", "b"], joints) for stamp in stamps]
    dataset = Dataset.from_recordings([Recording("", tracks, skeletons)])
    (training,) = dataset.training
    (validation,) = dataset.validation
    assert len(training.tracks) == 240
    assert validation.tracks[0].stamp == 8.0
    skeleton_stamps = [message.stamp for message in training.skeletons + validation.skeletons]
    assert skeleton_stamps == list(stamps[::3])
    assert np.array_equal(validation.skeletons[0].joints, joints)


def make_capture_clip(curvature):
    """Return 2.5 s of a walk at 1.2 m/s along x, with y = `curvature` * time^2."""
    stamps = np.arange(75) / 30
    joints = np.tile(REST_POSE, (75, 1, 1, 1))
    joints[:, 0, JOINT_NAMES.index("r_ankle"), 0] += 0.3 * np.sin(2 * np.pi * stamps)
    joints[..., 0] += 1.2 * stamps[:, None, None]
    joints[..., 1] += curvature * stamps[:, None, None] ** 2
    skeletons = [Skeletons(stamp, ["a"], joints[frame]) for frame, stamp in enumerate(stamps)]
    return Recording("", [], skeletons)


def test_straight_clip_is_looped_at_its_own_speed():
    walk = make_looped_walk(make_capture_clip(curvature=0.0))
    stamps = np.array([message.stamp for message in walk.tracks])
    assert np.ptp(stamps) > 13
    assert np.diff(stamps) == pytest.approx(1 / 30)
    x_positions = [message.positions[0, 0] for message in walk.tracks]
    assert np.diff(x_positions) == pytest.approx(1.2 / 30)


def test_turning_clip_is_not_looped():
    assert make_looped_walk(make_capture_clip(curvature=2.0)) is None
