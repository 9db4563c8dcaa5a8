"""The simulated plaza, gait and camera."""

import numpy as np
import pytest

from htp_ros.core.arrays import compute_norm
from htp_ros.core.errors import InputError
from htp_ros.core.skeleton.joints import BONES, JOINT_NAMES, PELVIS, REST_POSE
from htp_ros.data.ground_plane import ANKLE_HEIGHT, ANKLE_INDICES
from htp_ros.data.synthetic.camera import Camera, compute_occlusions, project_to_pixels
from htp_ros.data.synthetic.gait import generate_walking_skeleton
from htp_ros.data.synthetic.plaza import compute_avoidance_acceleration, simulate_plaza
from htp_ros.data.synthetic.simulate import simulate_camera_clip, simulate_crowd

FPS = 30
LEVEL_CAMERA = Camera(height=1.2, pitch=0.0, roll=0.0)


def generate_straight_walk(speed, duration=10):
    """Return (F, 22, 3) joints of a person who walks along +x."""
    path = np.arange(duration * FPS)[:, None] / FPS * (speed, 0.0)
    return generate_walking_skeleton(path, FPS, np.random.default_rng(0))


def test_seed_determines_the_crowd():
    first, repeated, other = (simulate_camera_clip(4, 2, seed).joints for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.allclose(first, other)


def test_all_joints_are_in_the_image_and_some_are_occluded():
    annotations = simulate_camera_clip(12, 5).annotations
    pixels = project_to_pixels(annotations.joints)
    assert (pixels > 0).all()
    assert (pixels < (1920, 1080)).all()
    assert 0.01 < annotations.occluded.mean() < 0.3
    assert 0.03 < annotations.self_occluded.mean() < 0.3


def test_crowd_lists_all_people_and_masks_occluded_joints_unless_they_are_kept():
    masked = simulate_crowd(5, 1)
    complete = simulate_crowd(5, 1, keep_occluded=True)
    assert [len(message.ids) for message in masked.tracks] == [5] * FPS
    assert np.isnan([message.joints for message in masked.skeletons]).any()
    assert np.isfinite([message.joints for message in complete.skeletons]).all()


@pytest.fixture(scope="module")
def plaza_crowd():
    return simulate_plaza(16, 30 * FPS, FPS, np.random.default_rng(0))


def test_people_do_not_collide_and_some_walk_in_groups(plaza_crowd):
    positions = plaza_crowd.positions
    distances = compute_norm(positions[:, :, None] - positions[:, None]) + 9 * np.eye(16)
    assert distances.min() > 0.3
    assert ((distances < 1).mean(axis=0) > 0.9).any()


def test_people_walk_and_some_stand(plaza_crowd):
    is_same_person = np.diff(plaza_crowd.ids, axis=0) == 0
    speeds = compute_norm(np.diff(plaza_crowd.positions, axis=0)[is_same_person]) * FPS
    assert 0.02 < np.mean(speeds < 0.15) < 0.3
    assert speeds.max() < 2.2


def test_people_are_replaced_and_some_turn(plaza_crowd):
    paths = [plaza_crowd.positions[plaza_crowd.ids == id_] for id_ in np.unique(plaza_crowd.ids)]
    assert len(paths) > 32
    excess_lengths = [
        compute_norm(np.diff(path, axis=0)).sum() - compute_norm(path[-1] - path[0])
        for path in paths
    ]
    assert max(excess_lengths) > 1


def test_people_who_meet_head_on_steer_to_opposite_sides():
    positions = np.array([[0.0, 0], [4, 0]])
    velocities = np.array([[1.0, 0], [-1, 0]])
    accelerations = compute_avoidance_acceleration(positions, velocities, np.arange(2))
    assert accelerations[0, 1] * accelerations[1, 1] < 0


@pytest.mark.parametrize("speed", [0.0, 0.4, 1.25, 2.0])
def test_bone_lengths_are_constant_and_one_foot_is_planted(speed):
    joints = generate_straight_walk(speed)
    parents, children = np.array(BONES).T
    assert np.ptp(compute_norm(joints[:, children] - joints[:, parents]), axis=0).max() < 1e-6
    slower_foot_step = compute_norm(np.diff(joints[:, ANKLE_INDICES, :2], axis=0)).min(axis=1)
    assert np.quantile(slower_foot_step, 0.75) < 1e-3
    assert joints[:, ANKLE_INDICES, 2].min() == pytest.approx(ANKLE_HEIGHT, abs=1e-3)


def test_gait_parameters_are_in_the_range_of_real_walking():
    duration = 30
    x, y, z = (
        dict(zip(JOINT_NAMES, coordinate, strict=True))
        for coordinate in generate_straight_walk(1.25, duration).T
    )
    stride_count = np.count_nonzero(np.diff(x["r_ankle"] > x["l_ankle"])) / 2
    assert 0.97 < duration / stride_count < 1.2
    assert 0.024 < np.ptp(z["pelvis"]) < 0.072
    assert (y["l_hip"] > y["r_hip"]).all()
    assert (x["r_knee"] > (x["r_hip"] + x["r_ankle"]) / 2).all()
    arm_swing = x["r_wrist"] - x["l_wrist"]
    leg_swing = x["r_ankle"] - x["l_ankle"]
    assert np.corrcoef(arm_swing, leg_swing)[0, 1] < -0.8


def test_person_occludes_only_people_behind_them():
    joints = REST_POSE + np.array([[4, 0, 0.92], [6, 0, 0.92], [6, 2, 0.92]])[:, None]
    occluded, _ = compute_occlusions(LEVEL_CAMERA.transform_from_world(joints))
    assert occluded[1, PELVIS]
    assert occluded[1].mean() > 0.5
    assert not occluded[[0, 2]].any()


def test_body_occludes_its_own_far_side():
    def find_self_occluded_joints(pose):
        joints = LEVEL_CAMERA.transform_from_world(pose[None] + np.array([5, 0, 0.92]))
        return set(np.array(JOINT_NAMES)[compute_occlusions(joints)[1][0]])

    assert not find_self_occluded_joints(REST_POSE)  # seen from behind
    seen_from_the_left = find_self_occluded_joints(REST_POSE[:, [1, 0, 2]] * (-1, 1, 1))
    assert {"r_shoulder", "r_elbow", "r_knee"} <= seen_from_the_left
    assert not {"l_shoulder", "l_elbow", "l_knee"} & seen_from_the_left


@pytest.mark.parametrize(
    "person_count, duration", [(0, 1), (3, 0), (3, np.nan), (9999, 1), (60, 1e6)]
)
def test_sizes_outside_the_limits_are_rejected(person_count, duration):
    with pytest.raises(InputError, match="limits"):
        simulate_camera_clip(person_count, duration)
