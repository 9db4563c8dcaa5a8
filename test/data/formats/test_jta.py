"""JTA annotations, and the ground frame that is fitted to them."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from htp_ros.core.errors import InputError
from htp_ros.core.skeleton.joints import PELVIS
from htp_ros.data.formats.jta import load_annotations, write_annotations
from htp_ros.data.ground_plane import fit_ground_frame
from htp_ros.data.read import ReadOptions, read_recording, read_recordings
from htp_ros.data.synthetic.camera import Camera
from htp_ros.data.synthetic.simulate import simulate_camera_clip


@pytest.fixture(scope="module")
def simulation():
    return simulate_camera_clip(8, 2, seed=3)


def write_clip(annotations, path):
    write_annotations(annotations, path)
    return path


def get_joints(recording):
    return np.concatenate([skeletons.joints for skeletons in recording.skeletons])


@pytest.mark.parametrize("name", ["clip.json", "clip.npy", "CLIP.JSON"])
def test_clip_is_read_in_the_ground_frame_without_flagged_joints(
    simulation, tmp_path, name, caplog
):
    annotations = simulation.annotations
    recording = read_recording(write_clip(annotations, tmp_path / name))
    order = np.lexsort((annotations.ids, annotations.frames))
    true_joints = simulation.joints[order]
    is_flagged = (annotations.occluded | annotations.self_occluded)[order]
    expected_joints = np.where(is_flagged[..., None], np.nan, true_joints)
    assert get_joints(recording) == pytest.approx(expected_joints, abs=0.02, nan_ok=True)
    assert is_flagged[:, PELVIS].any()
    positions = np.concatenate([tracks.positions for tracks in recording.tracks])
    assert positions == pytest.approx(true_joints[:, PELVIS], abs=0.02)
    assert [tracks.stamp for tracks in recording.tracks] == pytest.approx(np.arange(1, 61) / 30)
    assert not caplog.records


def test_json_has_jta_columns_and_is_read_in_any_order_and_formatting(simulation, tmp_path):
    path = write_clip(simulation.annotations, tmp_path / "clip.json")
    rows = json.loads(path.read_text())
    frame, _, joint, pixel_x, pixel_y, x, y, z, _, _ = rows[5]
    assert (frame, joint) == (1, 5)
    assert (pixel_x, pixel_y) == pytest.approx((960 + 1158 * x / z, 540 + 1158 * y / z), abs=0.6)
    expected = load_annotations(path)
    shuffled_rows = np.random.default_rng(0).permutation(rows + rows[:3]).tolist()
    path.write_text(json.dumps(shuffled_rows, indent=1), encoding="utf-8-sig", newline="\r\n")
    for name, values in vars(load_annotations(path)).items():
        assert np.array_equal(values, getattr(expected, name))


def compute_facing_vectors(joints):
    """Return the cross product of the hip axis and the spine, which a reflection reverses."""
    return np.cross(joints[:, 19] - joints[:, 16], joints[:, 2] - joints[:, 15])


def assert_ground_frame_is_recovered(true_joints, pitch_degrees, roll_degrees):
    camera = Camera(6.0, np.radians(pitch_degrees), np.radians(roll_degrees))
    camera_joints = camera.transform_from_world(true_joints)
    joints = fit_ground_frame(camera_joints).transform_from_camera(camera_joints)
    rows = np.linspace(0, len(true_joints) - 1, 40).astype(int)
    true_distances = pdist(true_joints[rows, PELVIS, :2])
    distances = pdist(joints[rows, PELVIS, :2])
    is_far = true_distances > 1
    assert distances[is_far] == pytest.approx(true_distances[is_far], rel=0.02)
    assert np.abs(joints[..., 2] - true_joints[..., 2]).max() < 0.2
    dot_products = np.sum(compute_facing_vectors(true_joints) * compute_facing_vectors(joints), 1)
    assert dot_products.min() > 0


@pytest.mark.parametrize("pitch, roll", [(0, 0), (20, -10), (45, 20), (-10, 5), (90, 0)])
def test_ground_frame_preserves_distances_and_handedness(simulation, pitch, roll):
    assert_ground_frame_is_recovered(simulation.joints, pitch, roll)


@pytest.mark.parametrize("pitch, roll", [(10, 5), (45, -15)])
@pytest.mark.parametrize("clip", ["cmu_35_01", "cmu_07_01", "o3de_WalkTurns1", "o3de_Run1"])
def test_ground_frame_is_recovered_from_real_mocap(data_directory, clip, pitch, roll):
    joints = np.load(data_directory / f"mocap/train/{clip}.npz")["joints"].astype(float)
    assert_ground_frame_is_recovered(joints + np.array([15, 0, 0]), pitch, roll)


def test_one_elevated_person_does_not_tilt_the_ground_frame(simulation):
    is_elevated = simulation.annotations.ids == 1
    joints = simulation.joints + is_elevated[:, None, None] * (0, 0, 0.6)
    assert_ground_frame_is_recovered(joints, 30, 0)


def test_uneven_ground_and_a_moving_camera_are_reported(simulation, tmp_path, caplog):
    annotations = simulation.annotations
    terrace_offsets = (annotations.ids % 3)[:, None, None] * (0, 0, 0.7)
    camera_motion_offsets = annotations.frames[:, None, None] / 30 * (-0.8, 0, 0)
    for name, offsets in (("a.npy", terrace_offsets), ("b.npy", camera_motion_offsets)):
        joints = Camera(4.0, 0.3, 0.0).transform_from_world(simulation.joints + offsets)
        read_recording(write_clip(replace(annotations, joints=joints), tmp_path / name))
    ground_warning, camera_warning = caplog.messages
    assert "a.npy: the ground does not fit a plane" in ground_warning
    assert "b.npy: the camera seems to move" in camera_warning
    assert "0.8 m/s" in camera_warning


def test_cache_gives_the_same_clip_until_the_file_changes(simulation, tmp_path):
    path = write_clip(simulation.annotations, tmp_path / "clip.json")
    expected = get_joints(read_recording(path, ReadOptions(keep_occluded=True)))
    options = ReadOptions(keep_occluded=True, cache=tmp_path / "cache")
    for _ in range(2):
        assert np.array_equal(get_joints(read_recording(path, options)), expected)
    (cache_path,) = options.cache.iterdir()
    cache_path.write_bytes(cache_path.read_bytes()[:1000])
    assert np.array_equal(get_joints(read_recording(path, options)), expected)
    write_clip(simulate_camera_clip(2, 1).annotations, path)
    assert len(read_recording(path, options).tracks) == 30


def test_directory_is_read_one_clip_at_a_time(simulation, tmp_path):
    write_clip(simulation.annotations, tmp_path / "seq_0.npy")
    (tmp_path / "seq_1.json").write_text("[[1,")
    recordings = read_recordings([tmp_path])
    assert next(recordings).name == "seq_0"
    with pytest.raises(InputError, match=r"seq_1\.json: is truncated"):
        next(recordings)


@pytest.mark.parametrize(
    "text, expected_error",
    [
        ('{"images": []}', "not a JTA annotation file"),
        ("[[1,2,3]]", "rows of 10 numbers"),
        ("[[1,1,0,0,0,0,0,5,0,0],[1,1]]", "corrupt"),
        ("[[1,1,22,0,0,0,0,5,0,0]]", "the joint under 22"),
        ("[[1,1,0,0,0,0,0,5,0,0],[1,1,0,0,0,1,0,5,0,0]]", "two different joints 0"),
        ("[[1,1,0,0,0,0,0,5,0,0]]", "which way is up"),
    ],
)
def test_invalid_clip_error_names_the_cause(tmp_path, text, expected_error):
    (tmp_path / "clip.json").write_text(text)
    with pytest.raises(InputError, match=expected_error):
        read_recording(tmp_path / "clip.json")


def test_joints_in_millimetres_are_rejected(simulation, tmp_path):
    annotations = replace(simulation.annotations, joints=simulation.annotations.joints * 1000)
    with pytest.raises(InputError, match="cannot be in metres"):
        read_recording(write_clip(annotations, tmp_path / "clip.npy"))
