"""Publishers that share a sensor name, and use one id for different people."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from htp_ros.core.recording import Skeletons, Tracks
from htp_ros.core.rejections import Rejection, RejectionReason
from htp_ros.core.skeleton.joints import PELVIS, REST_POSE
from htp_ros.tracking.tracker import Tracker

VELOCITY = np.array([1.2, 0.0])
RATE_PAIRS = [(10, 10), (30, 10), (15, 10), (2.5, 30), (2.5, 2.5), (10, 1)]


def add_position(tracker, stamp, position):
    return tracker.add_tracks(Tracks(stamp, ["1"], np.array([position], float)))


def generate_samples(rates, first_stamps, start_positions, velocities, duration):
    """Return (stamp, publisher index, noisy position) in stamp order, for one person each."""
    rng = np.random.default_rng(0)
    samples = [
        (stamp, index, rng.normal(start_positions[index] + velocities[index] * stamp, 0.02))
        for index, rate in enumerate(rates)
        for stamp in np.arange(first_stamps[index], duration, 1 / rate).round(6)
    ]
    return sorted(samples, key=lambda sample: sample[:2])


@pytest.mark.parametrize("rates", RATE_PAIRS)
@pytest.mark.parametrize("phase", [0.0, 0.3, 0.5])
@pytest.mark.parametrize(
    ("separation", "second_velocity", "messages_needed"),
    [(4.0, (-0.9, 0.3), 1), (0.8, VELOCITY, 3)],
)
def test_both_people_are_tracked_with_stable_ids(
    rates, phase, separation, second_velocity, messages_needed
):
    start_positions = np.array([[0, 0], [0, separation]])
    velocities = np.array([VELOCITY, second_velocity])
    samples = generate_samples(rates, (0, phase / max(rates)), start_positions, velocities, 5)
    tracker = Tracker()
    message_counts = [0, 0]
    identities = set()
    for stamp, publisher, position in samples:
        assert add_position(tracker, stamp, position).is_new
        message_counts[publisher] += 1
        scene = tracker.get_tracks(stamp, commit_ids=True)
        if min(message_counts) >= messages_needed:
            assert sorted(scene.ids) == ["1", "1~2"]
        if min(message_counts) >= 3:
            distances = cdist(start_positions + velocities * stamp, scene.window.position)
            assert distances.min(axis=1).max() < 0.25
            rows = distances.argmin(axis=1)
            identities.add(tuple((scene.ids[row], scene.keys[row]) for row in rows))
            assert not scene.is_degraded
    assert len(identities) == 1
    np.testing.assert_allclose(scene.window.velocity[rows], velocities, atol=0.15)
    assert scene.rejections == [Rejection(RejectionReason.DUPLICATE_ID)]


def test_three_publishers_give_three_people():
    start_positions = np.array([[0, 0], [0, 2], [0, 4]])
    velocities = np.tile(VELOCITY, (3, 1))
    tracker = Tracker()
    samples = generate_samples((10, 10, 10), (0, 0.02, 0.05), start_positions, velocities, 3)
    for stamp, _, position in samples:
        add_position(tracker, stamp, position)
        assert stamp < 0.3 or len(tracker.get_tracks(stamp).ids) == 3


@pytest.mark.parametrize("stamp_offset", [0.0, 0.04])
def test_second_publisher_is_tracked_from_first_message_until_timeout(stamp_offset):
    tracker = Tracker()
    for step in range(100):
        stamp = step / 10
        add_position(tracker, stamp, VELOCITY * stamp)
        if 40 <= step < 60:
            add_position(tracker, stamp + stamp_offset, [3, 3])
        scene = tracker.get_tracks(stamp + stamp_offset, commit_ids=True)
        assert sorted(scene.ids) == (["1", "1~2"] if 40 <= step < 80 else ["1"])
        assert scene.window.position[scene.ids.index("1"), 1] == pytest.approx(0)
        assert scene.is_degraded == (step == 40)  # One sample may yet be an outlier.


@pytest.mark.parametrize("phase", [0.0, 0.03])
@pytest.mark.parametrize("seed", range(3))
def test_split_is_independent_of_arrival_order_and_later_messages(phase, seed):
    rng = np.random.default_rng(seed)
    start_positions = np.array([[0, 0], [0, 1]])
    samples = generate_samples((10, 5), (0, phase), start_positions, [VELOCITY] * 2, 4)
    in_order = Tracker()
    for stamp, _, position in samples:
        if stamp <= 3:
            add_position(in_order, stamp, position)
    shuffled = Tracker()
    for stamp, _, position in sorted(samples, key=lambda sample: sample[0] + rng.uniform(0, 0.6)):
        add_position(shuffled, stamp, position)

    expected = in_order.get_tracks(3.0)
    actual = shuffled.get_tracks(3.0)
    assert len(expected.ids) == 2
    assert actual.ids == expected.ids
    np.testing.assert_array_equal(actual.window.track, expected.window.track)


@pytest.mark.parametrize("jitter", [0.0, 0.01])
@pytest.mark.parametrize("jumped_steps", [[20], [20, 24, 31], range(20, 50)])
def test_outliers_and_id_swap_of_one_publisher_add_no_person(jitter, jumped_steps):
    rng = np.random.default_rng(0)
    tracker = Tracker()
    for step in range(50):
        stamp = step / 10 + rng.uniform(-jitter, jitter)
        add_position(tracker, stamp, [1.2 * stamp, 2.0 * (step in jumped_steps)])
        assert tracker.get_tracks(stamp).ids == ["1"]


def test_frozen_stamp_adds_bounded_number_of_people():
    tracker = Tracker()
    for step in range(50):
        result = add_position(tracker, 1.0, [step, 0])
    assert result == (False, True, [Rejection(RejectionReason.REPEATED_STAMP)])
    assert len(tracker.get_tracks(1.0).ids) == tracker.config.history.max_positions_per_id


def test_skeleton_of_shared_id_goes_to_person_at_its_position():
    tracker = Tracker()
    for stamp in np.arange(20) / 10:
        add_position(tracker, stamp, [0, 0])
        add_position(tracker, stamp + 0.03, [0, 1])
        tracker.add_skeletons(Skeletons(stamp + 0.03, ["1"], np.add([REST_POSE], (0, 1, 0.9))))
    window = tracker.get_tracks(1.93).window
    has_skeleton = np.isfinite(window.joints[:, -1, PELVIS, 0])
    assert has_skeleton[window.position[:, 1].argsort()].tolist() == [False, True]
